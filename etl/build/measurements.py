"""The result of a measurement: its number, and low, normal or high, or what the row states."""

from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from phevec.etl.build.judging.events import level_of
from phevec.etl.codes.forms import FIRST_LOCAL_CONCEPT, LOCAL
from phevec.units import LARGEST_RESULT, NO_RESULT

RESULT = ["test", "level", "stated", "number", "unit", "written_unit"]
"""The columns that `with_own_level` makes."""

# SNOMED's qualifiers and LOINC's answers, so that a result is spelled alike whichever a site maps to.
_STATED = {
    "LOW": (4267416, 45881666),
    "NORMAL": (4069590, 45884153),
    "HIGH": (4328749, 45876384),
    "ABNORMAL": (4135493, 45878745),
    "POSITIVE": (9191, 45884084, 4126681, 45877985, 4181412),
    "NEGATIVE": (9189, 45878583, 9190, 45880296, 4132135),
}
_KIND = ["concept_id", "unit"]
_LOW, _HIGH = 0.1, 0.9
_FEWEST_PEOPLE = 50


class RangeSource(NamedTuple):
    """Where ranges come from, for the rows that have none."""

    is_training: Column
    earlier: DataFrame | None = None
    """The rows of measurement_range that an earlier build found."""


def with_own_level(rows: DataFrame) -> DataFrame:
    """Turn the value's columns into `level` by the row's own range, or else the `unit` by which a range is found.

    The laboratory's word outranks percentiles, so it is a level too. `stated` is any other value_as_concept_id.
    `written_unit` is the number's, for `unit_name`.
    """
    number, unit_id = F.col("number"), F.col("unit_concept_id")
    rows = rows.withColumn("number", F.when(~number.isin(NO_RESULT) & (F.abs(number) < LARGEST_RESULT), number))
    shared, own = (
        F.when(unit_id.between(1, last), unit_id.cast("string")) for last in (FIRST_LOCAL_CONCEPT - 1, 2**62)
    )
    # Exports write 0 to 0 for "no range".
    has_range = ~F.coalesce(F.col("range_low") >= F.col("range_high"), F.lit(False))
    level = F.coalesce("given_level", F.when(has_range, F.expr(level_of("number", "range_low", "range_high"))))
    unit = F.coalesce(F.nullif("unit_concept_id", F.lit(0)).cast("string"), F.lower("unit_source_value"), F.lit(""))
    # Tests without any concept all have the id 0, so their names keep their ranges apart.
    has_concept = F.greatest("concept_id", "source_concept_id", F.lit(0)) > 0
    unit = F.when(has_concept, unit).otherwise(F.trim(F.concat(F.lit(LOCAL), F.lower("value"), F.lit(" "), unit)))
    concept = F.col("value_as_concept_id")
    named = (F.when(concept.isin(*concepts), name) for name, concepts in _STATED.items())
    return rows.withColumn("level", level).withColumns(
        {
            "test": F.when(F.col("concept_id") > 0, F.col("concept_id")).otherwise(
                F.greatest("source_concept_id", F.lit(0))
            ),
            "level": F.coalesce("level", *named),
            "stated": F.when(concept > 0, concept.cast("string")),
            "written_unit": F.coalesce(
                F.when(number.isNotNull(), F.coalesce(shared, "unit_source_value", own)), F.lit("")
            ),
            "unit": F.when(F.isnull("level"), unit),
        }
    )


def ranges(results: DataFrame, earlier: DataFrame | None) -> pa.Table:
    """The rows of measurement_range, from those of `RESULTS`.

    An `earlier` range stays, or every build would rewrite people's pasts.
    """
    results = results if earlier is None else results.join(earlier, _KIND, "left_anti")
    # An exact percentile holds every distinct value, and four digits keep those few.
    rounded = F.when(F.isnotnull("number"), F.format_string("%.3e", "number").cast("double"))
    limits = (F.percentile(rounded, share, F.col("n")).alias(name) for name, share in (("low", _LOW), ("high", _HIGH)))
    found = results.groupBy(*_KIND).agg(*limits, F.sum(F.when(F.isnull("number"), F.col("n"))).alias("n_people"))
    found = found.where(F.col("n_people") >= _FEWEST_PEOPLE).drop("n_people")
    return (found if earlier is None else found.unionByName(earlier)).toArrow()
