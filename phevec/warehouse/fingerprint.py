"""A digest of all that vectors, risks and subtypes are computed from."""

import hashlib
from collections.abc import Callable
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.warehouse.manifest import Build
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, PERSON, PHECODE_MAP, VISIT

_INPUTS = (PERSON, OBSERVATION_PERIOD, VISIT, CODE_EVENT, PHECODE_MAP)


def fingerprint(read: Callable[[Table], DataFrame], build: Build) -> str:
    """The tables have keys, so no two rows cancel out, and the order of rows does not matter."""
    hashes = (read(table).select(F.xxhash64(F.lit(table.name), *table.names).alias("row")) for table in _INPUTS)
    rows = reduce(DataFrame.union, hashes).agg(F.bit_xor("row"), F.count("*")).collect()[0]
    inputs = (*rows, build.phecode_map_hash, build.as_of, build.split.model_dump_json())
    return hashlib.sha256(str(inputs).encode()).hexdigest()[:16]
