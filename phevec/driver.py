"""The one way by which rows that grow with the population reach the driver."""

import pyarrow as pa
from pyspark.sql import DataFrame

from phevec.errors import InputError

_MANY_ROWS = 50_000


def collect(frame: DataFrame, *, limit: int, what: str, remedy: str) -> pa.Table:
    """All of `frame`, in no set order, or an error when it has more than `limit` rows. `what` is their plural."""
    limited = frame.limit(limit + 1)
    # A limit leaves one task, whose whole result Java would hold several times over.
    rows = (limited.repartition(shuffle_tasks(frame)) if limit >= _MANY_ROWS else limited).toArrow()
    if rows.num_rows > limit:
        raise InputError(f"There are more than {limit:,} {what}, the most that this job holds in memory. {remedy}")
    return rows


def shuffle_tasks(frame: DataFrame) -> int:
    return int(frame.sparkSession.conf.get("spark.sql.shuffle.partitions") or 1)
