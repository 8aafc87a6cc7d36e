"""A digest of all that vectors, risks and subtypes are computed from."""

import hashlib
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING

from phevec.warehouse.manifest import Build
from phevec.warehouse.table import Table, literal
from phevec.warehouse.tables.build import CODE_EVENT, CODE_NAME, OBSERVATION_PERIOD, PERSON, PHECODE_MAP, VISIT

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_INPUTS = (PERSON, OBSERVATION_PERIOD, VISIT, CODE_EVENT, PHECODE_MAP)


def fingerprint(read: Callable[[Table], "DataFrame"], build: Build) -> str:
    """The tables have keys, so no two rows cancel out, and the order of rows does not matter."""
    # An index date inside a stay sees the stay's other events, but not its diagnoses.
    others = read(CODE_NAME).where("NOT is_diagnosis").select(*CODE_NAME.key)
    frames = {table: read(table) for table in _INPUTS} | {CODE_NAME: others}
    hashes = (rows.selectExpr(f"xxhash64({literal(table.name)}, *) AS hash") for table, rows in frames.items())
    rows = reduce(lambda one, other: one.union(other), hashes).selectExpr("bit_xor(hash)", "count(*)").collect()[0]
    inputs = (*rows, build.phecode_map_hash, build.as_of, build.split.model_dump_json())
    return hashlib.sha256(str(inputs).encode()).hexdigest()[:16]
