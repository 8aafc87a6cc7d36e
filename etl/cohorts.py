"""Turn rows of people and dates into a valid OHDSI cohort."""

from collections.abc import Callable

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from phevec.errors import InputError


def cohort_intervals(
    rows: DataFrame, cohort_id: int, people: DataFrame, materialize: Callable[[DataFrame], DataFrame]
) -> DataFrame:
    """A person's overlapping rows become one interval. Without an end date, an interval is its first day.

    Rows that carry a cohort_definition_id, as an ATLAS table's do, count only where it is `cohort_id`.
    """
    names = {name.lower() for name in rows.columns}
    subject = "subject_id" if "subject_id" in names else "person_id"
    if subject not in names or "cohort_start_date" not in names:
        raise InputError(
            f"A cohort needs the columns subject_id and cohort_start_date (found: {', '.join(rows.columns)}). "
            "Name them with AS."
        )
    if "cohort_definition_id" in names:
        rows = rows.where(F.col("cohort_definition_id").try_cast("bigint") == cohort_id)
    end = "cohort_end_date" if "cohort_end_date" in names else "cohort_start_date"
    typed = materialize(
        rows.select(
            F.col(subject).try_cast("bigint").alias("person_id"),
            F.col("cohort_start_date").try_cast("date").alias("start"),
            F.col(end).try_cast("date").alias("end"),
        ).join(people.select("person_id", F.lit(True).alias("known")), "person_id", "left")
    )
    _refuse_faults(typed)
    by_start = Window.partitionBy("person_id").orderBy("start", "end")
    reached = F.max("end").over(by_start.rowsBetween(Window.unboundedPreceding, -1))
    return (
        typed.withColumn("opens", F.coalesce(F.col("start") > reached, F.lit(True)).cast("int"))
        .withColumn("interval", F.sum("opens").over(by_start))
        .groupBy(F.col("person_id").alias("subject_id"), "interval")
        .agg(F.min("start").alias("cohort_start_date"), F.max("end").alias("cohort_end_date"))
        .withColumn("cohort_definition_id", F.lit(cohort_id))
    )


def _refuse_faults(typed: DataFrame) -> None:
    faults = {
        "name nobody in the view person": F.col("known").isNull(),
        "have a missing date, or text not of the form 2020-12-31": F.col("start").isNull() | F.col("end").isNull(),
        "end before they start": F.col("end") < F.col("start"),
    }
    total, *counts = typed.agg(F.count("*"), *map(F.count_if, faults.values())).collect()[0]
    if total == 0:
        raise InputError("The query gave no row for this cohort, so nothing was stored.")
    if found := [f"{count:,} {fault}" for fault, count in zip(faults, counts, strict=True) if count]:
        raise InputError(f"Of the cohort's {total:,} rows, {'; '.join(found)}. Fix them or leave them out with WHERE.")
