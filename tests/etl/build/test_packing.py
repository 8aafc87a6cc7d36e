"""Chunks lose no row, and never part a person's rows."""

from collections import Counter
from unittest.mock import patch

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from phevec.etl.build import packing
from phevec.etl.build.packing import PACKS, chunk_rows, packed, tables_of

SCHEMA = pa.schema({"person_id": pa.int64(), "row": pa.int64()})
IDS = st.lists(st.none() | st.sampled_from([-(2**63), -1, 0, 2**63 - 1]) | st.integers(1, 20), max_size=50)


def chunks(n_buckets, **ids):
    tables = {name: pa.table([keys, range(len(keys))], schema=SCHEMA) for name, keys in ids.items()}
    with patch.object(packing, "_ROWS_PER_CHUNK", 6):
        packs = [pack for name, rows in tables.items() for pack in packed(name, n_buckets, rows.to_batches(4))]
        shuffled = pa.Table.from_batches(packs, PACKS).sort_by("bucket").to_batches(3)
        rows = chunk_rows(pa.schema(dict.fromkeys(ids, pa.list_(pa.binary()))), "person", shuffled)
        return list(tables_of(dict.fromkeys(ids, SCHEMA), rows))


@given(IDS, IDS, st.sampled_from([1, 3, 256, 300]))
def test_every_row_is_in_one_chunk_with_all_the_others_of_its_person(people, events, n_buckets):
    found = chunks(n_buckets, person=people, event=events)
    for name, ids in {"person": people, "event": events}.items():
        rows = [(row["row"], row["person_id"]) for chunk in found for row in chunk[name].to_pylist()]
        assert sorted(rows) == list(enumerate(ids))
    held = ({one for rows in chunk.values() for one in rows["person_id"].to_pylist()} for chunk in found)
    homes = Counter(one for ids in held for one in ids)
    assert all(homes[person] == 1 for person in people if person is not None)


def test_rows_of_nobody_are_spread_over_many_chunks():
    found = chunks(2, person=[1], event=[None] * 60 + [0] * 60)
    assert max(len(chunk["event"]) for chunk in found) <= 40
