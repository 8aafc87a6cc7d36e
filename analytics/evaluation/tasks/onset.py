"""`onset`: is a phecode first recorded in the year after the index date?"""

from datetime import date

import pandas as pd

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.index_date import year_after
from phevec.analytics.evaluation.tasks.phecodes import Diagnoses, Phecode, read_phecodes, unconfirmed
from phevec.analytics.evaluation.tasks.population import not_at_risk, select, with_follow_up
from phevec.analytics.evaluation.tasks.source import Prepared, Source, day_of
from phevec.analytics.evaluation.tasks.study import Definition, Study, label, require_targets, sampled
from phevec.warehouse.tables.build import PERSON_PHECODE


def prepare_onset(source: Source, index_date: date, settings: EvaluateSettings) -> list[Prepared]:
    phecodes = read_phecodes(source, settings)
    candidates = with_follow_up(source, index_date)
    population = select(
        source, candidates, not_at_risk(index_date), index_date, settings, columns=("followed", "observed_until")
    )
    rows = population.rows
    diagnoses = Diagnoses.collect(rows, population.only(source.read(PERSON_PHECODE)))
    labels = label(rows, (onset_of(phecode, rows, diagnoses, index_date, settings) for phecode in phecodes), settings)
    labels = require_targets(sampled(labels, settings), "onset", settings)
    return [Prepared(Study("onset", index_date, rows, labels, population.attrition), population.histories)]


def onset_of(
    phecode: Phecode, rows: pd.DataFrame, diagnoses: Diagnoses, index_date: date, settings: EvaluateSettings
) -> Definition:
    record, index_day = diagnoses.of(phecode.target.id), day_of(index_date)
    is_case = record.first_day <= day_of(year_after(index_date))
    removals = diagnoses.other_sex(phecode, settings)
    removals["had it by the index date"] = record.first_day <= index_day
    if settings.exclusions:
        # Removing only controls would leave related codes as a mark of cases, which any model then finds.
        removals["had a related phecode by the index date"] = diagnoses.any_by(phecode.exclusions, index_day)
    seen_to_get_it = is_case & (record.first_day <= rows["observed_until"].to_numpy())
    removals["left observation within the year without it"] = ~(rows["followed"].to_numpy() | seen_to_get_it)
    return Definition(phecode.target, is_case, removals | unconfirmed(is_case, record, settings))
