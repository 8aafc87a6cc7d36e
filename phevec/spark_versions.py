"""Refuse a Spark or a Delta that phevec does not run on, before any work."""

import re
from weakref import WeakSet

import pyspark
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from phevec.errors import SetupError
from phevec.spark_conf import is_unreachable, property_of

SPARK = "4.1"
DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_OLDEST_DELTA, _TOO_NEW_DELTA = (4, 1), (5, 0)

_accepted: WeakSet[SparkSession] = WeakSet()


def require_pyspark() -> None:
    if not pyspark.__version__.startswith(f"{SPARK}."):
        raise SetupError(f"phevec runs on pyspark {SPARK}, and this Python has {pyspark.__version__}. Install {SPARK}.")


def require_delta_jars(names: str, place: str, package: str) -> None:
    """`names` lists jars or their Maven coordinates. Delta's has the Spark that it was built for in its name."""
    for built_for, version in re.findall(r"delta-(?:spark|core)_(?:(\d\.\d)_)?2\.1\d[-:](\d+\.\d+\.\d+)", names):
        if built_for and built_for != SPARK:
            raise SetupError(f"{place} has Delta {version} for Spark {built_for}, not for {SPARK}. Use {package}.")
        _require_delta(version, place, package)


def require_supported(spark: SparkSession, package: str) -> None:
    """`package` is the Delta to recommend."""
    if spark in _accepted:
        return
    if not spark.version.startswith(f"{SPARK}."):
        raise SetupError(
            f"This session runs Spark {spark.version}, and phevec runs only on Spark {SPARK}. "
            "Use a cluster of that version, or let phevec start its own Spark."
        )
    try:
        _require_open_delta(spark, package)
    except SetupError:
        # Databricks has a Delta of its own, with neither that class nor that extension.
        if _value(spark, "current_version()") is None:
            raise
    _accepted.add(spark)


def _require_open_delta(spark: SparkSession, package: str) -> None:
    version = _value(spark, "java_method('io.delta.package', 'VERSION')")
    if version:
        _require_delta(version, "This Spark session", package)
    else:
        # A Delta that was built for another Spark breaks every query.
        require_delta_jars(property_of(spark, "spark.jars") or "", "This Spark session", package)
    if not version or DELTA_EXTENSION not in (property_of(spark, "spark.sql.extensions") or ""):
        raise SetupError(
            f"The running Spark session cannot read Delta tables. Start it with the package {package} and "
            f"spark.sql.extensions={DELTA_EXTENSION}, or stop it and let phevec start its own."
        )


def _require_delta(version: str, place: str, package: str) -> None:
    if not _OLDEST_DELTA <= tuple(map(int, re.findall(r"\d+", version)[:2])) < _TOO_NEW_DELTA:
        raise SetupError(f"{place} has Delta {version}, and phevec needs 4.1 or a later 4.x. Use {package}.")


def _value(spark: SparkSession, expression: str) -> str | None:
    """None if Spark cannot evaluate it. Over VALUES, it runs no job."""
    try:
        return spark.sql(f"SELECT string({expression}) FROM VALUES (0)").collect()[0][0]
    except (PySparkException, Py4JError) as error:
        if is_unreachable(error):
            raise
        return None
