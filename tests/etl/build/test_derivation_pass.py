"""The single pass computes what plain grouping does."""

from collections import Counter
from statistics import median_low
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from phevec.etl.build import derivation_pass
from phevec.etl.build.derivation_pass import SCHEMA, WEEKS, CodeBook, derive_partition

NAMES = ["A:1", "A:2", "B:1", "B:2"]
PHECODES = [[0, 1], [1], [], [2]]
BOOK = CodeBook(pa.array(NAMES), np.array([0, 2, 3, 3, 4]), np.array([0, 1, 1, 2]), np.array([0, 1, 2, 2]))
DAYS = [-400, 0, 1, 364, 365, 9000]
COLUMNS = {
    "person_id": st.sampled_from([-(2**62), -1, 7, 2**62]),
    "event_date": st.sampled_from(DAYS),
    "number": st.integers(0, 3),
    "source": st.integers(0, 6),
    "value": st.none() | st.sampled_from([-1.5, 0.0, 2.0, 70.0]),
    "unit": st.sampled_from([None, "a", "b"]),
    "on_admission": st.booleans(),
}
ROW = st.tuples(*COLUMNS.values())


def counted(rows, column):
    return sum((Counter({cell["key"]: cell["n"]}) for row in rows for cell in row[column] or ()), Counter())


@given(st.lists(ROW, min_size=1, max_size=60), st.integers(1, 9))
def test_every_table_equals_a_plain_grouping_however_the_batches_cut_people(coded, batch_size):
    coded = pd.DataFrame(sorted(coded, key=lambda row: row[0]), columns=list(COLUMNS))
    table = pa.table(
        coded.assign(birth_date=-100).astype(
            {"event_date": "int32", "birth_date": "int32", "value": float, "unit": "string"}
        )
    )
    with patch.multiple(derivation_pass, _ROWS_AT_ONCE=5, _KEYS_HELD=12):
        rows = pa.Table.from_batches(derive_partition(BOOK, table.to_batches(batch_size)), SCHEMA).to_pylist()
    events = coded.groupby(["person_id", "event_date", "number"], as_index=False).agg(
        {"source": "min", "on_admission": "any"}
    )
    readings = coded.dropna(subset="value").assign(test=lambda rows: BOOK.test[rows["number"]]).fillna({"unit": "z"})
    numbers = {}
    for (person, day, _, unit), own in readings.groupby(["person_id", "event_date", "test", "unit"]):
        value, number = median_low(zip(own["value"], own["number"], strict=True))
        numbers.setdefault((person, day, number), (value, None if unit == "z" else unit))
    events = events.assign(date=pd.to_datetime(events["event_date"], unit="D").dt.date)
    events = events.assign(year=[day.year for day in events["date"]])

    def found(column):
        return [(row["person_id"], *cell.values()) for row in rows for cell in row[column] or ()]

    def plain(frame):
        return list(frame.itertuples(index=False, name=None))

    assert found("events") == [
        (row.person_id, row.date, row.number, *numbers.get(row[:3], (None, None)), row.on_admission)
        for row in events.itertuples(index=False)
    ]
    held = events.assign(phecode=[PHECODES[number] for number in events["number"]]).explode("phecode").dropna()
    assert found("phecodes") == plain(
        held.groupby(["person_id", "phecode"])["date"].agg(["min", "nunique"]).reset_index()
    )
    years = events.groupby(["person_id", "year"])["number"].agg(lambda numbers: [NAMES[n] for n in numbers.unique()])
    assert found("years") == plain(years.reset_index().assign(n_cut=0))
    assert counted(rows, "weeks") == Counter(events["number"] * WEEKS + (events["event_date"] + 100).clip(lower=0) // 7)
    holders = events.drop_duplicates(["person_id", "number"])["number"]
    for name, keys in {
        "source": events["source"],
        "year": events["year"],
        "n_events": events["number"],
        "n_people": holders,
    }.items():
        assert counted([row for row in rows if row["tally"] == name], "counts") == Counter(keys)
