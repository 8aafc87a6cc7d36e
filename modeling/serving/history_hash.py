"""A digest that changes whenever anything that a model can see of a person does.

Stored vectors carry it, so its values are fixed. They are those of Spark's `xxhash64`, in which each value's hash
seeds the next: of each event's date, code, number and unit, and then of those hashes in order, birth date and traits.
"""

from itertools import pairwise
from struct import Struct

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_intdigest

from phevec.histories import TRAITS, offsets_of
from phevec.xxh64 import hash_numbers, hash_texts

_SPARK_SEED = 42
_FEWEST_AT_ONCE = 128
_bigint_bytes = Struct("<q").pack


def hashed_batch(histories: pa.RecordBatch) -> pa.RecordBatch:
    """Rows of histories, with their `history_hash`.

    A null leaves the hash as it is, so an event without a number has the same whether or not its row has `values`.
    """
    parts = [pc.list_flatten(histories["dates"]).cast(pa.int32()), pc.list_flatten(histories["codes"])]
    if "values" in histories.schema.names:
        # Adding zero turns -0.0 into 0.0, as Spark does.
        parts += [pc.add(pc.list_flatten(histories["values"]), 0.0), pc.list_flatten(histories["units"])]
    events = _folded(np.full(len(parts[0]), _SPARK_SEED, np.uint64), parts).view(np.int64)
    offsets = offsets_of(pc.list_value_length(histories["codes"]).to_numpy())
    for start, stop in pairwise(offsets.tolist()):
        events[start:stop].sort()
    facts = [histories["birth_date"].cast(pa.int32()), *(histories[name] for name in TRAITS)]
    return histories.append_column("history_hash", pa.array(_folded(_chained(events, offsets), facts).view(np.int64)))


def _folded(hashes: np.ndarray, columns: list[pa.Array]) -> np.ndarray:
    for column in columns:
        given = column.is_valid().to_numpy(zero_copy_only=False) if column.null_count else slice(None)
        items, seeds = column.drop_null(), hashes[given]
        is_number = pa.types.is_primitive(items.type)
        hashes[given] = hash_numbers(items.to_numpy(), seeds) if is_number else hash_texts(items, seeds)
    return hashes


def _chained(events: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Everyone's first event is taken at once, then everyone's second, and the longest histories end one by one."""
    hashes, place = np.full(len(offsets) - 1, _SPARK_SEED, np.uint64), 0
    lengths = np.diff(offsets)
    people = np.flatnonzero(lengths)
    while len(people) >= _FEWEST_AT_ONCE:
        hashes[people] = hash_numbers(events[offsets[people] + place], hashes[people])
        place += 1
        people = people[lengths[people] > place]
    for person in people:
        digest = int(hashes[person])
        for event in map(_bigint_bytes, events[offsets[person] + place : offsets[person + 1]].tolist()):
            digest = xxh64_intdigest(event, digest)
        hashes[person] = digest
    return hashes
