"""From everyone in the warehouse to the people of a study, counting each who is left out."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date

import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.index_date import year_after
from phevec.analytics.evaluation.tasks.source import NEVER, Source
from phevec.analytics.evaluation.tasks.study import Step, steps_of
from phevec.driver import collect
from phevec.errors import Unsupported
from phevec.histories import TRAITS
from phevec.history_rows import history_rows
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, PERSON

DAYS_PER_YEAR = 365.25
FEWER_PEOPLE = "Lower the setting evaluate.max_people."


@dataclass(frozen=True)
class Population:
    rows: pd.DataFrame
    """One per person, in order of person_id."""
    people: DataFrame
    histories: DataFrame
    attrition: list[Step]

    def only(self, frame: DataFrame) -> DataFrame:
        """The rows of `frame` that belong to these people."""
        return frame.join(self.people, "person_id", "left_semi")


def events_up_to(source: Source, index_date: date) -> DataFrame:
    return source.read(CODE_EVENT).where(F.col("event_date") <= F.lit(index_date))


def age_on(day: Column) -> Column:
    return F.greatest(F.datediff(day, "birth_date"), F.lit(0)) / DAYS_PER_YEAR


def with_history(source: Source, index_date: date) -> DataFrame:
    """Everyone, with `n_events`, `n_codes` and `n_years` up to the index date, and their `age` at the last event."""
    codes = events_up_to(source, index_date).groupBy("person_id")
    summary = codes.agg(
        F.count("*").alias("n_events"),
        F.size(F.collect_set(F.concat_ws(":", "vocabulary_id", "code"))).alias("n_codes"),
        F.size(F.collect_set(F.year("event_date"))).alias("n_years"),
        F.max("event_date").alias("last_date"),
    )
    return source.read(PERSON).join(summary, "person_id", "left").withColumn("age", age_on(F.col("last_date")))


def with_follow_up(source: Source, index_date: date) -> DataFrame:
    """As `with_history`, with `age` on the index date, the period that holds it, and what the next year brings."""
    index, end = F.lit(index_date), F.lit(year_after(index_date))
    periods = source.read(OBSERVATION_PERIOD).where(index.between(F.col("start_date"), F.col("end_date")))
    dies = F.coalesce(F.col("death_date") <= end, F.lit(False))
    return (
        with_history(source, index_date)
        .join(periods, "person_id", "left")
        .withColumns(
            {
                "age": age_on(index),
                "dies": dies,
                "followed": dies | (F.col("end_date") >= end),
                "observed_until": F.coalesce(F.unix_date("end_date"), F.lit(NEVER)),
            }
        )
    )


def without_history() -> dict[str, Column]:
    return {"no code up to the index date": F.col("n_codes").isNull()}


def not_at_risk(index_date: date) -> dict[str, Column]:
    return {
        "died on or before the index date": F.col("death_date") <= F.lit(index_date),
        "not in observation on the index date": F.col("end_date").isNull(),
        "observation ends on the index date": (F.col("end_date") == F.lit(index_date)) & ~F.col("dies"),
        **without_history(),
    }


def reason_to_remove(removals: Mapping[str, Column]) -> Column:
    """The first reason that applies, or null."""
    return F.coalesce(*(F.when(applies, reason) for reason, applies in removals.items()))


def select(
    source: Source,
    candidates: DataFrame,
    removals: Mapping[str, Column],
    index_date: date,
    settings: EvaluateSettings,
    *,
    columns: tuple[str, ...] = (),
    by_year: bool = False,
) -> Population:
    """Those of `candidates` to whom no removal applies, or a seeded sample of them. `columns` are collected too."""
    if settings.protocol == "cross-validation":
        removals = {**removals, "training or validation people, whom the models saw": F.col("split") != "test"}
    marked = source.keep(candidates.withColumn("reason", reason_to_remove(removals)))
    counted = marked.groupBy("reason").agg(F.count("*").alias("people"), F.sum("n_years").alias("years")).collect()
    counts = {row["reason"]: row for row in counted}
    if None not in counts:
        reasons = "; ".join(reason for reason in removals if reason in counts)
        raise Unsupported(f"Nobody is left in the population on {index_date}. People are removed for: {reasons}.")
    removed = [(reason, counts[reason]["people"] if reason in counts else 0) for reason in removals]
    people, eligible = marked.where(F.col("reason").isNull()), counts[None]["people"]
    size = min(eligible, settings.max_people * eligible // counts[None]["years" if by_year else "people"])
    if size < eligible:
        people = source.keep(people.orderBy(F.xxhash64("person_id", F.lit(settings.seed)), "person_id").limit(size))
        removed.append((f"outside the sample with seed {settings.seed}", eligible - size))
    wanted = people.select("person_id", "split", "site", *TRAITS, "age", "n_codes", *columns)
    rows = collect(wanted, limit=settings.max_people, what="people", remedy=FEWER_PEOPLE).sort_by("person_id")
    events = events_up_to(source, index_date).join(people, "person_id", "left_semi")
    return Population(
        rows.to_pandas(categories=["split", "site", *TRAITS]),
        people,
        source.keep(history_rows(events, people)),
        steps_of("people in the warehouse", removed, size),
    )
