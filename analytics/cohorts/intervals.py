"""Turn rows of people and dates into a valid OHDSI cohort."""

from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from phevec.errors import InputError
from phevec.etl.sources.source import MALFORMED

_MOST_TALLIES = 20
_IDS_SHOWN = 10


@dataclass(frozen=True)
class Cohort:
    intervals: DataFrame
    """subject_id, cohort_start_date and cohort_end_date."""
    tallies: dict[str, int]
    """The number of rows under each text in the column `tally`."""


def rows_of_cohort(rows: DataFrame, source_id: int) -> DataFrame:
    """Rows that carry a cohort_definition_id, as an ATLAS table's do, count only where it is `source_id`."""
    if MALFORMED in rows.columns and (malformed := rows.where(MALFORMED).count()):
        raise InputError(f"{malformed:,} rows of the cohort table have the wrong number of cells. Mend them.")
    if "cohort_definition_id" not in _names(rows):
        return rows
    carried = _whole_number(rows, "cohort_definition_id")
    found = rows.select(carried.alias("id")).distinct()
    ids = [row.id for row in found.orderBy(F.col("id").isNotNull(), F.col("id") != source_id, "id").head(_IDS_SHOWN)]
    if None in ids:
        raise InputError("Some rows have no readable cohort_definition_id, and may be this cohort's. Mend them.")
    if ids and source_id not in ids:
        raise InputError(
            f"No row has the cohort_definition_id {source_id} (the first are {', '.join(map(str, ids))}). "
            "Say which to take with --source-id."
        )
    return rows.where(carried == source_id)


def leave_out_strangers(rows: DataFrame, people: DataFrame) -> DataFrame:
    """An imported cohort may hold people whom the build left out or who were erased. They are only counted."""
    known = people.select(F.col("person_id").alias("subject_id"), F.lit(True).alias("known"))
    stranger = F.col("known").isNull() & F.col("subject_id").isNotNull()
    return rows.join(known, "subject_id", "left").withColumns(
        {
            "tally": F.when(stranger, "left out: not in the view person"),
            "subject_id": F.when(~stranger, F.col("subject_id")),
        }
    )


def valid_cohort(rows: DataFrame, people: DataFrame, materialize: Callable[[DataFrame], DataFrame]) -> Cohort:
    """A person's overlapping rows become one interval. Without an end date, an interval is its first day.

    Rows are counted by their `tally`, if they have one. A row with a tally and no subject is only counted.
    """
    names = _names(rows)
    subject = "subject_id" if "subject_id" in names else "person_id"
    if subject not in names or "cohort_start_date" not in names:
        raise InputError(
            f"A cohort needs the columns subject_id and cohort_start_date (found: {', '.join(rows.columns)}). "
            "Name them with AS."
        )
    tally = F.col("tally").cast("string") if "tally" in names else F.lit(None).cast("string")
    typed = materialize(
        rows.select(
            _whole_number(rows, subject).alias("person_id"),
            _day(rows, "cohort_start_date").alias("start"),
            _day(rows, "cohort_end_date" if "cohort_end_date" in names else "cohort_start_date").alias("end"),
            tally.alias("tally"),
            (tally.isNull() | F.col(subject).isNotNull()).alias("is_member"),
        ).join(people.select("person_id", F.lit(True).alias("known")), "person_id", "left")
    )
    tallies = _tallies(typed) if "tally" in names else {}
    members = typed.where("is_member")
    _refuse_faults(members, tallies)
    return Cohort(_merged(members), tallies)


def count_unobserved(intervals: DataFrame, periods: DataFrame) -> int:
    """Intervals that start outside the person's observation periods, which OHDSI's tools do not expect."""
    inside = (F.col("person_id") == F.col("subject_id")) & F.col("cohort_start_date").between(
        F.col("start_date"), F.col("end_date")
    )
    return intervals.join(periods, inside, "left_anti").count()


def _names(rows: DataFrame) -> list[str]:
    return [name.lower() for name in rows.columns]


def _text(rows: DataFrame, name: str) -> Column:
    if _names(rows).count(name) > 1:
        raise InputError(f"The rows have two columns called {name}. Select one.")
    return F.trim(F.col(name).cast("string"))


def _whole_number(rows: DataFrame, name: str) -> Column:
    # A cast would cut 1.5 to 1. A float too large to hold an id exactly is spelled with an exponent, and fails here.
    return F.regexp_replace(_text(rows, name), r"\.0*$", "").try_cast("bigint")


def _day(rows: DataFrame, name: str) -> Column:
    # A cast would read a bare year as its first of January.
    return F.regexp_extract(_text(rows, name), r"^(\d{4}-\d\d?-\d\d?)([ T]|$)", 1).try_cast("date")


def _tallies(typed: DataFrame) -> dict[str, int]:
    counted = typed.where("tally IS NOT NULL").groupBy("tally").count().head(_MOST_TALLIES + 1)
    if len(counted) > _MOST_TALLIES:
        raise InputError(f"The column tally has over {_MOST_TALLIES} values. It is for counting rows by a few reasons.")
    return dict(sorted((text, count) for text, count in counted))


def _refuse_faults(members: DataFrame, tallies: dict[str, int]) -> None:
    faults = {
        "name nobody in the view person": F.col("known").isNull(),
        "have a missing date, or text not of the form 2020-12-31": F.col("start").isNull() | F.col("end").isNull(),
        "end before they start": F.col("end") < F.col("start"),
    }
    total, *counts = members.agg(F.count("*"), *map(F.count_if, faults.values())).collect()[0]
    if total == 0:
        reasons = "".join(f"\n  {count:,} {text}" for text, count in tallies.items())
        raise InputError(f"There is no row for this cohort, so nothing was stored.{reasons}")
    if found := [f"{count:,} {fault}" for fault, count in zip(faults, counts, strict=True) if count]:
        raise InputError(f"Of the cohort's {total:,} rows, {'; '.join(found)}. Fix them or leave them out.")


def _merged(members: DataFrame) -> DataFrame:
    by_start = Window.partitionBy("person_id").orderBy("start", "end")
    reached = F.max("end").over(by_start.rowsBetween(Window.unboundedPreceding, -1))
    return (
        members.withColumn("opens", F.coalesce(F.col("start") > reached, F.lit(True)).cast("int"))
        .withColumn("interval", F.sum("opens").over(by_start))
        .groupBy(F.col("person_id").alias("subject_id"), "interval")
        .agg(F.min("start").alias("cohort_start_date"), F.max("end").alias("cohort_end_date"))
        .drop("interval")
    )
