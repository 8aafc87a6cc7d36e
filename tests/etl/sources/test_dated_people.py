import gzip
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from phevec.errors import InputError
from phevec.etl.sources.dated_people import dated_people

BIG = 918273645546372819
CLEAN = [(BIG, date(2020, 1, 31)), (-7, date(1999, 2, 1)), (BIG, date(2020, 1, 31))]
FRAME = pd.DataFrame(CLEAN, columns=["person_id", "index_date"])
LATE = pd.to_datetime(FRAME["index_date"]) + pd.Timedelta(hours=23)


def read(rows, order=None, limit=10):
    return list(zip(*dated_people(rows, order, limit).to_pydict().values(), strict=True))


@pytest.mark.parametrize(
    "rows",
    [
        iter(CLEAN),
        [
            (str(BIG), "2020-01-31T23:30:00-08:00"),
            (-7.0, datetime(1999, 2, 1, 9)),
            (np.int64(BIG), np.datetime64("2020-01-31T05")),
        ],
        FRAME.assign(index_date=LATE.dt.tz_localize("America/Los_Angeles"), other=1),
        FRAME.set_axis(["who", "when"], axis=1),
        FRAME.set_axis(["SUBJECT_ID", "cohort_start_date"], axis=1).iloc[:, ::-1].convert_dtypes(),
        pa.table(FRAME.assign(index_date=LATE.dt.tz_localize("America/Los_Angeles"))),
        pa.record_batch(FRAME.astype(str)),
    ],
)
def test_pairs_frames_and_tables_give_the_same_rows(rows):
    assert read(rows) == CLEAN


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.csv",
            (
                "Export\r\n\r\nPerson ID;Note;Index Date\r\n"
                f"{BIG};é;31/01/2020\r\n-7.0;;01/02/1999\r\n;;\r\n{BIG};;31 Jan 2020"
            ).encode("cp1252"),
        ),
        ("a.txt", f"date\tperson_id\n1/31/2020 0:00\t{BIG}\n2/1/1999 0:00\t-7\n20200131\t{BIG}\n".encode("utf-16")),
        ("a.csv.gz", gzip.compress(FRAME.to_csv().encode("utf-8-sig"))),
        ("a.parquet", FRAME.assign(other=1).to_parquet()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_read_as_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == CLEAN


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ([(77, "2020-01-01"), (77, None)], "Row 2 of the rows has no date"),
        ([(77, pd.NaT)], "no date"),
        ([(77, "2020-02-30")], "no date"),
        ([(77.5, "2020-01-01")], "no person_id"),
        ([(float(BIG), "2020-01-01")], "all its digits"),
        (pa.table({"id": pa.array([77_000_001.0], pa.float32()), "day": ["2020-01-01"]}), "all its digits"),
        ([(77, "01/02/2020")], "ambiguous"),
        ([77, 78], "as pairs"),
        (pd.DataFrame({"a": [77], "b": [77], "c": [77]}), "one must be named person_id"),
        (CLEAN * 4, "more than 10 rows"),
        ("person_id,index_date\n77,43861\n", "day numbers"),
        ("person_id,index_date\n\n7.7E+17,2020-01-01\n", "Line 3 of .* no person_id"),
        ("person_id,index_date\n77,001,2020-01-01\n", "more cells"),
        ("person_id,index_date\n77,2020-01-15\n77,2020-01-1", "cut short"),
        ("77,2020-01-01\n", "no header"),
    ],
)
def test_a_fault_is_named_without_its_value(tmp_path, rows, fault):
    if isinstance(rows, str):
        (tmp_path / "a.csv").write_text(rows)
        rows = tmp_path / "a.csv"
    with pytest.raises(InputError, match=fault) as error:
        read(rows)
    assert "77" not in str(error.value).replace(str(tmp_path), "")


def test_the_sites_date_order_settles_only_what_the_dates_do_not():
    assert read([(1, "01/02/2020")], "day-first") == [(1, date(2020, 2, 1))]
    assert read([(1, "01/02/2020"), (1, "01/13/2020")], "day-first")[0] == (1, date(2020, 1, 2))
