"""Visits and observation periods."""

from datetime import date

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from phevec.etl.build import row_outcomes
from phevec.etl.build.people import clipped, first_that_holds, judge_dated

# A concept under two of these takes the first. After each top concept come its usual places of service, for a CDM
# without concept_ancestor.
_VISIT_KINDS = {
    "emergency-inpatient": (262,),
    "emergency": (9203, 8870),
    "inpatient": (9201, 8717),
    "outpatient": (9202, 8756),
}


def judge_visits(rows: DataFrame, ancestors: DataFrame, people: DataFrame, as_of: date | None) -> DataFrame:
    """Each visit with its kind and outcome. Of one kind on one day, the longest is kept."""
    tops = [concepts[0] for concepts in _VISIT_KINDS.values()]
    descendants = (
        ancestors.where(F.col("ancestor_concept_id").isin(tops))
        .groupBy(F.col("descendant_concept_id").alias("concept_id"))
        .agg(F.collect_set("ancestor_concept_id").alias("tops"))
    )
    concept = F.col("concept_id")
    kind = F.coalesce(
        *(F.when(concept.isin(*concepts), kind) for kind, concepts in _VISIT_KINDS.items()),
        *(F.when(F.array_contains("tops", concepts[0]), kind) for kind, concepts in _VISIT_KINDS.items()),
        F.lit("other"),
    )
    visits = (
        judge_dated(rows, people, as_of)
        .join(F.broadcast(descendants), "concept_id", "left")
        .select(
            "person_id",
            F.col("date").alias("start_date"),
            clipped(F.greatest("date", "end_date"), as_of).alias("end_date"),
            kind.alias("kind"),
            "outcome",
        )
    )
    return longest_visits(visits)


def longest_visits(visits: DataFrame) -> DataFrame:
    """Judge which visits are duplicates, afresh."""
    visits = visits.withColumn("outcome", F.nullif("outcome", F.lit(row_outcomes.DUPLICATE)))
    rank = F.row_number().over(
        Window.partitionBy("person_id", "start_date", "kind", "outcome").orderBy(F.desc("end_date"))
    )
    return visits.withColumn("outcome", F.coalesce("outcome", F.when(rank > 1, row_outcomes.DUPLICATE)))


def judge_periods(rows: DataFrame, people: DataFrame, as_of: date | None) -> DataFrame:
    """Periods that overlap or touch become one: the first of them is kept, and takes the last end."""
    faults = {row_outcomes.NO_DATE: F.isnull("end_date"), row_outcomes.BACKWARDS: F.col("end_date") < F.col("date")}
    periods = judge_dated(rows, people, as_of, within_life=False).select(
        "person_id",
        F.col("date").alias("start_date"),
        clipped(F.col("end_date"), as_of).alias("end_date"),
        F.coalesce("outcome", first_that_holds(faults)).alias("outcome"),
    )
    in_order = Window.partitionBy("person_id", "outcome").orderBy("start_date", "end_date")
    covered_to = F.max("end_date").over(in_order.rowsBetween(Window.unboundedPreceding, -1))
    return (
        periods.withColumn("opens", F.coalesce(F.datediff("start_date", covered_to) > 1, F.lit(True)))
        .withColumn("stretch", F.count_if("opens").over(in_order))
        .select(
            "person_id",
            "start_date",
            F.max("end_date").over(Window.partitionBy("person_id", "outcome", "stretch")).alias("end_date"),
            F.lit(False).alias("derived"),
            F.coalesce("outcome", F.when(~F.col("opens"), row_outcomes.MERGED)).alias("outcome"),
        )
    )


def periods_from_events(events: DataFrame) -> DataFrame:
    return events.groupBy("person_id").agg(
        F.min("event_date").alias("start_date"), F.max("event_date").alias("end_date"), F.lit(True).alias("derived")
    )
