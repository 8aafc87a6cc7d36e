import re
from datetime import date

import pytest

import phevec
from phevec.analytics.site_index import coverage, page, update
from phevec.analytics.site_index.state import Coverage, IndexState, Source
from phevec.warehouse.store import Warehouse
from tests.jobs.test_review import original, site  # noqa: F401 (fixtures)
from tests.published import published
from tests.small_tables import database_of


@pytest.fixture
def warehouse(site):  # noqa: F811
    return Warehouse(site.parent / "warehouse")


def index_after_a_job(site):  # noqa: F811
    phevec.prune(site, keep_days=1000)
    return phevec.status(site).index.read_text()


def test_the_index_links_whatever_is_in_the_folder_and_says_what_is_out_of_date(site, warehouse):  # noqa: F811
    build = warehouse.build
    (warehouse.reports / "onset-1.html").write(f"<title>A &lt;b&gt;</title>{build.build_id}".encode())
    (warehouse.reports / "figures" / "a #1.svg").write(b"")
    (warehouse.reports / "mine.html").write(b"\xff")
    index = index_after_a_job(site)
    assert set(re.findall(r'href="\./([^"]+)"', index)) == {"onset-1.html", "mine.html", "figures/a%20%231.svg"}
    assert ">A &lt;b&gt;</a>" in index
    people = len(published(site, "person"))
    assert f"<strong>{people + -people % 10:,}</strong>people" in index
    assert "Out of date" not in index

    for data, is_outdated in ((warehouse.manifest.data, False), ("other", True)):
        warehouse = Warehouse(site.parent / "warehouse")
        later = build.model_copy(update={"build_id": f"2100010{1 + is_outdated}T000000Z-0000"})
        warehouse.write_manifest(warehouse.manifest.with_build(later, data))
        index = index_after_a_job(site)
        assert index.count("From an earlier build") == ("phevec embed --model svd/1" in index) == is_outdated


def test_with_nothing_new_a_job_reads_no_table_or_report_and_draws_no_page(site, warehouse, monkeypatch):  # noqa: F811
    (warehouse.reports / "onset-1.html").write(b"")
    index_after_a_job(site)
    for module, name in ((coverage, "coverage"), (update, "_described")):
        monkeypatch.setattr(module, name, lambda *_, name=name: pytest.fail(name))
    phevec.cohort(site, 9, "SELECT person_id, birth_date AS cohort_start_date FROM person WHERE person_id = 1")
    monkeypatch.setattr(page, "index_page", lambda *_: pytest.fail("drawn"))
    index_after_a_job(site)


def test_an_index_that_cannot_be_written_fails_no_job(site, warehouse, caplog):  # noqa: F811
    (warehouse.reports / "index.html" / "in the way").write(b"")
    phevec.prune(site)
    assert "could not be rewritten" in caplog.text


def test_a_placeholder_year_hides_no_real_one_and_missing_vectors_at_entry_are_named(warehouse):
    source = Source(name="Visits", people="50", records="50", people_by_year={2010: 30, 2200: 20})
    shown = dict.fromkeys(("data", "people", "people_with_codes", "diagnoses_with_phecode"), "")
    warehouse.write_manifest(warehouse.manifest.changed(stored_cohorts=(77,)))
    index = page.index_page(warehouse, IndexState(coverage=Coverage(**shown, min_cell_size=11, sources=[source])), 11)
    assert re.findall(r'title="(\d+): ', index) == ["2010", "2200"]
    assert "no vectors at entry for cohort 77" in index


def test_coverage_shows_no_year_or_count_of_a_few_people(tmp_path):
    events = [(person, date(2020, 1, 1), "ICD10CM", "I10") for person in range(23)]
    events += [(1, date(1987, 1, 1), "ICD10CM", "I10"), (2, date(2020, 1, 1), "DRUG", "4")]
    tables = {
        "person": ("person_id", [(person,) for person in range(40)]),
        "code_event": ("person_id, event_date, vocabulary_id, code", events),
        "code_week": ("vocabulary_id, code", [("ICD10CM", "I10"), ("DRUG", "4")]),
    }
    with database_of(tmp_path, **tables) as db:
        found = coverage.coverage(db, "data", 11)
    assert [(one.name, one.people, one.records, one.people_by_year) for one in found.sources] == [
        ("Diagnoses", "30", "30", {2020: 30}),
        ("Drugs", "<11", "", {}),
    ]
