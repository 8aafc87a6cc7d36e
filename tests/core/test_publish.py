import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from datetime import date
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from phevec.errors import InputError, LockHeld, NotReady, PhevecError, SettingsError, ValidationFailed
from phevec.warehouse import publish
from phevec.warehouse.database import connect
from phevec.warehouse.erasure import require_no_leftovers
from phevec.warehouse.expectations import validate, validate_on_spark
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Column, Rule, Table, literal
from phevec.warehouse.tables.build import CODE_EVENT, PERSON_PHECODE
from phevec.warehouse.tables.cohorts import COHORT
from phevec.warehouse.tables.jobs import VALIDATION_RESULT

DAY = date(2011, 3, 17)
PLANTED = 987654321987
HOLD_LOCK = (
    "import fcntl, sys; f = open(sys.argv[1], 'w'); fcntl.lockf(f, fcntl.LOCK_EX); print(flush=True); sys.stdin.read()"
)


def publishing(warehouse, command, spark=None):
    return publish.publication(warehouse, command, lambda: spark or pytest.fail("Spark was started"), lambda: None)


def events(*rows):
    shared = {"event_date": DAY, "vocabulary_id": "V", "value": 1.0, "unit": "u", "on_admission": False}
    return pa.Table.from_pylist([{"person_id": person, "code": code, **shared} for person, code in rows])


def phecodes(person):
    return pa.Table.from_pylist([{"person_id": person, "phecode": "008", "first_date": DAY, "n_dates": 1}])


def published(folder, table):
    warehouse = Warehouse(folder)
    return DeltaTable(warehouse.folder(table.name).path, warehouse.manifest.versions[table.name]).to_pyarrow_table()


def codes(folder):
    return sorted(published(folder, CODE_EVENT)["code"].to_pylist())


def member(cohort_id):
    return {"cohort_definition_id": cohort_id, "subject_id": 2, "cohort_start_date": DAY, "cohort_end_date": DAY}


def store_cohort(folder, cohort_id):
    with publishing(Warehouse(folder), "cohort") as job:
        job.stage(COHORT, pa.Table.from_pylist([member(cohort_id)]), replace={"cohort_definition_id": [str(cohort_id)]})
        job.publish()


def cohorts(folder):
    return sorted(published(folder, COHORT)["cohort_definition_id"].to_pylist())


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warehouse")
    with publishing(Warehouse(folder), "build") as job:
        job.stage(CODE_EVENT, events((PLANTED, "A"), (2, "B")))
        job.publish()
    return folder


@pytest.fixture
def folder(original, tmp_path):
    """A copy, which also shows that a warehouse can move."""
    return Path(shutil.copytree(original, tmp_path / "moved here"))


@pytest.fixture(params=["pandas", "spark"])
def check(request):
    """Validates an Arrow table on one engine."""
    if request.param == "spark":
        spark = request.getfixturevalue("spark")
        yield lambda table, rows: validate_on_spark(table, spark.createDataFrame(rows))
        return
    with connect(None) as db:
        yield lambda table, rows: validate(db, table, db.keep(rows))


def test_every_kind_of_fault_is_counted(check):
    columns = (Column("id", "int", ""), Column("kind", "string", "", nullable=True, values=("a",)))
    table = Table("t", "", "build", columns, key=("id",), rules=(Rule("id is small", "id < 5"),), may_be_empty=False)
    rows = pa.table({"id": [1, 1, None, 7], "kind": ["a", None, "b", "a"]})
    assert {outcome.expectation: outcome.n_unexpected for outcome in check(table, rows) if not outcome.success} == {
        "id is not null": 1,
        "kind is one of a": 1,
        "(id) is unique": 2,
        "id is small": 1,
    }
    assert [outcome.success for outcome in check(table, rows.slice(0, 0))] == [False]


def test_one_repeated_key_and_every_other_fault_is_counted_among_many_rows(check):
    table = Table("big", "", "build", (Column("id", "bigint", ""),), ("id",), (Rule("id is large", "id >= 300"),))
    for again, repeated in (([], 0), ([777], 2)):
        found = {one.expectation: one for one in check(table, pa.table({"id": [*range(50_000), *again]}))}
        unique, large = found["(id) is unique"], found["id is large"]
        assert (unique.success, unique.n_unexpected, unique.n_rows) == (not again, repeated, 50_000 + len(again))
        assert (large.success, large.n_unexpected) == (False, 300)


@pytest.mark.parametrize("limit", [0, 10])
def test_what_spark_staged_is_validated_on_either_engine(spark, folder, monkeypatch, limit):
    monkeypatch.setattr(publish, "MAX_ROWS_IN_PROCESS", limit)
    with publishing(Warehouse(folder), "build", spark) as job:
        job.stage(CODE_EVENT, spark.createDataFrame(events((1, "C"), (1, "C"), (2, "C"))))
        with pytest.raises(ValidationFailed, match="2 of 3 rows fail"):
            job.publish()


def test_a_failed_job_publishes_only_its_results_and_no_row_value(folder):
    with publishing(Warehouse(folder), "build") as job:
        job.stage(PERSON_PHECODE, phecodes(1))
        job.stage(CODE_EVENT, events((PLANTED, "SECRET"), (PLANTED, "SECRET")))
        with pytest.raises(ValidationFailed, match=r"code_event: .* is unique; 2 of 2 rows fail") as caught:
            job.publish()
    results = published(folder, VALIDATION_RESULT).to_pylist()
    assert [row["table_name"] for row in results if not row["success"]] == ["code_event"]
    assert sorted(DeltaTable(folder / "tables" / "code_event").to_pyarrow_table()["code"].to_pylist()) == ["A", "B"]
    assert sorted(path.name for path in (folder / "tables").iterdir()) == ["code_event", "validation_result"]
    assert not (folder / "staging").exists()
    for value in (str(PLANTED), "SECRET", str(DAY)):
        assert value not in f"{caught.value} {results}"


def test_a_job_that_dies_before_its_manifest_is_invisible_and_undone(folder, monkeypatch):
    def die(*_):
        raise OSError("No space left on device")

    with publishing(Warehouse(folder), "build") as job, monkeypatch.context() as patch:
        job.stage(CODE_EVENT, events((3, "LOST")))
        job.stage(PERSON_PHECODE, phecodes(3))
        patch.setattr(Warehouse, "write_manifest", die)
        with pytest.raises(OSError, match="No space"):
            job.publish()
    assert codes(folder) == ["A", "B"]
    assert not Warehouse(folder).has(PERSON_PHECODE)

    with publishing(Warehouse(folder), "embed") as job:
        job.stage(CODE_EVENT, events((4, "it's ${x}")), replace={"code": ["B", "it's ${x}"]})
        job.publish()
    assert codes(folder) == ["A", "it's ${x}"]
    assert not (folder / "tables" / "person_phecode").exists()


@pytest.mark.parametrize("with_journal", [True, False])
def test_restoring_an_older_manifest_loses_no_cohort(folder, with_journal):
    older = (folder / "manifest.json").read_bytes()
    store_cohort(folder, 1)
    (folder / "manifest.json").write_bytes(older)
    if not with_journal:
        shutil.rmtree(folder / "journal")
    with publishing(Warehouse(folder), "embed"):
        pass
    assert DeltaTable(folder / "tables" / "cohort").to_pyarrow_table().to_pylist() == [member(1)]
    store_cohort(folder, 2)
    kept = [row for file in folder.glob("set-aside/*/*") for row in pq.read_table(file).to_pylist()]
    assert (cohorts(folder), kept) == (([1, 2], []) if with_journal else ([2], [member(1)]))


def test_a_manifest_that_is_restored_with_its_tables_stands(folder, original):
    store_cohort(folder, 1)
    shutil.rmtree(folder / "tables")
    shutil.copytree(original / "tables", folder / "tables")
    shutil.copy(original / "manifest.json", folder)
    store_cohort(folder, 2)
    assert (codes(folder), cohorts(folder)) == (["A", "B"], [2])


def test_a_lost_manifest_comes_back_from_the_journal(folder):
    (folder / "manifest.json").unlink()
    assert codes(folder) == ["A", "B"]
    with publishing(Warehouse(folder), "embed"):
        assert (folder / "manifest.json").exists()


def test_a_row_that_somebody_else_wrote_is_never_published_and_never_lost(folder):
    store_cohort(folder, 1)
    backwards = member(7) | {"cohort_end_date": date(1990, 1, 1)}
    table = DeltaTable(folder / "tables" / "cohort")
    write_deltalake(table, pa.Table.from_pylist([backwards], table.to_pyarrow_dataset().schema), mode="append")
    store_cohort(folder, 2)
    assert cohorts(folder) == [1, 2]
    assert [pq.read_table(file).to_pylist() for file in folder.glob("set-aside/*/*")] == [[backwards]]


def age(folder, days):
    """Move every commit, tombstone and file of a table into the past."""
    for file in folder.rglob("*.json"):
        earlier = partial(re.sub, r'(?<=imestamp":)\d+', lambda found: str(int(found[0]) - days * 86_400_000))
        file.write_text(earlier(file.read_text()))
    for file in folder.rglob("*"):
        os.utime(file, (file.stat().st_mtime - days * 86_400,) * 2)


def test_a_pinned_version_stays_readable_when_it_is_old_and_no_longer_the_latest(spark, folder):
    warehouse, table = Warehouse(folder), folder / "tables" / "code_event"
    DeltaTable(table).alter.set_table_description("as OPTIMIZE would, this adds a version")
    age(table, days=400)
    query = warehouse.pinned_query(CODE_EVENT, warehouse.manifest.versions["code_event"], "true")
    assert sorted(row.code for row in spark.sql(query).collect()) == ["A", "B"]


@pytest.mark.parametrize(("keep_days", "is_kept"), [(30, True), (3, True), (1, False)])
def test_a_vacuum_keeps_replaced_files_for_the_days_that_it_is_given(folder, keep_days, is_kept):
    table = folder / "tables" / "code_event"
    (old,) = table.glob("*.parquet")
    with publishing(Warehouse(folder), "build") as job:
        job.stage(CODE_EVENT, events((5, "NEW")))
        job.publish()
    age(table, days=20 if keep_days == 30 else 2)
    job.warehouse.log("code_event").vacuum(job.manifest.versions["code_event"], keep_days * 24)
    assert (old.exists(), codes(folder)) == (is_kept, ["NEW"])


def test_rows_deleted_by_hand_are_neither_restored_nor_used(folder):
    DeltaTable(folder / "tables" / "code_event").delete("code = 'A'")
    warehouse = Warehouse(folder)
    with publishing(warehouse, "embed"), pytest.raises(NotReady, match="changed outside phevec"):
        warehouse.require_unedited([CODE_EVENT])
    assert DeltaTable(folder / "tables" / "code_event").to_pyarrow_table()["code"].to_pylist() == ["B"]


def test_the_delta_log_holds_no_id_or_date_and_asks_for_no_new_reader(original):
    log = "".join(file.read_text() for file in (original / "tables" / "code_event" / "_delta_log").glob("*.json"))
    assert str(PLANTED) not in log
    assert str(DAY) not in log
    protocol = DeltaTable(original / "tables" / "code_event").protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == (1, 2)


def test_a_second_writer_is_turned_away(folder):
    command = [sys.executable, "-c", HOLD_LOCK, folder / "lock"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(LockHeld), publishing(Warehouse(folder), "build"):
            pass
    with publishing(Warehouse(folder), "build"):  # noqa: SIM117
        with pytest.raises(LockHeld), publishing(Warehouse(folder), "build"):
            pass


def test_tables_without_a_manifest_are_left_alone(folder):
    (folder / "manifest.json").unlink()
    shutil.rmtree(folder / "journal")
    with pytest.raises(InputError, match=r"no manifest\.json"), publishing(Warehouse(folder), "build"):
        pass
    assert DeltaTable(folder / "tables" / "code_event").to_pyarrow_table().num_rows == 2


def test_a_newer_or_damaged_manifest_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade phevec"):
        Warehouse(tmp_path)
    (tmp_path / "manifest.json").write_text("{")
    with pytest.raises(InputError, match="not a phevec manifest"):
        Warehouse(tmp_path)


def test_a_path_that_readers_would_misread_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="contains"):
        Warehouse(tmp_path / "run[1]")


@pytest.mark.parametrize("text", ["it's", "back\\slash\\", "${env:HOME}", "two\nlines", "' OR '1' = '1"])
def test_a_literal_stays_text(spark, text):
    assert spark.sql(f"SELECT {literal(text)}").first()[0] == text


def test_the_ids_of_jobs_that_start_in_one_second_sort_by_time(folder):
    ids = []
    for _ in range(8):
        with publishing(Warehouse(folder), "cohort") as job:
            ids.append(job.job_id)
    assert ids == sorted(set(ids))


def test_a_job_that_only_deletes_can_start_on_a_full_disk(folder, monkeypatch):
    def mkdir(path, **_):
        if not path.exists():
            raise OSError("No space left on device")

    monkeypatch.setattr(Path, "mkdir", mkdir)
    with publishing(Warehouse(folder), "prune") as job:
        assert len(job.db.read(CODE_EVENT)) == 2


def test_a_second_thread_is_refused_while_the_first_is_still_taking_the_lock(folder, monkeypatch):
    lockf, refusals = fcntl.lockf, []

    def with_a_rival(*arguments):
        monkeypatch.undo()
        with pytest.raises(LockHeld) as refusal, publishing(Warehouse(folder), "embed"):
            pass
        refusals.append(refusal)
        lockf(*arguments)

    monkeypatch.setattr(fcntl, "lockf", with_a_rival)
    with publishing(Warehouse(folder), "build"):
        assert len(refusals) == 1


def test_a_job_that_lost_its_lease_leaves_the_new_writers_files(folder, monkeypatch):
    def lost():
        raise LockHeld("lost")

    monkeypatch.setattr(publish, "writer_lock", lambda _: nullcontext(lost))
    with publishing(Warehouse(folder), "build"):
        (folder / "staging" / "rival").mkdir()
    assert (folder / "staging" / "rival").exists()


def test_an_erasure_fails_while_a_killed_jobs_files_remain(folder):
    with publishing(Warehouse(folder), "forget") as job:
        require_no_leftovers(job)
        (folder / "staging" / "killed").mkdir()
        with pytest.raises(PhevecError, match="staging/killed may"):
            require_no_leftovers(job)
