"""Whether a measurement is low, normal or high."""

from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

_KIND = ["concept_id", "unit"]
_LOW, _HIGH = 0.1, 0.9
_FEWEST_PEOPLE = 50


class Norms(NamedTuple):
    """Where ranges come from, for the rows that have none."""

    is_training: Column
    earlier: DataFrame | None = None
    """The rows of measurement_range that an earlier build found."""


def with_own_level(rows: DataFrame) -> DataFrame:
    """Turn the value's columns into `level` by the row's own range, or `number` and `unit` where it has none."""
    # Exports write 0 to 0 for "no range".
    has_range = ~F.coalesce(F.col("range_low") >= F.col("range_high"), F.lit(False))
    level = F.when(has_range, _level(F.col("number"), F.col("range_low"), F.col("range_high")))
    unit = F.coalesce(F.nullif("unit_concept_id", F.lit(0)).cast("string"), F.lower("unit_source_value"), F.lit(""))
    return (
        rows.withColumn("level", level)
        .withColumns({"number": F.when(F.isnull("level"), F.col("number")), "unit": F.when(F.isnull("level"), unit)})
        .drop("range_low", "range_high", "unit_concept_id", "unit_source_value")
    )


def ranges(rows: DataFrame, norms: Norms) -> DataFrame:
    """The rows of measurement_range. An earlier range stays, or every build would rewrite people's pasts."""
    values = rows.where(F.col("number").isNotNull() & (F.col("concept_id") > 0) & norms.is_training)
    if norms.earlier is not None:
        values = values.join(norms.earlier, _KIND, "left_anti")
    common = values.groupBy(*_KIND).agg(F.count_distinct("person_id").alias("n")).where(F.col("n") >= _FEWEST_PEOPLE)
    # An exact percentile holds every distinct value, and four digits keep those few.
    counted = values.join(common, _KIND).groupBy(
        *_KIND, F.format_string("%.3e", "number").cast("double").alias("number")
    )
    limits = (
        F.percentile("number", share, F.col("count")).alias(name) for name, share in (("low", _LOW), ("high", _HIGH))
    )
    found = counted.count().groupBy(*_KIND).agg(*limits)
    return found if norms.earlier is None else found.unionByName(norms.earlier)


def with_level(rows: DataFrame, known: DataFrame) -> DataFrame:
    """`level` is empty where there is no value, or no range for it."""
    level = F.coalesce("level", _level(F.col("number"), F.col("low"), F.col("high")), F.lit(""))
    return rows.join(F.broadcast(known), _KIND, "left").withColumn("level", level).drop("number", "unit", "low", "high")


def _level(number: Column, low: Column, high: Column) -> Column:
    is_judged = number.isNotNull() & F.coalesce(low, high).isNotNull()
    return F.when(number < low, "LOW").when(number > high, "HIGH").when(is_judged, "NORMAL")
