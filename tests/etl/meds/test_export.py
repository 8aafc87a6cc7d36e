"""The export of tables written by hand, with no Spark."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from phevec.etl.meds import shards
from phevec.etl.meds.export import is_export, write_dataset
from phevec.split import SplitSettings
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.known import known_events
from phevec.warehouse.manifest import Build
from tests.etl.meds.datasets import valid_rows
from tests.small_tables import database_of

PEOPLE, DAYS = range(-3, 9), [date(2020, 1, 1) + timedelta(n) for n in range(12)]
CODES = {("ICD10CM", "E11.9"): True, ("ICD10CM", "I10"): True, ("CPT4", "99213"): False}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Stays overlap, and some go on at the build's as-of date. Person 8 was erased."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("export")
    events = [
        (p, day, *code, random.random() < 0.2)
        for p in PEOPLE
        for day in DAYS
        for code in CODES
        if random.random() < 0.4
    ]
    visits = [
        (person, DAYS[start], DAYS[min(start + random.integers(5), 11)], kind)
        for person in PEOPLE
        for kind in ("inpatient", "emergency-inpatient", "outpatient")
        for start in random.choice(12, 2, replace=False)
    ]
    people = [(p, "female", date(1950, 7, 1), "White", ("train", "train", "test")[p % 3]) for p in PEOPLE]
    tables = {
        "person": ("person_id, sex, birth_date, race, split", people),
        "code_event": ("person_id, event_date, vocabulary_id, code, on_admission", events),
        "visit": ("person_id, start_date, end_date, kind", visits),
        "code_name": (
            "vocabulary_id, code, is_diagnosis",
            [(*code, is_diagnosis) for code, is_diagnosis in CODES.items()],
        ),
    }
    build = Build(build_id="b", as_of=DAYS[-1], split=SplitSettings(), phecodes="1.2", phecode_map_hash="")
    labels = pa.table({"person_id": [8, 2, 1], "index_date": DAYS[:3], "is_case": [True, False, True]})
    with database_of(folder, **tables) as db, pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "ROWS_PER_SHARD", 50)
        patch.setattr(db, "batches", lambda rows, whole=db.batches: whole(rows, 7))
        write_dataset(db, build, Forgotten().including([8]), {("own", "phecode:428@30"): labels}, folder / "out")
        asked = pa.table({"person_id": np.repeat(PEOPLE[:-1], len(DAYS)), "index_date": DAYS * (len(PEOPLE) - 1)})
        known = known_events(db, db.keep(asked), build.as_of).to_arrow_table().to_pandas()
    return folder / "out", valid_rows(folder / "out"), known


def test_full_shards_end_with_a_subject_and_nobody_erased_is_in_them(exported):
    _, rows, _ = exported
    assert rows["shard"].nunique() > 4
    assert rows.groupby(["shard", "subject_id"]).size().groupby("shard").agg(lambda sizes: sizes[:-1].sum()).max() < 50
    assert set(rows["subject_id"]) == set(PEOPLE) - {8}


def test_up_to_a_prediction_time_a_reader_sees_just_what_a_vector_may(exported):
    _, rows, known = exported
    events = rows.dropna(subset="table").assign(day=lambda rows: rows["phevec_date"].fillna(rows["time"].dt.date))
    assert events["phevec_date"].notna().sum() > 20
    for day in DAYS:
        seen = events[events["time"] <= pd.Timestamp(day) + pd.Timedelta("23:59:59")]
        own = known[known["index_date"] == day]
        expected = zip(own["person_id"], own["event_date"], own["vocabulary_id"] + "/" + own["code"], strict=True)
        assert sorted(seen[["subject_id", "day", "code"]].itertuples(index=False, name=None)) == sorted(expected)


def test_a_label_is_at_the_end_of_its_index_date(exported):
    labels = pd.read_parquet(exported[0] / "labels/own/phecode_428_30d")
    assert labels.values.tolist() == [
        [1, datetime(2020, 1, 3, 23, 59, 59), True],
        [2, datetime(2020, 1, 2, 23, 59, 59), False],
    ]


def test_a_folder_with_one_more_file_is_no_longer_ours(exported):
    folder = exported[0]
    assert is_export(folder)
    (folder / "labels/mine.csv").touch()
    assert not is_export(folder)
