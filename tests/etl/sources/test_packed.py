import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from pyspark import SparkFiles

from phevec.errors import InputError, SettingsError
from phevec.etl.sources.tables import CONDITION
from tests.etl.cdms import SMALLEST, read

BIG = 2**62 + 1
TABLES = """
    CREATE TABLE {0}PERSON (PERSON_ID bigint, YEAR_OF_BIRTH real);
    CREATE TABLE {0}CONDITION_OCCURRENCE (
        PERSON_ID bigint, CONDITION_START_DATE date, CONDITION_SOURCE_VALUE text, NOTED time
    );
"""


def conditions(spark, location, **settings):
    return read(spark, location, CONDITION, "person_id", "date", "value", **settings)


def zipped(file, members):
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file


def test_a_zip_is_read_through_its_folders_and_leaves_no_copy(spark, tmp_path):
    members = {f"Eunomia/5.3/{name.upper()}.csv": text for name, text in SMALLEST.items()}
    file = zipped(tmp_path / "cdm.zip", members | {"__MACOSX/Eunomia/5.3/._PERSON.csv": "\0\5"})
    assert conditions(spark, file) == [(1, "2020-01-15", "E11.9")]
    assert not list(Path(SparkFiles.getRootDirectory()).rglob("*.csv"))


def test_sqlite_dates_are_read_however_they_were_stored_and_inside_a_zip(spark, tmp_path):
    days = [1579046400.0, 18276, 2458863.5, 20200115, 1579046400000, "2020-01-15 10:00:00"]
    with closing(sqlite3.connect(tmp_path / "cdm.sqlite")) as database, database:
        database.executescript(TABLES.format(""))
        rows = [(BIG, day) for day in [*days, -86400 * 300]]
        database.executemany("INSERT INTO CONDITION_OCCURRENCE VALUES (?, ?, '008', NULL)", rows)
    file = zipped(tmp_path / "cdm.zip", {"GiBleed/cdm.sqlite": (tmp_path / "cdm.sqlite").read_bytes()})
    assert conditions(spark, file) == [(BIG, "1969-03-07", "008"), *[(BIG, "2020-01-15", "008")] * len(days)]


def test_a_duckdb_file_with_two_cdms_needs_the_schema(spark, tmp_path):
    with duckdb.connect(tmp_path / "cdm.db") as database:
        database.execute(f"CREATE SCHEMA cdm; {TABLES.format('cdm.cdm.')} {TABLES.format('main.')}")
        database.execute(f"INSERT INTO cdm.cdm.condition_occurrence VALUES ({BIG}, '2020-01-15', '008', '10:00')")
    assert conditions(spark, tmp_path / "cdm.db", jdbc_schema="CDM") == [(BIG, "2020-01-15", "008")]
    with pytest.raises(SettingsError, match=r"several tables named person.*cdm\.jdbc_schema"):
        conditions(spark, tmp_path / "cdm.db")


def test_a_fault_names_the_file_that_the_user_gave(spark, tmp_path):
    file = zipped(tmp_path / "cdm.zip", {"person.csv": ""})
    whole = file.read_bytes()
    faults = {whole: r"cdm\.zip/person\.csv is empty", whole[:-30]: r"cdm\.zip cannot be read", b"text": "not a zip"}
    for content, message in faults.items():
        file.write_bytes(content)
        with pytest.raises(InputError, match=message):
            conditions(spark, file)
