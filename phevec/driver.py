"""The one way by which Spark's rows that grow with the population reach the driver, and the way back."""

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from phevec.errors import require_at_most
from phevec.spark_conf import property_of

_MANY_ROWS = 50_000
_SPARKS_DEFAULT_TASKS = 200


def collect(frame: DataFrame, *, limit: int, what: str, remedy: str) -> pa.Table:
    """All of `frame`, in no set order, or an error when it has more than `limit` rows. `what` is their plural."""
    limited = frame.limit(limit + 1)
    # A limit leaves one task, whose whole result Java would hold several times over.
    rows = (limited.repartition(shuffle_tasks(frame)) if limit >= _MANY_ROWS else limited).toArrow()
    require_at_most(rows.num_rows, limit, what, remedy)
    return rows


def frame_of(spark: SparkSession, rows: pa.Table) -> DataFrame:
    """Rows of this process, on Spark. Spark Connect takes no schema from a table that is empty."""
    return spark.createDataFrame(rows, from_arrow_schema(rows.schema))


def shuffle_tasks(frame: DataFrame) -> int:
    """Databricks says `auto`."""
    tasks = property_of(frame.sparkSession, "spark.sql.shuffle.partitions") or ""
    return int(tasks) if tasks.isdigit() else _SPARKS_DEFAULT_TASKS
