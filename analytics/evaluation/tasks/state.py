"""`state`: among people who get a phecode, is a year before its onset, or from it on? This is not a forecast."""

from datetime import date

import numpy as np
import pandas as pd

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.phecodes import Diagnoses, Phecode, phecodes_of, read_phecodes, unconfirmed
from phevec.analytics.evaluation.tasks.population import (
    FEWER_PEOPLE,
    WITHOUT_HISTORY,
    Population,
    age_on,
    everyone_on,
    select,
    with_history,
)
from phevec.analytics.evaluation.tasks.study import (
    CaseDefinition,
    Study,
    label,
    person_numbers,
    require_targets,
    sampled,
)
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.evaluation.tasks.task import PreparedStudy, Task
from phevec.warehouse.database import Relation, collect


def prepare_state(data: StudyData, index_date: date, settings: EvaluateSettings) -> list[PreparedStudy]:
    phecodes = read_phecodes(data, settings)
    population = select(
        data, with_history(data, everyone_on(data, index_date)), WITHOUT_HISTORY, settings, by_year=True
    )
    # The sample of people is sized by their mean number of years, so it may run somewhat over.
    years = collect(_years(population), limit=2 * settings.max_people, what="person-years", remedy=FEWER_PEOPLE)
    rows = years.to_pandas().merge(population.rows.drop(columns=["age", "n_codes"]))
    rows = rows.sort_values(["person_id", "year"], ignore_index=True)
    diagnoses = Diagnoses.collect(population.rows, phecodes_of(data, population.events))
    person = person_numbers(rows)
    labels = label(rows, (state_of(phecode, rows, person, diagnoses, settings) for phecode in phecodes), settings)
    labels = require_targets(sampled(labels, settings), "state", settings)
    return [PreparedStudy(Study("state", index_date, rows, labels, population.attrition), population.histories)]


def state_of(
    phecode: Phecode, rows: pd.DataFrame, person: np.ndarray, diagnoses: Diagnoses, settings: EvaluateSettings
) -> CaseDefinition:
    record = diagnoses.of(phecode.target.id)
    gets_it = record.n_dates > 0
    removals = diagnoses.other_sex(phecode) | {"never has it": ~gets_it}
    removals |= unconfirmed(gets_it, record, settings)
    since_onset = rows["last_day"].to_numpy() >= record.first_day[person]
    return CaseDefinition(
        phecode.target, since_onset, {reason: removed[person] for reason, removed in removals.items()}
    )


def _years(population: Population) -> Relation:
    """Each year with an event: its last day, the age then, and the distinct codes up to it."""
    years = population.data.sql(
        """SELECT person_id, birth_date, year, max(last_date) AS last_date,
          sum(count_if(is_new)) OVER (PARTITION BY person_id ORDER BY year)::BIGINT AS n_codes
        FROM (
          SELECT person_id, year(event_date) AS year, max(event_date) AS last_date,
            year = min(year) OVER (PARTITION BY person_id, vocabulary_id, code) AS is_new
          FROM {events} GROUP BY person_id, vocabulary_id, code, year
        ) JOIN {people} USING (person_id)
        GROUP BY person_id, birth_date, year""",
        events=population.events,
        people=population.people,
    )
    return years.select(
        f"person_id, year, last_date - DATE '1970-01-01' AS last_day, {age_on('last_date')} AS age, n_codes"
    )


STATE = Task(
    name="state",
    title="Disease state",
    heading="Years before onset, and years after",
    question="Among people who get a phecode: is a year before its first record, or from then on? The later years can "
    "hold the defining codes, so this is not a forecast.",
    studies=prepare_state,
)
