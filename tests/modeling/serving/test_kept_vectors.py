"""Whose stored vector a refresh doubts, on tables written by hand."""

from datetime import date
from types import SimpleNamespace

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from phevec.histories import TRAITS
from phevec.modeling.serving.kept_vectors import KeptVectors
from phevec.warehouse.publish import publication
from phevec.warehouse.results import Result
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT, PERSON
from phevec.warehouse.tables.embeddings import PERSON_EMBEDDING

DAY = date(2011, 3, 17)
MODEL = SimpleNamespace(encoder=SimpleNamespace(is_sparse=False), vocabulary=SimpleNamespace(ignored=()))
ROW = dict.fromkeys(TRAITS, "a") | {"birth_date": DAY, "event_date": DAY, "vocabulary_id": "LAB", "code": "1"}
ROW |= {"value": 1.0, "unit": "a", "model_id": "svd/1", "n_events": 1}


def stage(job, tables, changes):
    """One person for each of `changes`, with one event."""
    for table in tables:
        rows = [dict.fromkeys(table.names) | ROW | own | {"person_id": id_} for id_, own in enumerate(changes)]
        job.stage(table, pa.Table.from_pylist(rows))


@pytest.fixture
def doubted(tmp_path, monkeypatch):
    monkeypatch.setattr("phevec.warehouse.publish.validate", lambda *_: [])

    def doubted(before, now, meanwhile=lambda: None):
        with publication(Warehouse(tmp_path), "embed", None, lambda: None) as job:
            stage(job, (PERSON, CODE_EVENT, PERSON_EMBEDDING), before)
            job.manifest = job.manifest.changed(data="a").with_result(
                Result(kind="vectors", model_id="svd/1", data="a")
            )
            job.publish()
        meanwhile()
        with publication(Warehouse(tmp_path), "refresh", None, lambda: None) as job:
            stage(job, (PERSON, CODE_EVENT), now)
            return sorted(person for person, _ in KeptVectors(job, "svd/1", MODEL).people_in_doubt().fetchall())

    return doubted


def test_any_change_that_a_model_can_see_is_found(doubted):
    changes = [{name: "b"} for name in (*TRAITS, "vocabulary_id", "code", "unit")]
    changes += [{"birth_date": date(2000, 1, 1)}, {"event_date": date(2012, 1, 1)}, {"value": 2.0}, {"value": None}]
    assert doubted([{}] * (len(changes) + 1), [*changes, {}]) == list(range(len(changes)))


def test_a_change_between_codes_that_duckdb_hashes_alike_is_found(doubted):
    assert doubted([{"code": "40750000.4181464"}], [{"code": "40750099.4181498"}]) == [0]


def test_a_table_that_was_edited_and_vacuumed_by_hand_is_not_read(doubted, tmp_path):
    def erase():
        table = DeltaTable(tmp_path / "tables" / "code_event")
        table.delete("person_id = 1")
        table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)

    assert doubted([{}, {}], [{}], erase) == [0]
