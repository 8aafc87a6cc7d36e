"""`outcomes`: death, emergency care, common conditions or entry to a cohort, in the year after the index date."""

from collections.abc import Callable, Iterator
from datetime import date
from functools import reduce

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from phevec.analytics.evaluation.settings import EvaluateSettings, OutcomeSettings
from phevec.analytics.evaluation.tasks.index_date import year_after
from phevec.analytics.evaluation.tasks.phecodes import MAX_DIAGNOSES, phecodes_up_to
from phevec.analytics.evaluation.tasks.population import FEWER_PEOPLE, not_at_risk, select, with_follow_up
from phevec.analytics.evaluation.tasks.source import Prepared, Source
from phevec.analytics.evaluation.tasks.study import Definition, Study, Target, label, require_targets
from phevec.driver import collect
from phevec.errors import SettingsError
from phevec.warehouse.recording import Recording
from phevec.warehouse.tables.build import CODE_EVENT, PHECODE, PHECODE_MAP, VISIT
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION

Flags = Callable[[str], np.ndarray]
"""From the name of a flag to the rows that have it."""


def prepare_outcomes(source: Source, index_date: date, settings: EvaluateSettings) -> list[Prepared]:
    own = settings.outcomes
    _require_known(source, own)
    observed_days = F.datediff(F.lit(index_date), "start_date") + 1
    removals = {
        **not_at_risk(index_date),
        **ineligible(index_date, own),
        f"observed for fewer than {own.washout_days} days": observed_days < own.washout_days,
        "left observation within the year": ~F.col("followed"),
    }
    candidates = with_conditions(source, index_date, own)
    population = select(source, candidates, removals, index_date, settings, columns=("dies", "too_young_for_death"))
    rows = population.rows
    flags = population.only(_flags(source, index_date, own)).distinct()
    found = collect(flags, limit=MAX_DIAGNOSES, what="outcomes", remedy=FEWER_PEOPLE).to_pandas()

    def has(flag: str) -> np.ndarray:
        return rows["person_id"].isin(found["person_id"][found["flag"] == flag]).to_numpy()

    definitions = _definitions(source, index_date, rows, has, own)
    labels = require_targets(label(rows, definitions, settings), "outcomes", settings)
    return [Prepared(Study("outcomes", index_date, rows, labels, population.attrition), population.histories)]


def with_conditions(source: Source, index_date: date, settings: OutcomeSettings) -> DataFrame:
    """As `with_follow_up`, with `n_conditions` and `too_young_for_death`."""
    families = (
        phecodes_up_to(source, index_date)
        .join(F.broadcast(source.read(PHECODE)), "phecode")
        .groupBy("person_id")
        .agg(F.size(F.collect_set("family")).alias("n_conditions"))
    )
    return (
        with_follow_up(source, index_date)
        .join(families, "person_id", "left")
        .fillna({"n_conditions": 0})
        .withColumn("too_young_for_death", _younger_than(settings.min_age_for_death, index_date))
    )


def ineligible(index_date: date, settings: OutcomeSettings) -> dict[str, Column]:
    return {
        f"younger than {settings.min_age}": _younger_than(settings.min_age, index_date),
        f"fewer than {settings.min_conditions} conditions": F.col("n_conditions") < settings.min_conditions,
    }


def ruled_out(source: Source, people: DataFrame, index_date: date, settings: OutcomeSettings) -> DataFrame:
    """person_id and target, for those of `with_conditions` whom the index date already shows not to be at risk."""
    target_of = {f"before {name}": f"first-{name}" for name in settings.conditions}
    target_of |= {f"inside {cohort}": f"cohort-{cohort}" for cohort in settings.cohorts}
    flags = _flags(source, index_date, settings).where(F.col("flag").isin(list(target_of)))
    too_young = people.where("too_young_for_death").select("person_id", F.lit("death").alias("target"))
    return too_young.union(
        flags.replace(list(target_of), list(target_of.values()), subset=["flag"]) if target_of else flags
    )


def _younger_than(age: int, index_date: date) -> Column:
    return F.add_months("birth_date", 12 * age) > F.lit(index_date)


def _unfollowed(recording: Recording | None, records: str, index_date: date) -> str | None:
    """Why a source cannot tell who has its outcome in the year after the index date, if it cannot."""
    if recording is None:
        return f"no {records} in the data"
    end = year_after(index_date)
    return f"no follow-up: {records} end before {end}" if recording.followed_until < end else None


def _definitions(
    source: Source, index_date: date, rows: pd.DataFrame, has: Flags, settings: OutcomeSettings
) -> Iterator[Definition]:
    too_young = {f"younger than {settings.min_age_for_death}": rows["too_young_for_death"].to_numpy()}
    unfollowed = _unfollowed(source.deaths, "deaths", index_date)
    yield Definition(Target("death", "Death", "death"), rows["dies"].to_numpy(), too_young, unfollowed)
    dies = {"died within the year": rows["dies"].to_numpy()}
    unfollowed = _unfollowed(source.visits, "visits", index_date)
    for kind in ("visit", "admission"):
        target = Target(f"emergency-{kind}", f"Emergency {kind}", "emergency care")
        yield Definition(target, has(kind), dies, unfollowed)
    unfollowed = _unfollowed(source.diagnoses, "diagnoses", index_date)
    for name in settings.conditions:
        coded, had_it = has(f"during {name}"), {"had it by the index date": has(f"before {name}")}
        yield Definition(Target(f"any-{name}", f"Any record of {name}", "any record"), coded, dies, unfollowed)
        first = Target(f"first-{name}", f"First record of {name}", "first record")
        yield Definition(first, coded, dies | had_it, unfollowed)
    for cohort in sorted(set(settings.cohorts)):
        # A stored cohort is frozen, so its entries may end long before the warehouse's records do.
        entries = source.read(COHORT).where(F.col("cohort_definition_id") == cohort)
        unfollowed = _unfollowed(Recording.read(entries, "cohort_start_date", "subject_id"), "its entries", index_date)
        inside = {"in the cohort on the index date": has(f"inside {cohort}")}
        target = Target(f"cohort-{cohort}", f"Entry to {_cohort_name(source, cohort)}", "cohort")
        yield Definition(target, has(f"enters {cohort}"), dies | inside, unfollowed)


def _cohort_name(source: Source, cohort: int) -> str:
    definition = source.read(COHORT_DEFINITION).where(F.col("cohort_definition_id") == cohort).first()
    return definition["cohort_definition_name"] if definition else f"Cohort {cohort}"


def _flags(source: Source, index_date: date, settings: OutcomeSettings) -> DataFrame:
    """person_id and `flag`, for all that `_definitions` asks about."""
    index = F.lit(index_date)

    def at_risk(column: str) -> Column:
        return (F.col(column) > index) & (F.col(column) <= F.lit(year_after(index_date)))

    def flagged(frame: DataFrame, flag: Column) -> DataFrame:
        return frame.select("person_id", flag.alias("flag")).dropna()

    visits = source.read(VISIT)
    emergencies = visits.where(F.col("kind").isin("emergency", "emergency-inpatient"))
    frames = [
        flagged(emergencies.where(at_risk("start_date")), F.lit("visit")),
        flagged(_emergency_admissions(visits).where(at_risk("start_date")), F.lit("admission")),
    ]
    for name, phecodes in settings.conditions.items():
        codes = source.read(PHECODE_MAP).where(F.col("phecode").isin(list(phecodes)))
        events = source.read(CODE_EVENT).join(F.broadcast(codes), ["vocabulary_id", "code"], "left_semi")
        when = F.when(F.col("event_date") <= index, f"before {name}").when(at_risk("event_date"), f"during {name}")
        frames.append(flagged(events, when))
    if settings.cohorts:
        entries = source.read(COHORT).where(F.col("cohort_definition_id").isin(*settings.cohorts))
        inside = index.between(F.col("cohort_start_date"), F.col("cohort_end_date"))
        when = F.when(inside, "inside ").when(at_risk("cohort_start_date"), "enters ")
        flag = F.concat(when, F.col("cohort_definition_id").cast("string"))
        frames.append(flagged(entries.withColumnRenamed("subject_id", "person_id"), flag))
    return reduce(DataFrame.union, frames)


def _emergency_admissions(visits: DataFrame) -> DataFrame:
    """Many CDMs record one as two visits: an emergency, and a stay that starts by the day after it ends."""
    emergencies = visits.where(F.col("kind") == "emergency").select(
        "person_id", F.col("start_date").alias("arrived"), F.date_add("end_date", 1).alias("latest")
    )
    in_two = (
        visits.where(F.col("kind") == "inpatient")
        .join(emergencies, "person_id")
        .where(F.col("start_date").between(F.col("arrived"), F.col("latest")))
    )
    in_one = visits.where(F.col("kind") == "emergency-inpatient")
    return in_one.select("person_id", "start_date").union(in_two.select("person_id", "start_date"))


def _require_known(source: Source, settings: OutcomeSettings) -> None:
    known = set(source.read(PHECODE).select("phecode").toArrow()["phecode"].to_pylist())
    if absent := [name for name, phecodes in settings.conditions.items() if known.isdisjoint(phecodes)]:
        raise SettingsError(
            f"The phecode map has none of the phecodes given for {', '.join(absent)}. "
            "List this map's own under [evaluate.outcomes.conditions]."
        )
    if settings.cohorts:
        defined = {row[0] for row in source.read(COHORT).select("cohort_definition_id").distinct().collect()}
        if missing := sorted(set(settings.cohorts) - defined):
            raise SettingsError(
                f"The cohort table has nobody in cohort {', '.join(map(str, missing))} (setting "
                "evaluate.outcomes.cohorts). Create it with `phevec cohort`."
            )
