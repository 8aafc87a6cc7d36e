"""Spark's `xxhash64` on DuckDB. Samples and matching pools follow from its values, so both engines must agree."""

from collections.abc import Callable
from struct import Struct
from typing import Any

import pyarrow as pa
from duckdb import func, sqltypes
from xxhash import xxh64_intdigest

from phevec.warehouse.database import Database

_SEED = 42
_BYTES_OF: dict[str, Callable[[Any], bytes]] = {
    "BIGINT": Struct("<q").pack,
    "INTEGER": Struct("<i").pack,
    "VARCHAR": str.encode,
}


def define_xxhash64(db: Database) -> None:
    """Define it for up to three BIGINT, INTEGER or VARCHAR arguments. It is safe to repeat."""
    connection = db.connection
    if connection.sql("FROM duckdb_functions() WHERE function_name = 'xxhash64'").fetchall():
        return
    options: dict[str, Any] = {"type": func.ARROW, "null_handling": func.SPECIAL}
    for kind, to_bytes in _BYTES_OF.items():
        parameters: list[Any] = [connection.sqltype(kind), sqltypes.BIGINT]
        connection.create_function(f"xxhash_{kind}", _hasher(to_bytes), parameters, sqltypes.BIGINT, **options)
    branches = " ".join(f"WHEN '{kind}' THEN xxhash_{kind}(item::{kind}, seed)" for kind in _BYTES_OF)
    connection.execute(
        f"CREATE MACRO xxhash_next(item, seed) AS CASE typeof(item) {branches} ELSE error('unhashable type') END"
    )
    # Each argument's hash seeds the next.
    connection.execute(
        f"CREATE MACRO xxhash64(a) AS xxhash_next(a, {_SEED}), (a, b) AS xxhash_next(b, xxhash_next(a, {_SEED})), "
        f"(a, b, c) AS xxhash_next(c, xxhash_next(b, xxhash_next(a, {_SEED})))"
    )


def _hasher(to_bytes: Callable[[Any], bytes]) -> Callable[[pa.ChunkedArray, pa.ChunkedArray], pa.Array]:
    def hashes(items: pa.ChunkedArray, seeds: pa.ChunkedArray) -> pa.Array:
        pairs = zip(items.to_pylist(), seeds.combine_chunks().view(pa.uint64()).to_pylist(), strict=True)
        found = [seed if item is None else xxh64_intdigest(to_bytes(item), seed) for item, seed in pairs]
        return pa.array(found, pa.uint64()).view(pa.int64())

    return hashes
