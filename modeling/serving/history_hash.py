"""A digest that changes whenever anything that a model can see of a person does. Both engines give the same."""

from collections.abc import Callable
from itertools import pairwise
from struct import Struct
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_intdigest

from phevec.histories import TRAITS, offsets_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SPARK_SEED = 42
_date_bytes, _bigint_bytes, _double_bytes = Struct("<i").pack, Struct("<q").pack, Struct("<d").pack


def hashed_frame(histories: "DataFrame") -> "DataFrame":
    """`history_rows`, with their `history_hash`."""
    results = ", `values`[i], units[i]" if "values" in histories.columns else ""
    events = f"sort_array(transform(codes, (code, i) -> xxhash64(dates[i], code{results})))"
    return histories.selectExpr("*", f"xxhash64({events}, birth_date, {', '.join(TRAITS)}) AS history_hash")


def hashed_batch(histories: pa.RecordBatch) -> pa.RecordBatch:
    """One of `history_batches`, with its `history_hash`. In Spark's `xxhash64`, each value's hash seeds the next.

    A null leaves the hash as it is, so an event without a number has the same whether or not its row has `values`.
    """
    days = pc.list_flatten(histories["dates"]).cast(pa.int32()).to_numpy().tolist()
    seeds = {day: xxh64_intdigest(_date_bytes(day), _SPARK_SEED) for day in set(days)}
    codes = pc.list_flatten(histories["codes"]).cast(pa.binary()).to_pylist()
    events = np.array(list(map(xxh64_intdigest, codes, map(seeds.__getitem__, days))), np.uint64)
    if "values" in histories.schema.names:
        # Adding zero turns -0.0 into 0.0, as Spark does.
        _fold_in(events, pc.add(pc.list_flatten(histories["values"]), 0.0), _double_bytes)
        _fold_in(events, pc.list_flatten(histories["units"]), str.encode)
    offsets = offsets_of(pc.list_value_length(histories["codes"]).to_numpy())
    births = map(_date_bytes, histories["birth_date"].cast(pa.int32()).to_pylist())
    facts = zip(births, *(histories[name].cast(pa.binary()).to_pylist() for name in TRAITS), strict=True)
    hashes = []
    for (start, stop), own in zip(pairwise(offsets), facts, strict=True):
        digest = _SPARK_SEED
        for value in (*map(_bigint_bytes, np.sort(events[start:stop].view(np.int64)).tolist()), *own):
            digest = xxh64_intdigest(value, digest)
        hashes.append(digest)
    return histories.append_column("history_hash", pa.array(hashes, pa.uint64()).view(pa.int64()))


def _fold_in(hashes: np.ndarray, items: pa.Array, to_bytes: Callable[[Any], bytes]) -> None:
    given = items.is_valid().to_numpy(zero_copy_only=False)
    found = map(xxh64_intdigest, map(to_bytes, items.drop_null().to_pylist()), hashes[given].tolist())
    hashes[given] = np.fromiter(found, np.uint64)
