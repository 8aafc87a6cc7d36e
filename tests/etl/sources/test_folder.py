import gzip

import pandas as pd
import pytest

from phevec.errors import InputError
from phevec.etl.sources.source import MALFORMED
from phevec.etl.sources.tables import CONDITION, DEPRIVATION, PERSON
from phevec.spark_conf import properties
from tests.etl.cdms import SMALLEST, read, write_tables

HEADER = "person_id,condition_start_date,condition_source_value"
CUT_SHORT = (HEADER + "\n987654,2020-01-15,I10" * 4000)[:-6].encode()


@pytest.fixture
def folder(tmp_path):
    """Has people, and a name that Spark would take for a pattern."""
    return write_tables(tmp_path / "export [1]", person=SMALLEST["person"])


@pytest.fixture
def shards(folder):
    (folder / "Condition_Occurrence").mkdir()
    return folder / "Condition_Occurrence"


def conditions(spark, location, **settings):
    return read(spark, location, CONDITION, "person_id", "date", "value", MALFORMED, **settings)


def test_text_shards_saved_in_every_way_give_the_same_rows(spark, folder, shards):
    saved = [
        f"{HEADER}\n0,2020-01-15,008\n",
        "condition_source_value,person_id,condition_start_date\n008,1,2020-01-15",
        f"\ufeff{HEADER.upper()}\r\n2,2020-01-15,008\r\n\r\n,,\r\n",
        f'\ufeff"Conditions, 2020"\nExported today;;\n\n{HEADER.replace(",", ";")}\n3;15.01.2020;008\n',
        f"{HEADER}\tnote\n4\t2020-01-15\t 008 \t\n".replace(",", "\t"),
        f"{HEADER}\r5,2020-01-15,008\r",
        f'note,{HEADER}\n"said ""no"",\nthen left",6,2020-01-15,"008"\n',
        f"{HEADER}\n7,2020-01-15,008,\n",
        f"{HEADER},note\n8,2020-01-15,008\n{HEADER},note\n".replace(",", "|"),
        f'{HEADER}\r\n9,2020-01-15,"008"\r\n10,2020-01-15,008\n11,2020-01-15,008\r\n',
        f"{HEADER}\n",
    ]
    for number, text in enumerate(saved):
        (shards / f"part-{number}.csv").write_bytes(text.encode())
    (shards / "more.csv.gz").write_bytes(gzip.compress(f"{HEADER}\n12,2020-01-15,008\n".encode()))
    (shards / "_SUCCESS").touch()
    assert conditions(spark, f"file://{folder}") == [(person, "2020-01-15", "008", False) for person in range(13)]


def test_parquet_shards_may_differ_in_order_case_and_type(spark, folder, shards):
    late = pd.to_datetime(["2020-01-15 23:59:59.123456789"])
    frames = [
        {"person_id": [0], "condition_start_datetime": late, "condition_source_value": ["008"], "unused": late},
        {"CONDITION_SOURCE_VALUE": ["008"], "PERSON_ID": ["1.0"], "CONDITION_START_DATE": ["2020-01-15"]},
        {"person_id": [2.0], "condition_start_date": [20200115], "condition_source_value": ["008"]},
        {"person_id": [2.0**60], "condition_start_date": late.tz_localize("UTC"), "condition_source_value": [845]},
    ]
    for number, columns in enumerate(frames):
        pd.DataFrame(columns).to_parquet(shards / f"{number}.parquet")
    lossy = (None, "2020-01-15", "#845", False)
    assert conditions(spark, folder) == [*((person, "2020-01-15", "008", False) for person in range(3)), lossy]


def test_a_partition_column_is_read_from_the_folder_names(spark, tmp_path):
    write_tables(tmp_path, person=SMALLEST["person"])
    frame = pd.DataFrame({"person_id": [1], "condition_start_date": ["2020-01-15"], "condition_source_value": ["008"]})
    frame.to_parquet(tmp_path / "condition_occurrence", partition_cols=["condition_start_date"])
    assert conditions(spark, tmp_path) == [(1, "2020-01-15", "008", False)]


def test_a_delta_table_gives_its_current_rows_only(spark, tmp_path):
    from deltalake import write_deltalake

    write_tables(tmp_path, condition_occurrence=SMALLEST["condition_occurrence"])
    for person in (1, 2):
        write_deltalake(
            tmp_path / "PERSON", pd.DataFrame({"person_id": [person], "year_of_birth": [1950]}), mode="overwrite"
        )
    assert read(spark, tmp_path, PERSON, "person_id") == [(2,)]


def test_numbered_files_are_one_table_and_a_near_miss_is_named(spark, folder, caplog):
    names = ("CONDITION_OCCURRENCE_000", "CONDITION_OCCURRENCE_001", "condition_occurrence (2)")
    write_tables(folder, **{name: f"{HEADER}\n{n},2020-01-15,008\n" for n, name in enumerate(names)})
    assert [row[0] for row in conditions(spark, folder, multiline=False)] == [0, 1]
    assert "Not read: condition_occurrence (2).csv" in caplog.text


def test_an_export_is_found_in_its_folders_with_qualified_names_and_another_encoding(spark, tmp_path):
    folder = tmp_path / "2025" / "export"
    folder.mkdir(parents=True)
    (folder / "omop_person.csv").write_text(SMALLEST["person"], "utf-16")
    for year in (2020, 2021):
        header = ",".join(f"co.{name}" for name in f"condition_occurrence_id,{HEADER}".split(","))
        text = f"{header}\n{year},1,{year}-01-15,E11.3†"
        (folder / f"[dbo].[condition_occurrence]_{year}.csv").write_text(text, "utf-16")
    expected = [(1, f"{year}-01-15", "E11.3†", False) for year in (2020, 2021)]
    assert conditions(spark, tmp_path, encoding="UTF16") == expected
    write_tables(tmp_path / "2024" / "export", **SMALLEST)
    with pytest.raises(InputError, match=r"Several folders hold a person table: .*2024/export, .*2025/export"):
        conditions(spark, tmp_path)


def test_an_id_in_scientific_notation_is_read_only_if_it_has_lost_no_digit(spark, folder):
    exact = {"1e+05": 10**5, "1E+05": 10**5, "1.2e+07": 12 * 10**6, "1.2345678E7": 12345678, "-3e+09": -3 * 10**9}
    rounded = dict.fromkeys(["1.23457e+06", "1.23457E+11", "1.2E+11", "1.23E+05", "1e+18", "1.5e0"])
    ids = exact | rounded
    write_tables(folder, condition_occurrence=HEADER + "".join(f"\n{text},2020-01-15,{text}" for text in ids))
    assert {text: person for person, _, text, _ in conditions(spark, folder)} == ids


def test_a_deprivation_file_may_lie_elsewhere(spark, tmp_path):
    write_tables(tmp_path / "cdm", **SMALLEST, deprivation="person_id,deprivation\n1,9\n")
    write_tables(tmp_path, imd="Quintiles\nLevel;Person ID\n2;1\n")
    assert read(spark, tmp_path / "cdm", DEPRIVATION, "person_id", "level", deprivation=str(tmp_path / "imd.csv")) == [
        (1, "2")
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no event table"),
        ({"person.csv": b""}, r"person\.csv is empty"),
        ({"death.csv": b"\xef\xbb\xbf\r\n"}, r"death\.csv is empty"),
        (
            {"death_1.csv.gz": gzip.compress(b"person_id,death_date\n"), "death_2.csv.gz": gzip.compress(b"")},
            r"2\.csv\.gz is empty",
        ),
        ({"condition_occurrence.csv": f"{HEADER}\n987654,2020-01".encode()}, "cut short"),
        ({"condition_occurrence.csv": CUT_SHORT}, r"condition_occurrence\.csv is cut short"),
        ({"condition_occurrence.csv.gz": gzip.compress(CUT_SHORT)}, r"condition_occurrence\.csv\.gz is cut short"),
        ({"condition_occurrence.csv": f"{HEADER}\n987654,2020-01-15,E11.3†\n".encode("cp1252")}, r"cdm\.encoding"),
        ({"dbo.death.csv": b"person_id", "old.death.csv": b"person_id"}, "holds death more than once"),
        (
            {
                f"condition_occurrence_{day}.csv": f"{HEADER},condition_occurrence_id\n,,,{row}\n".encode()
                for day, row in {"2023-01-01": 5, "2024-01-01": 987654, "2025-01-01": 987654.0}.items()
            },
            r"_2024-01-01\.csv and .*_2025-01-01\.csv share values of condition_occurrence_id",
        ),
        ({"death.csv": b"personid,death_date\n"}, r"no column person_id \(found: personid, death_date\).*death\.csv"),
        ({"person.parquet": b"PAR1"}, "holds person more than once"),
        ({"death.xlsx": b"PK"}, "is not CSV"),
        ({"death.parquet": b"PAR1 cut short"}, r"death\.parquet cannot be read"),
        ({"condition_occurrence.csv": f'{HEADER}\n987654,2020-01-15,"I10\n2,2020-01-15,I10\n'.encode()}, "not closed"),
        (
            {
                "condition_occurrence.csv.gz": gzip.compress((HEADER + "\n987654,2020-01-15,I10" * 20_000).encode())[
                    :-40
                ]
            },
            r"condition_occurrence\.csv\.gz cannot be read",
        ),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(spark, folder, files, message):
    if files and not any(name.startswith("condition") for name in files):
        write_tables(folder, **SMALLEST)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        conditions(spark, folder)
    assert "987654" not in str(error.value)


def test_a_url_that_only_spark_reads_gives_the_same_rows(spark, folder, shards):
    (shards / "0.csv").write_text(f"{HEADER}\r\n0,2020-01-15,008", newline="")
    late = pd.to_datetime(["2020-01-15 23:59:59.123456789"])
    columns = {"person_id": [1], "condition_start_datetime": late, "condition_source_value": ["008"]}
    pd.DataFrame(columns).to_parquet(shards / "1.parquet")
    with properties(spark, {"fs.viewfs.mounttable.lake.link./omop": folder.parent.as_uri()}):
        assert conditions(spark, "viewfs://lake/omop") == [(person, "2020-01-15", "008", False) for person in (0, 1)]


def test_a_missing_folder_names_its_setting(spark, folder):
    with pytest.raises(InputError, match=r"does not exist\. Correct the setting cdm\.vocabulary"):
        conditions(spark, folder, vocabulary=str(folder / "athena"))
