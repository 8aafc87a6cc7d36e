from types import SimpleNamespace

import pytest

from phevec.analytics import renewal
from phevec.warehouse.manifest import Manifest
from phevec.warehouse.results import Result


def renewal_of(**made_on):
    subtypes = Result(kind="subtypes", model_id="svd/1", subjects=("153",), **made_on)
    job = SimpleNamespace(manifest=Manifest(data="now", results=(subtypes,)), build=SimpleNamespace(build_id="new"))
    return renewal.Renewal(job, SimpleNamespace(min_cell_size=11), SimpleNamespace(load=lambda _: None))


@pytest.mark.parametrize(
    ("build_id", "data", "is_owed"), [("new", "now", False), ("new", "", True), ("old", "now", True)]
)
def test_a_result_is_renewed_unless_it_is_current_and_from_this_build(build_id, data, is_owed):
    assert renewal_of(build_id=build_id, data=data).is_owed == is_owed


def test_the_explorer_is_written_for_current_subtypes_even_if_none_was_renewed(monkeypatch):
    written = []
    monkeypatch.setattr(renewal, "write_explorer", lambda _, *page: written.append(page))
    for data in ("now", ""):
        renewal_of(build_id="new", data=data).write_pages()
    assert written == [("svd/1", 11, "153")]
