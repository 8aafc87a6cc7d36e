"""The single pass computes what plain grouping does."""

from collections import Counter
from statistics import median_low

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from phevec.etl.build.derivation_pass import WEEKS, ChunkRows, CodeBook, derive

NAMES = ["A:1", "A:2", "B:1", "B:2"]
PHECODES = [["0", "1"], ["1"], [], ["2"]]
BOOK = CodeBook(
    codes=pa.table({"vocabulary_id": list("AABB"), "code": list("1212")}),
    names=pa.array(NAMES),
    phecodes=pa.array(["0", "1", "2"]),
    offsets=np.array([0, 2, 3, 3, 4]),
    phecode=np.array([0, 1, 1, 2]),
    test=np.array([0, 1, 2, 2]),
)
PEOPLE = [-(2**62), -1, 7, 2**62]
DAYS = [-400, 0, 1, 364, 365, 9000]
COLUMNS = {
    "person_id": st.sampled_from(PEOPLE),
    "event_date": st.sampled_from(DAYS),
    "number": st.integers(0, 3),
    "source": st.integers(0, 6),
    "value": st.none() | st.sampled_from([-1.5, 0.0, 2.0, 70.0]),
    "unit": st.sampled_from([None, "a", "b"]),
    "on_admission": st.booleans(),
}
ROW = st.tuples(*COLUMNS.values())


@given(st.lists(ROW, min_size=1, max_size=60))
def test_every_table_equals_a_plain_grouping(coded):
    coded = pd.DataFrame(coded, columns=list(COLUMNS))
    people = pa.table({"person_id": PEOPLE, "birth_date": [-100] * len(PEOPLE)})
    typed = pa.table(coded.astype({"event_date": "int32", "value": float, "unit": "string"}))
    tables, tallies = derive(BOOK, ChunkRows(people, typed))
    events = coded.groupby(["person_id", "event_date", "number"], as_index=False).agg(
        {"source": "min", "on_admission": "any"}
    )
    readings = coded.dropna(subset="value").assign(test=lambda rows: BOOK.test[rows["number"]]).fillna({"unit": "z"})
    numbers = {}
    for (person, day, _, unit), own in readings.groupby(["person_id", "event_date", "test", "unit"]):
        value, number = median_low(zip(own["value"], own["number"], strict=True))
        numbers.setdefault((person, day, number), (value, None if unit == "z" else unit))
    events = events.assign(year=pd.to_datetime(events["event_date"], unit="D").dt.year)

    def found(table, columns):
        return list(zip(*tables[table].select(columns.split()).to_pydict().values(), strict=True))

    def plain(frame):
        return list(frame.reset_index().itertuples(index=False, name=None))

    assert found("code_event", "person_id event_date vocabulary_id code value unit on_admission") == [
        (*row[:2], *NAMES[row.number].split(":"), *numbers.get(row[:3], (None, None)), row.on_admission)
        for row in events.itertuples(index=False)
    ]
    held = events.assign(phecode=[PHECODES[number] for number in events["number"]]).explode("phecode").dropna()
    assert found("person_phecode", "person_id phecode first_date n_dates") == plain(
        held.groupby(["person_id", "phecode"])["event_date"].agg(["min", "nunique"])
    )
    years = events.groupby(["person_id", "year"])["number"].agg(lambda numbers: [NAMES[n] for n in numbers.unique()])
    assert found("person_year_sequence", "person_id year codes n_cut") == [(*row, 0) for row in plain(years)]
    assert found("observation_period", "person_id start_date end_date") == plain(
        events.groupby("person_id")["event_date"].agg(["min", "max"])
    )
    assert {name: Counter(keys) for name, keys in tallies.items()} == {
        "weeks": Counter(events["number"] * WEEKS + (events["event_date"] + 100).clip(lower=0) // 7),
        "source": Counter(events["source"]),
        "year": Counter(events["year"]),
        "n_events": Counter(events["number"]),
        "n_people": Counter(events.drop_duplicates(["person_id", "number"])["number"]),
    }
