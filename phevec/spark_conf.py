"""A session's properties, of which a managed Spark hides some and locks others."""

import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession, is_remote

from phevec.errors import SetupError

# With another value, a job would give other rows and no error.
_DECISIVE = re.compile(r"timeZone|ansi\.enabled|timeParserPolicy|files\.ignore")
NARROW_ROWS = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "10000",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2**31 - 1),
}
"""For rows of bounded size on their way to Python. Under any lower limit, Spark weighs the batch after each row."""


def property_of(spark: SparkSession, name: str) -> str | None:
    """None if it is not set, or hidden."""
    with _unless_refused():
        return spark.conf.get(name, None)
    return None


def set_property(spark: SparkSession, name: str, value: str) -> bool:
    """Whether the session allowed it."""
    with _unless_refused():
        spark.conf.set(name, value)
        return True
    return False


@contextmanager
def properties(spark: SparkSession, values: Mapping[str, str]) -> Iterator[None]:
    """Set runtime properties for the length of a block. One that is locked keeps its value, unless that is harmful."""
    changed: dict[str, str | None] = {}
    try:
        for name, value in values.items():
            if (before := property_of(spark, name)) == value:
                continue
            if set_property(spark, name, value):
                changed[name] = before
            elif before and _DECISIVE.search(name) and value.lower() != before.lower().removeprefix("etc/"):
                raise SetupError(
                    f"phevec needs {name}={value}, and this Spark session has {before} and may not change it. "
                    "Change it in the cluster's configuration."
                )
        yield
    except BaseException as error:
        if is_unreachable(error):
            changed.clear()
        raise
    finally:
        for name, before in changed.items():
            if before is None:
                spark.conf.unset(name)
            else:
                spark.conf.set(name, before)


def is_embedded(spark: SparkSession) -> bool:
    """Whether Spark and its executors run on this machine, as this user and with this Python."""
    return not is_remote() and bool(re.fullmatch(r"local(\[.*\])?", property_of(spark, "spark.master") or ""))


def is_unreachable(error: BaseException) -> bool:
    """Whether a Spark Connect server gave no answer."""
    status = getattr(error, "getGrpcStatusCode", None)
    return status is not None and status().name == "UNAVAILABLE"


def analysed_now(frame: DataFrame) -> tuple[DataFrame, str | None]:
    """The frame as it reads now, and the temporary view that holds it so, if one is needed.

    Spark Connect analyses a plan anew for each use, with the views, files and properties of that moment.
    """
    if not is_remote():
        return frame, None
    view = f"phevec_{secrets.token_hex(8)}"
    frame.createTempView(view)
    return frame.sparkSession.table(view), view


@contextmanager
def dropping(spark: SparkSession, view: str) -> Iterator[None]:
    """Drop a temporary view after the block, if the server is still there."""
    try:
        yield
    except BaseException as error:
        if not is_unreachable(error):
            spark.catalog.dropTempView(view)
        raise
    spark.catalog.dropTempView(view)


@contextmanager
def unless_serverless() -> Iterator[None]:
    """Serverless compute caches nothing, and computes the rows again for each use."""
    try:
        yield
    except PySparkException as error:
        if "[NOT_SUPPORTED" not in str(error):
            raise


@contextmanager
def _unless_refused() -> Iterator[None]:
    try:
        yield
    except PySparkException as error:
        if is_unreachable(error):
            raise
