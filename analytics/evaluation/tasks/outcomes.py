"""`outcomes`: the preset study of Beaney et al. All enter on one day, and those who leave early are dropped."""

from collections.abc import Iterator, Sequence
from datetime import date
from functools import reduce

import numpy as np
import pandas as pd

from phevec.analytics.evaluation.settings import EvaluateSettings, OutcomeSettings
from phevec.analytics.evaluation.tasks.index_date import year_after
from phevec.analytics.evaluation.tasks.outcome import CohortEntry, Death, Diagnosis, EmergencyCare, Outcome, occurrences
from phevec.analytics.evaluation.tasks.population import (
    NOT_AT_RISK,
    Removals,
    everyone_on,
    removed,
    select,
    still_observed,
    washout,
    with_follow_up,
)
from phevec.analytics.evaluation.tasks.study import CaseDefinition, Study, Target, label, require_targets
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.evaluation.tasks.task import PreparedStudy, Task, ToScore
from phevec.errors import SettingsError
from phevec.warehouse.database import Relation


def prepare_outcomes(data: StudyData, index_date: date, settings: EvaluateSettings) -> list[PreparedStudy]:
    own = settings.outcomes
    _require_known(data, own)
    removals = {
        **NOT_AT_RISK,
        **_ineligible(own),
        **washout(own.washout_days),
        "left observation within the year": "NOT followed",
    }
    candidates = _with_conditions(data, index_date, own)
    population = select(data, candidates, removals, settings, columns=("too_young_for_death",))
    rows = population.rows
    labels = require_targets(label(rows, _definitions(data, index_date, rows, own), settings), "outcomes", settings)
    return [PreparedStudy(Study("outcomes", index_date, rows, labels, population.attrition), population.histories)]


def _with_conditions(data: StudyData, index_date: date, settings: OutcomeSettings) -> Relation:
    """As `with_follow_up`, with `n_conditions` and `too_young_for_death`."""
    target = everyone_on(data, index_date)
    people = data.sql(
        """SELECT people.*, coalesce(n_families, 0) AS n_conditions FROM {people} LEFT JOIN (
          SELECT person_id, count(DISTINCT family) AS n_families
          FROM {events} JOIN {phecode_map} USING (vocabulary_id, code) JOIN {phecode} USING (phecode) GROUP BY ALL
        ) USING (person_id)""",
        people=with_follow_up(data, target),
        events=data.known_events(target),
    )
    return people.select(f"*, {_younger_than(settings.min_age_for_death)} AS too_young_for_death")


def _ineligible(settings: OutcomeSettings) -> Removals:
    return {
        f"younger than {settings.min_age}": _younger_than(settings.min_age),
        f"fewer than {settings.min_conditions} conditions": f"n_conditions < {settings.min_conditions}",
    }


def _younger_than(age: int) -> str:
    return f"birth_date + INTERVAL {age} YEAR > index_date"


def _conditions(settings: OutcomeSettings) -> list[Diagnosis]:
    return [Diagnosis(name, phecodes) for name, phecodes in settings.conditions.items()]


def _cohorts(settings: OutcomeSettings) -> list[CohortEntry]:
    return [CohortEntry(f"cohort-{number}", number) for number in sorted(set(settings.cohorts))]


def _definitions(
    data: StudyData, index_date: date, rows: pd.DataFrame, settings: OutcomeSettings
) -> Iterator[CaseDefinition]:
    end = year_after(index_date)

    def within_the_year(outcome: Outcome) -> tuple[np.ndarray, pd.DataFrame, str | None]:
        """Who has it, their `occurrences`, and why its source cannot tell, if it cannot."""
        found, recording = occurrences(data, rows, outcome), outcome.recording(data)
        if recording is None:
            unfollowed: str | None = f"no {outcome.records} in the data"
        else:
            unfollowed = f"no follow-up: {outcome.records} end before {end}" if recording.followed_until < end else None
        return found["next"].to_numpy() <= (end - index_date).days, found, unfollowed

    is_case, _, unfollowed = within_the_year(Death())
    too_young = {f"younger than {settings.min_age_for_death}": rows["too_young_for_death"].to_numpy()}
    yield CaseDefinition(Target("death", "Death", "death"), is_case, too_young, unfollowed)
    dies = {"died within the year": is_case}
    for care in map(EmergencyCare, ("emergency-visit", "emergency-admission")):
        is_case, _, unfollowed = within_the_year(care)
        yield CaseDefinition(Target(care.id, care.name(data), "emergency care"), is_case, dies, unfollowed)
    for condition in _conditions(settings):
        name, (is_case, found, unfollowed) = condition.id, within_the_year(condition)
        yield CaseDefinition(Target(f"any-{name}", f"Any record of {name}", "any record"), is_case, dies, unfollowed)
        first = Target(f"first-{name}", f"First record of {name}", "first record")
        had_it = {"had it by the index date": found["had_it"].to_numpy()}
        yield CaseDefinition(first, is_case, dies | had_it, unfollowed)
    for cohort in _cohorts(settings):
        is_case, found, unfollowed = within_the_year(cohort)
        inside = {"in the cohort on the index date": found["is_inside"].to_numpy()}
        target = Target(cohort.id, f"Entry to {cohort.name(data)}", "cohort")
        yield CaseDefinition(target, is_case, dies | inside, unfollowed)


def _at_risk(data: StudyData, targets: Sequence[str], index_date: date, settings: EvaluateSettings) -> ToScore:
    own = settings.outcomes
    candidates = data.db.keep(_with_conditions(data, index_date, own))
    people = still_observed(data, candidates.filter(f"NOT ({' OR '.join(_ineligible(own).values())})"), index_date)

    def barred(outcome: Outcome, target: str, condition: str, reason: str) -> Relation:
        query = (
            f"SELECT DISTINCT person_id, {{target}} AS target, {{reason}} AS reason FROM {{episodes}} WHERE {condition}"
        )
        return data.sql(query, episodes=outcome.episodes(data), target=target, day=index_date, reason=reason)

    too_young, inside = f"younger than {own.min_age_for_death}", "in the cohort on the index date"
    parts = [
        people.filter("too_young_for_death").select(f"person_id, 'death' AS target, '{too_young}' AS reason"),
        removed(candidates, _ineligible(own)),
        *(
            barred(one, f"first-{one.id}", "start_date <= {day}", "had it by the index date")
            for one in _conditions(own)
        ),
        *(barred(one, one.id, "{day} BETWEEN start_date AND end_date", inside) for one in _cohorts(own)),
    ]
    return ToScore(people, data.db.keep(reduce(Relation.union, parts)))


def _require_known(data: StudyData, settings: OutcomeSettings) -> None:
    known = {phecode for (phecode,) in data.sql("SELECT phecode FROM {phecode}").fetchall()}
    if absent := [name for name, phecodes in settings.conditions.items() if known.isdisjoint(phecodes)]:
        raise SettingsError(
            f"The phecode map has none of the phecodes given for {', '.join(absent)}. "
            "List this map's own under [evaluate.outcomes.conditions]."
        )
    if missing := [cohort.cohort_id for cohort in _cohorts(settings) if not len(cohort.episodes(data))]:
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
