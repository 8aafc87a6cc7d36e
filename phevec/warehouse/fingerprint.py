"""A digest of all that vectors, risks and subtypes are computed from."""

import hashlib
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

from phevec.warehouse.manifest import Build
from phevec.warehouse.table import Table, literal
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, PERSON, PHECODE_MAP, VISIT

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_INPUTS = (PERSON, OBSERVATION_PERIOD, VISIT, CODE_EVENT, PHECODE_MAP)


def fingerprint(read: Callable[[Table], "DataFrame"], build: Build) -> str:
    """The tables have keys, so no two rows cancel out, and the order of rows does not matter."""
    hashes = (read(table).selectExpr(f"xxhash64({literal(table.name)}, *) AS hash") for table in _INPUTS)
    rows = reduce(lambda one, other: one.union(other), hashes).selectExpr("bit_xor(hash)", "count(*)").collect()[0]
    inputs = (*rows, build.phecode_map_hash, build.as_of, build.split.model_dump_json())
    return hashlib.sha256(str(inputs).encode()).hexdigest()[:16]
