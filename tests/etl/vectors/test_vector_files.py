"""Files of vectors as people save them. Each is staged, and none is published."""

import gzip
from datetime import date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from phevec.errors import InputError
from phevec.etl.vectors import reader, staging
from phevec.etl.vectors.columns import ColumnChoice
from phevec.split import SplitSettings
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import PERSON
from phevec.warehouse.tables.external import EXTERNAL_EMBEDDING

BIG, ERASED = 918273645546372819, 9
CLEAN = [(7, date(2019, 2, 1), [0.5, -1.25]), (BIG, date(2020, 1, 31), [2.0, 0.125])]
FRAME = pd.DataFrame(CLEAN, columns=["person_id", "index_date", "embedding"])


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    with publication(Warehouse(tmp_path_factory.mktemp("warehouse")), "test", None, lambda: None) as job:
        born = {"year_of_birth": 1980, "birth_date": date(1980, 7, 1)}
        people = [dict.fromkeys(PERSON.names) | born | {"person_id": one} for one in (7, BIG, ERASED)]
        job.stage(PERSON, pa.Table.from_pylist(people))
        build = Build(build_id="b", split=SplitSettings(), phecodes="1.2", phecode_map_hash="h")
        job.manifest = job.manifest.with_build(build, "data")
        yield job


@pytest.fixture
def load(job, tmp_path):
    """Gives what was counted, and the kept rows. Text and bytes are first saved."""

    def run(source, columns="person_id, vector_date, embedding", max_age=None, file="vectors.csv", **choice):
        if isinstance(source, str | bytes):
            (tmp_path / file).write_bytes(source.encode() if isinstance(source, str) else source)
            source = tmp_path / file
        rows = reader.VectorReader(source, ColumnChoice(**choice))
        found = staging.stage_external(job, "own", rows, Forgotten().including([ERASED]), None, max_age, 11)
        kept = job.staged(EXTERNAL_EMBEDDING).filter(f"model_id = '{found.model_id}'")
        return found.outcomes, kept.order("person_id, vector_date").select(columns).fetchall()

    return run


@pytest.mark.parametrize(
    "text",
    [
        f'person_id,index_date,embedding\n7,2019-02-01,"[0.5, -1.25]"\n{BIG},2020-01-31,"{{2,1.25e-1}}"\n',
        f"person_id,date,vector\n7,01FEB2019:00:00:00,[0.5,-1.25]\n{BIG},31JAN2020:00:00:00,[2,0.125]",
        f',Subject ID,time,v\r\n0,7.0,20190201,"[ 0.5\r\n -1.25]"\r\n1,{BIG},20200131,"array([2., .125])"',
        f"Vectors\n\nPERSON_ID;DATE;label;V2;V1\n7;01.02.2019;1;-1,25;0,5\n\n{BIG};31.01.2020;0;0,125;2\n",
        f"person_id\tdata_through\tindex_date\tmine\tembedding\n7\t\t2/1/2019\t1\t0,5;-1,25\n{BIG}\t\t1/31/2020\t1\t2;0,125\n",
        f"person_id,date,0,1\n7,2019-02-01,0.5,-1.25\n{BIG},2020-01-31T23:30:00-08:00,2,0.125\n".encode("utf-16"),
    ],
)
def test_text_as_people_save_it_gives_the_clean_rows(load, text):
    assert load(text) == ({"kept": 2}, CLEAN)


def test_frames_and_folders_and_packed_files_give_the_clean_rows(load, tmp_path):
    late = pd.to_datetime(FRAME["index_date"]).dt.tz_localize("America/Denver") + pd.Timedelta(hours=23)
    vectors = pa.array(FRAME["embedding"], pa.list_(pa.float64(), 2))
    meds = pa.table({"subject_id": [7, BIG], "prediction_time": late, "boolean_value": [True, False], "z": vectors})
    pq.write_to_dataset(meds, tmp_path / "meds", partition_cols=["boolean_value"])
    (tmp_path / "meds" / "_SUCCESS").touch()
    wide = FRAME.set_index("person_id").assign(a=[0.5, 2], b=[-1.25, 0.125], embedding=None)
    assert load(tmp_path / "meds")[1] == load(wide, vector=["a", "b"])[1] == CLEAN
    assert load(gzip.compress(FRAME.to_csv().encode()), file="vectors.csv.gz")[1] == CLEAN


def test_a_vector_joined_to_an_earlier_index_date_keeps_its_own_date(load):
    assert load(FRAME.assign(vector_date=FRAME["index_date"], index_date=date(2000, 1, 1)))[1] == CLEAN


def test_every_row_is_kept_or_counted_whatever_the_parts(load, monkeypatch):
    monkeypatch.setattr(reader, "_ROWS_PER_BATCH", 6)
    monkeypatch.setattr(staging, "_BYTES_PER_PART", 1)
    rows = {
        '7,2019-02-01 1:00 PM,"[0.5,-1.25]",': "kept",
        '7,2019-02-01 11:00 AM,"[3,3]",': "followed by another on the same day",
        '7,2019-02-01 13:00,"[0.5,-1.25]",': "duplicate",
        '7,2018-01-01,"[1,2]",': "same person and time as another, with other numbers",
        '7,2018-01-01,"[2,1]",': "same person and time as another, with other numbers",
        '7,2017-01-01,"[0,0]",': "all zeros",
        '7,2016-01-01,"[1,nan]",': "a number is missing, unreadable or not finite",
        '7,2016-01-02,"[1,1e99]",': "a number is missing, unreadable or not finite",
        '7,2016-01-03,"[1,x]",': "a number is missing, unreadable or not finite",
        '7,2015-01-01,"[1,2,3]",': "another length than most",
        "7,2014-01-01,,": "no vector",
        "7,2013-01-01,[1,2],a note": "more cells than the header",
        '7,1979-12-31,"[1,2]",': "dated before birth",
        '7,9999-12-31,"[1,2]",': "dated over 125 years after birth",
        '7,2019-02-30,"[1,2]",': "no readable date",
        '8,2019-02-01,"[1,2]",': "unknown person",
        f'{ERASED},2019-02-01,"[1,2]",': "forgotten person",
        '9.18274E+17,2019-02-01,"[1,2]",': "no readable person id",
        f'{BIG},2020-01-31,"[2,0.125]",': "kept",
    }
    outcomes, kept = load("\n".join(["person_id,date,embedding,note", *rows, ""]))
    assert (outcomes, kept) == (pd.Series(rows).value_counts().to_dict(), CLEAN)


def test_a_vector_is_valid_until_the_next_or_until_it_is_too_old(load):
    rows = pa.table({"person_id": [7, 7], "date": [datetime(2020, 1, 5), datetime(2020, 1, 1)], "v": [[1], [2]]})
    assert load(rows, "valid_to")[1] == [(date(2020, 1, 4),), (date.max,)]
    assert load(rows, "valid_to", max_age=10)[1] == [(date(2020, 1, 4),), (date(2020, 1, 15),)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows"),
        ("person_id,date,v\n", "has no rows"),
        ("person_id,when,v\n7,2020-01-01,1\n", "no column for the date.*--date-column"),
        ("person_id,date,age,died\n7,2020-01-01,1,0\n", "no column for the vector"),
        ("person_id,date,pc1,pc2,z_0,z_1\n", "several vectors: pc, z"),
        ("person_id,date,v\n7,01/02/2020,[1 2]\n", "order of day and month is ambiguous"),
        (f'person_id,date,v\n7,2020-01-01,"{np.arange(2000)}"\n', "shortened with"),
        ('person_id,date,v\n7,2020-01-01,"{""I10"":1}"\n', "sparse"),
        ('person_id,date,v\n7,2020-01-01,"(5,[0,3],[0.5,1.0])"\n', "sparse"),
        ('person_id,date,v\n7,2020-01-01,"{1:0.5,3:1}/5"\n', "sparse"),
        (f"person_id,date,v\n7,2020-01-01,{'1 ' * 4097}\n", "more than 4,096 numbers"),
        ('person_id,date,v\n7,2020-01-01,"[1,2]"\n7,2020-01-02,"[1,2.', "cut short"),
        ("person_id,date,v\n8,2020-01-01,[1 2]\n", r"No row .* \(unknown person: 1\)"),
        (b"PAR1 and no more", "cannot be read"),
        (b"\x93NUMPY\x01\x00", "binary array"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_would_have_to_be_guessed_at_is_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_a_frame_whose_header_is_a_persons_row_is_not_quoted(load):
    with pytest.raises(InputError, match="no column for the person") as refusal:
        load(pd.DataFrame([[7, "2020-01-01", 1.0]], columns=[str(BIG), "2019-02-01", "0.5"]))
    assert str(BIG) not in str(refusal.value)


def test_a_frame_that_arrow_cannot_take_is_explained(load):
    for frame in (FRAME.iloc[:, [0, 0, 1, 2]], FRAME.assign(embedding=pd.arrays.SparseArray([0.0, 1.0]))):
        with pytest.raises(InputError, match="name of its own"):
            load(frame)


def test_too_many_rows_are_refused(load, monkeypatch):
    monkeypatch.setattr(reader, "MAX_ROWS", 1)
    for source in (FRAME, FRAME.to_csv()):
        with pytest.raises(InputError, match="more than 1 rows"):
            load(source)
