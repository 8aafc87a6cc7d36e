"""`outcomes`: death, emergency care, common conditions or entry to a cohort, in the year after the index date."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from phevec.analytics.evaluation.settings import EvaluateSettings, OutcomeSettings
from phevec.analytics.evaluation.tasks.index_date import year_after
from phevec.analytics.evaluation.tasks.phecodes import MAX_DIAGNOSES
from phevec.analytics.evaluation.tasks.population import (
    FEWER_PEOPLE,
    NOT_AT_RISK,
    Removals,
    events_up_to,
    select,
    still_observed,
    with_follow_up,
)
from phevec.analytics.evaluation.tasks.study import CaseDefinition, Study, Target, label, require_targets
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.evaluation.tasks.task import PreparedStudy, Task, ToScore
from phevec.errors import SettingsError
from phevec.warehouse.database import Relation, collect
from phevec.warehouse.recording import Recording

Flags = Callable[[str], np.ndarray]
"""From the name of a flag to the rows that have it."""


def prepare_outcomes(data: StudyData, index_date: date, settings: EvaluateSettings) -> list[PreparedStudy]:
    own = settings.outcomes
    _require_known(data, own)
    removals = {
        **NOT_AT_RISK,
        **_ineligible(own),
        f"observed for fewer than {own.washout_days} days": f"index_date - start_date + 1 < {own.washout_days}",
        "left observation within the year": "NOT followed",
    }
    candidates = _with_conditions(data, index_date, own)
    population = select(data, candidates, removals, index_date, settings, columns=("dies", "too_young_for_death"))
    rows = population.rows
    flags = population.only(_flags(data, index_date, own))
    found = collect(flags, limit=MAX_DIAGNOSES, what="outcomes", remedy=FEWER_PEOPLE).to_pandas()

    def has(flag: str) -> np.ndarray:
        return rows["person_id"].isin(found["person_id"][found["flag"] == flag]).to_numpy()

    labels = require_targets(
        label(rows, _definitions(data, index_date, rows, has, own), settings), "outcomes", settings
    )
    return [PreparedStudy(Study("outcomes", index_date, rows, labels, population.attrition), population.histories)]


def _with_conditions(data: StudyData, index_date: date, settings: OutcomeSettings) -> Relation:
    """As `with_follow_up`, with `n_conditions` and `too_young_for_death`."""
    people = data.sql(
        """SELECT people.*, coalesce(n_families, 0) AS n_conditions FROM {people} LEFT JOIN (
          SELECT person_id, count(DISTINCT family) AS n_families
          FROM {events} JOIN {phecode_map} USING (vocabulary_id, code) JOIN {phecode} USING (phecode) GROUP BY ALL
        ) USING (person_id)""",
        people=with_follow_up(data, index_date),
        events=events_up_to(data, index_date),
    )
    return people.select(f"*, {_younger_than(settings.min_age_for_death)} AS too_young_for_death")


def _ineligible(settings: OutcomeSettings) -> Removals:
    return {
        f"younger than {settings.min_age}": _younger_than(settings.min_age),
        f"fewer than {settings.min_conditions} conditions": f"n_conditions < {settings.min_conditions}",
    }


def _younger_than(age: int) -> str:
    return f"birth_date + INTERVAL {age} YEAR > index_date"


def _unfollowed(recording: Recording | None, records: str, index_date: date) -> str | None:
    """Why a source cannot tell who has its outcome in the year after the index date, if it cannot."""
    if recording is None:
        return f"no {records} in the data"
    end = year_after(index_date)
    return f"no follow-up: {records} end before {end}" if recording.followed_until < end else None


def _definitions(
    data: StudyData, index_date: date, rows: pd.DataFrame, has: Flags, settings: OutcomeSettings
) -> Iterator[CaseDefinition]:
    too_young = {f"younger than {settings.min_age_for_death}": rows["too_young_for_death"].to_numpy()}
    unfollowed = _unfollowed(data.deaths, "deaths", index_date)
    yield CaseDefinition(Target("death", "Death", "death"), rows["dies"].to_numpy(), too_young, unfollowed)
    dies = {"died within the year": rows["dies"].to_numpy()}
    unfollowed = _unfollowed(data.visits, "visits", index_date)
    for kind in ("visit", "admission"):
        target = Target(f"emergency-{kind}", f"Emergency {kind}", "emergency care")
        yield CaseDefinition(target, has(kind), dies, unfollowed)
    unfollowed = _unfollowed(data.diagnoses, "diagnoses", index_date)
    for name in settings.conditions:
        coded, had_it = has(f"during {name}"), {"had it by the index date": has(f"before {name}")}
        yield CaseDefinition(Target(f"any-{name}", f"Any record of {name}", "any record"), coded, dies, unfollowed)
        first = Target(f"first-{name}", f"First record of {name}", "first record")
        yield CaseDefinition(first, coded, dies | had_it, unfollowed)
    for cohort in sorted(set(settings.cohorts)):
        # A stored cohort is frozen, so its entries may end long before the warehouse's records do.
        entries = Recording.read(_entries(data, cohort), "cohort_start_date", "subject_id")
        unfollowed = _unfollowed(entries, "its entries", index_date)
        inside = {"in the cohort on the index date": has(f"inside {cohort}")}
        target = Target(f"cohort-{cohort}", f"Entry to {_cohort_name(data, cohort)}", "cohort")
        yield CaseDefinition(target, has(f"enters {cohort}"), dies | inside, unfollowed)


def _entries(data: StudyData, cohort: int) -> Relation:
    return data.sql("FROM {cohort} WHERE cohort_definition_id = {id}", id=cohort)


def _cohort_name(data: StudyData, cohort: int) -> str:
    query = "SELECT cohort_definition_name FROM {cohort_definition} WHERE cohort_definition_id = {id}"
    return next((name for (name,) in data.sql(query, id=cohort).fetchall()), f"Cohort {cohort}")


def _flags(data: StudyData, index_date: date, settings: OutcomeSettings) -> Relation:
    """person_id and `flag`, for all that `_definitions` asks about."""
    phecodes = pa.array(settings.conditions.values(), pa.list_(pa.string()))
    dates = {"index_date": index_date, "end": year_after(index_date)}
    flags = data.sql(
        """WITH at_risk AS (FROM {visit} WHERE start_date > {index_date} AND start_date <= {end})
        SELECT person_id, 'visit' AS flag FROM at_risk WHERE kind IN ('emergency', 'emergency-inpatient')
        UNION
        SELECT person_id, 'admission' FROM at_risk WHERE kind = 'emergency-inpatient'
        UNION
        -- Many CDMs record an admission as two visits: an emergency, and a stay that starts by the day after it ends.
        SELECT person_id, 'admission' FROM at_risk stay JOIN {visit} arrival USING (person_id)
        WHERE stay.kind = 'inpatient' AND arrival.kind = 'emergency'
          AND stay.start_date BETWEEN arrival.start_date AND arrival.end_date + 1
        UNION
        SELECT person_id, if(event_date <= {index_date}, 'before ', 'during ') || name
        FROM (SELECT name, unnest(phecodes) AS phecode FROM {conditions})
        JOIN {phecode_map} USING (phecode) JOIN {code_event} USING (vocabulary_id, code) WHERE event_date <= {end}""",
        conditions=pa.table({"name": pa.array(settings.conditions, pa.string()), "phecodes": phecodes}),
        **dates,
    )
    if not settings.cohorts:
        return flags
    return data.sql(
        """FROM {flags} UNION
        SELECT subject_id, if(cohort_start_date <= {index_date}, 'inside ', 'enters ') || cohort_definition_id
        FROM {cohort}
        WHERE cohort_definition_id IN {cohorts} AND cohort_start_date <= {end} AND cohort_end_date >= {index_date}""",
        flags=flags,
        cohorts=settings.cohorts,
        **dates,
    )


def _at_risk(data: StudyData, targets: Sequence[str], index_date: date, settings: EvaluateSettings) -> ToScore:
    own = settings.outcomes
    eligible = _with_conditions(data, index_date, own).filter(f"NOT ({' OR '.join(_ineligible(own).values())})")
    people = still_observed(data, eligible, index_date)
    ruled_out = data.sql(
        """SELECT person_id, 'death' AS target FROM {people} WHERE too_young_for_death
        UNION ALL SELECT person_id, regexp_replace(flag, '^before ', 'first-') FROM {flags} WHERE flag ^@ 'before '
        UNION ALL SELECT person_id, regexp_replace(flag, '^inside ', 'cohort-') FROM {flags} WHERE flag ^@ 'inside '""",
        people=people,
        flags=data.db.keep(_flags(data, index_date, own)),
    )
    return ToScore(people, ruled_out)


def _require_known(data: StudyData, settings: OutcomeSettings) -> None:
    known = {phecode for (phecode,) in data.sql("SELECT phecode FROM {phecode}").fetchall()}
    if absent := [name for name, phecodes in settings.conditions.items() if known.isdisjoint(phecodes)]:
        raise SettingsError(
            f"The phecode map has none of the phecodes given for {', '.join(absent)}. "
            "List this map's own under [evaluate.outcomes.conditions]."
        )
    if missing := [cohort for cohort in sorted(set(settings.cohorts)) if not len(_entries(data, cohort))]:
        raise SettingsError(
            f"The cohort table has nobody in cohort {', '.join(map(str, missing))} (setting "
            "evaluate.outcomes.cohorts). Create it with `phevec cohort`."
        )


OUTCOMES = Task(
    name="outcomes",
    title="Outcomes",
    heading="Next year's outcomes",
    question="From each person's record up to the index date: what will happen in the next year?",
    studies=prepare_outcomes,
    to_score=_at_risk,
    is_forecast=True,
    reads_visits_and_deaths=True,
    targets_are_phecodes=False,
)
