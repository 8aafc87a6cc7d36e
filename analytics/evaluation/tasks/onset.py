"""`onset`: is a phecode first recorded in the year after the index date?"""

from collections.abc import Sequence
from datetime import date

import pandas as pd

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.index_date import day_of, year_after
from phevec.analytics.evaluation.tasks.phecodes import Diagnoses, Phecode, read_phecodes, ruled_out, unconfirmed
from phevec.analytics.evaluation.tasks.population import (
    NOT_AT_RISK,
    everyone_on,
    select,
    still_observed,
    with_follow_up,
)
from phevec.analytics.evaluation.tasks.study import CaseDefinition, Study, label, require_targets, sampled
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.evaluation.tasks.task import PreparedStudy, Task, ToScore
from phevec.warehouse.tables.build import PERSON_PHECODE


def prepare_onset(data: StudyData, index_date: date, settings: EvaluateSettings) -> list[PreparedStudy]:
    phecodes = read_phecodes(data, settings)
    candidates = with_follow_up(data, everyone_on(data, index_date))
    population = select(data, candidates, NOT_AT_RISK, settings, columns=("followed", "observed_until"))
    rows = population.rows
    diagnoses = Diagnoses.collect(rows, population.only(data.read(PERSON_PHECODE)))
    labels = label(rows, (onset_of(phecode, rows, diagnoses, index_date, settings) for phecode in phecodes), settings)
    labels = require_targets(sampled(labels, settings), "onset", settings)
    return [PreparedStudy(Study("onset", index_date, rows, labels, population.attrition), population.histories)]


def onset_of(
    phecode: Phecode, rows: pd.DataFrame, diagnoses: Diagnoses, index_date: date, settings: EvaluateSettings
) -> CaseDefinition:
    record, index_day = diagnoses.of(phecode.target.id), day_of(index_date)
    is_case = record.first_day <= day_of(year_after(index_date))
    removals = diagnoses.other_sex(phecode)
    removals["had it by the index date"] = record.first_day <= index_day
    if settings.exclusions:
        # Removing only controls would leave related codes as a mark of cases, which any model then finds.
        removals["had a related phecode by the index date"] = diagnoses.any_by(phecode.exclusions, index_day)
    seen_to_get_it = is_case & (record.first_day <= rows["observed_until"].to_numpy())
    removals["left observation within the year without it"] = ~(rows["followed"].to_numpy() | seen_to_get_it)
    return CaseDefinition(phecode.target, is_case, removals | unconfirmed(is_case, record, settings))


def _at_risk(data: StudyData, targets: Sequence[str], index_date: date, settings: EvaluateSettings) -> ToScore:
    people = still_observed(data, with_follow_up(data, everyone_on(data, index_date)), index_date)
    related = dict(data.sql("SELECT phecode, exclusions FROM {phecode}").fetchall()) if settings.exclusions else {}
    barring = {target: [target, *related.get(target, ())] for target in targets}
    return ToScore(people, ruled_out(data, people, barring, index_date, settings))


ONSET = Task(
    name="onset",
    title="Onset",
    heading="Next year's new diagnoses",
    question="From each person's record up to the index date: which phecodes will be recorded for the first time in "
    "the next year?",
    studies=prepare_onset,
    to_score=_at_risk,
    is_forecast=True,
)
