import math
import os
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import duckdb
import pytest
from pyarrow import fs

from phevec.etl.settings import EtlSettings
from phevec.etl.sources.stamp import source_bytes, source_stamp
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.location import Location

READ = [
    "cdm/export/person.csv",
    "cdm/export/omop.death.csv",
    "cdm/export/condition_occurrence/year=2020/part-0.parquet",
    "cdm/export/visit_occurrence/_delta_log/00000000000000000000.json",
    "athena/CONCEPT.csv",
    "levels.csv",
    "map.csv",
    "info.csv",
    "groups.csv",
]


def write(file, text="a"):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def stamp_of(location, **cdm):
    return source_stamp(EtlSettings.parse({"cdm": {"location": str(location), **cdm}}))


@pytest.fixture
def site(tmp_path):
    for name in READ:
        write(tmp_path / name)
    cdm = {"location": "cdm", "vocabulary": "athena", "deprivation": "levels.csv"}
    phecodes = {"map": ["map.csv"], "definitions": "info.csv", "categories": "groups.csv"}
    return EtlSettings.parse({"cdm": cdm, "phecodes": phecodes}, base=tmp_path)


@pytest.mark.parametrize("name", [*READ, "cdm/export/measurement.csv", "cdm/export/condition_occurrence/more.csv"])
def test_a_changed_or_new_source_file_changes_the_stamp(site, tmp_path, name):
    before = source_stamp(site)
    write(tmp_path / name, "longer")
    assert source_stamp(site) not in (before, None)


def test_a_site_inside_the_folder_of_its_cdm_leaves_the_stamp_alone(site, tmp_path):
    before = source_stamp(site)
    for name in ("site.toml", "warehouse/tables/person/part-0.parquet", "mlflow/mlflow.db", "job-log/1.json"):
        write(tmp_path / "cdm/export" / name)
    assert source_stamp(site) == before is not None


def test_the_size_of_a_source_is_that_of_its_tables_and_endless_for_a_database(site, tmp_path):
    write(tmp_path / "cdm/export/notes.txt", "not a table")
    assert source_bytes(site.cdm) == sum(name.startswith(("cdm/", "athena/")) for name in READ)
    assert source_bytes(site.cdm.model_copy(update={"location": "jdbc:postgresql://host/cdm"})) == math.inf


def test_an_erasure_in_another_warehouse_changes_the_stamp_and_copying_its_list_does_not(site, tmp_path):
    before, erased = source_stamp(site), Forgotten().including([7])
    erased.write(Location.plain(site.forgotten))
    after = source_stamp(site)
    erased.write(Location.plain(tmp_path / "warehouse/forgotten.json"))
    assert source_stamp(site) == after != before


def test_a_copy_that_keeps_size_and_mtime_changes_the_stamp(site, tmp_path):
    file, before = tmp_path / READ[0], source_stamp(site)
    old = file.stat()
    while file.stat().st_ctime_ns == old.st_ctime_ns:
        write(file, "b")
        os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert source_stamp(site) != before


def test_links_to_files_and_folders_are_followed(tmp_path):
    for name in ("cdm/person.csv", "elsewhere/shards/0.csv", "elsewhere/death.csv"):
        write(tmp_path / name)
    (tmp_path / "cdm/observation").symlink_to(tmp_path / "elsewhere/shards")
    (tmp_path / "cdm/death.csv").symlink_to(tmp_path / "elsewhere/death.csv")
    stamps = [stamp_of(tmp_path / "cdm")]
    for name in ("shards/0.csv", "death.csv"):
        write(tmp_path / "elsewhere" / name, "longer")
        stamps.append(stamp_of(f"file:{tmp_path}/cdm"))
    assert len(set(stamps) - {None}) == 3
    shutil.rmtree(tmp_path / "elsewhere")
    assert stamp_of(tmp_path / "cdm") is None


def test_a_row_that_is_only_in_the_write_ahead_log_changes_the_stamp(tmp_path):
    with closing(sqlite3.connect(tmp_path / "cdm.sqlite", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE person (person_id)")
        before = stamp_of(tmp_path / "cdm.sqlite")
        database.execute("INSERT INTO person VALUES (1)")
        assert stamp_of(tmp_path / "cdm.sqlite") not in (before, None)


@pytest.mark.parametrize(("kind", "is_known"), [("TABLE", True), ("VIEW", False)])
def test_a_duckdb_file_has_a_stamp_unless_a_view_could_read_other_files(tmp_path, kind, is_known):
    with duckdb.connect(str(tmp_path / "cdm.duckdb")) as database:
        database.execute(f"CREATE {kind} person AS SELECT 1 AS person_id")
    assert (stamp_of(tmp_path / "cdm.duckdb") is not None) == is_known


@pytest.mark.parametrize(("name", "is_known"), [("person.csv", True), ("cdm.duckdb", False), ("cdm.sqlite", False)])
def test_a_zip_has_a_stamp_unless_it_holds_a_database_of_whatever_name(tmp_path, name, is_known):
    with zipfile.ZipFile(tmp_path / "cdm.zip", "w") as archive:
        archive.writestr(name, "a")
    assert (stamp_of(tmp_path / "cdm.zip") is not None) == is_known


def test_files_on_s3_have_a_stamp_only_if_python_finds_them(tmp_path, monkeypatch):
    store = fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem())
    monkeypatch.setattr("phevec.s3.filesystem", lambda: store)
    assert stamp_of("s3://bucket/cdm") is None
    write(tmp_path / "bucket/cdm/person/0.csv")
    before = stamp_of("s3://bucket/cdm")
    write(tmp_path / "bucket/cdm/person/1.csv")
    assert stamp_of("s3://bucket/cdm") not in (before, None)
    assert stamp_of("s3://bucket/cdm", deprivation="s3://bucket/levels.csv") is None


@pytest.mark.parametrize("location", ["jdbc:postgresql:omop", "catalog://omop", "hdfs:///omop", "/no/such/folder"])
def test_a_source_that_cannot_be_listed_has_no_stamp(location):
    assert stamp_of(location) is None


def test_what_status_and_an_idle_refresh_import_needs_neither_spark_nor_pandas():
    modules = "phevec.etl.sources.stamp, phevec.etl.phecodes.site_map, phevec.etl.build.built"
    script = f"import sys, {modules}; print(sorted({{'pyspark', 'pandas'}} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
