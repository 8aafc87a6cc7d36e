"""Deaths that the rest of the CDM contradicts. THEMIS lets care that goes on after a death cast doubt on the death."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from phevec.etl.build import row_outcomes
from phevec.etl.build.people import first_per_person, first_that_holds, is_after_death
from phevec.etl.build.placeholders import Placeholders

_DAYS_OF_CARE = 3


def last_alive(care: DataFrame, placeholders: Placeholders) -> DataFrame:
    """`alive_on`: the last day that several days of care vouch for, of those who had such care after their death.

    `care` has person_id, `day` and outcome.
    """
    return (
        care.where((F.col("outcome") == row_outcomes.AFTER_DEATH) & ~placeholders.include(F.col("day")))
        .groupBy("person_id")
        .agg(F.get(F.sort_array(F.collect_set("day"), asc=False), _DAYS_OF_CARE - 1).alias("alive_on"))
        .dropna()
    )


def credible_deaths(deaths: DataFrame, alive: DataFrame, placeholders: Placeholders) -> DataFrame:
    """Judge the rows of `judge_deaths` again. A later row may take the place of one that is set aside."""
    outcome = F.coalesce(F.nullif("outcome", F.lit(row_outcomes.DUPLICATE)), _doubt(F.col("date"), placeholders))
    judged = deaths.join(alive, "person_id", "left").withColumn("outcome", outcome).drop("alive_on")
    return first_per_person(judged, "date")


def credible_own_deaths(people: DataFrame, alive: DataFrame, placeholders: Placeholders) -> DataFrame:
    """The same for CDM 6.0, which has the death in the person's own row."""
    day = F.col("death_datetime")
    credible = F.when(_doubt(day, placeholders).isNull(), day)
    return people.join(alive, "person_id", "left").withColumn("death_datetime", credible).drop("alive_on")


def restored(rows: DataFrame, day: str, revived: DataFrame) -> DataFrame:
    """Take back the rows that only a death set aside had ruled out. `revived` has person_id and the new death_date."""
    is_after = F.coalesce(is_after_death(F.col(day), F.col("death_date")), F.lit(False))
    is_back = F.col("revived") & (F.col("outcome") == row_outcomes.AFTER_DEATH) & ~is_after
    return (
        rows.join(revived.withColumn("revived", F.lit(True)), "person_id", "left")
        .withColumn("outcome", F.when(is_back, None).otherwise(F.col("outcome")))
        .drop("revived", "death_date")
    )


def _doubt(death: Column, placeholders: Placeholders) -> Column:
    return first_that_holds(
        {
            row_outcomes.PLACEHOLDER: placeholders.include(death),
            row_outcomes.DOUBTED_DEATH: is_after_death(F.col("alive_on"), death),
        }
    )
