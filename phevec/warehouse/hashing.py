"""Spark's `xxhash64` on DuckDB. Samples and matching pools follow from its values, so both engines must agree."""

from typing import Any

import numpy as np
import pyarrow as pa
from duckdb import func, sqltypes

from phevec.warehouse.database import Database
from phevec.xxh64 import hash_numbers, hash_texts

_SEED = 42
_KINDS = ("BIGINT", "INTEGER", "VARCHAR")


def define_xxhash64(db: Database) -> None:
    """Define it for up to three BIGINT, INTEGER or VARCHAR arguments. It is safe to repeat."""
    connection = db.connection
    if connection.sql("FROM duckdb_functions() WHERE function_name = 'xxhash64'").fetchall():
        return
    options: dict[str, Any] = {"type": func.ARROW, "null_handling": func.SPECIAL}
    for kind in _KINDS:
        parameters: list[Any] = [connection.sqltype(kind), sqltypes.BIGINT]
        connection.create_function(f"xxhash_{kind}", _hashes, parameters, sqltypes.BIGINT, **options)
    branches = " ".join(f"WHEN '{kind}' THEN xxhash_{kind}(item::{kind}, seed)" for kind in _KINDS)
    connection.execute(
        f"CREATE MACRO xxhash_next(item, seed) AS CASE typeof(item) {branches} ELSE error('unhashable type') END"
    )
    # Each argument's hash seeds the next.
    connection.execute(
        f"CREATE MACRO xxhash64(a) AS xxhash_next(a, {_SEED}), (a, b) AS xxhash_next(b, xxhash_next(a, {_SEED})), "
        f"(a, b, c) AS xxhash_next(c, xxhash_next(b, xxhash_next(a, {_SEED})))"
    )


def _hashes(items: pa.ChunkedArray, seeds: pa.ChunkedArray) -> pa.Array:
    """A null leaves its seed as it is."""
    hashes, known = seeds.to_numpy().astype(np.uint64), items.is_valid().to_numpy()
    values = items.drop_null().combine_chunks()
    if pa.types.is_integer(values.type):
        hashes[known] = hash_numbers(values.to_numpy(), hashes[known])
    else:
        hashes[known] = hash_texts(values, hashes[known])
    return pa.array(hashes.view(np.int64))
