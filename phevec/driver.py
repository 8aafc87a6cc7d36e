"""The one way by which rows that grow with the population reach the driver."""

import pyarrow as pa
from pyspark.sql import DataFrame

from phevec.errors import InputError


def collect(frame: DataFrame, *, limit: int, what: str, remedy: str) -> pa.Table:
    """All of `frame`, or an error when it has more than `limit` rows. `what` names the rows in the plural."""
    rows = frame.limit(limit + 1).toArrow()
    if rows.num_rows > limit:
        raise InputError(f"There are more than {limit:,} {what}, the most that this job holds in memory. {remedy}")
    return rows
