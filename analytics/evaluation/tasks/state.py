"""`state`: among people who get a phecode, is a year before its onset, or from it on? This is not a forecast."""

from datetime import date

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.phecodes import Diagnoses, Phecode, phecodes_up_to, read_phecodes, unconfirmed
from phevec.analytics.evaluation.tasks.population import (
    FEWER_PEOPLE,
    age_on,
    events_up_to,
    select,
    with_history,
    without_history,
)
from phevec.analytics.evaluation.tasks.source import Prepared, Source
from phevec.analytics.evaluation.tasks.study import Definition, Study, label, person_numbers, require_targets, sampled
from phevec.driver import collect


def prepare_state(source: Source, index_date: date, settings: EvaluateSettings) -> list[Prepared]:
    phecodes = read_phecodes(source, settings)
    candidates = with_history(source, index_date)
    population = select(source, candidates, without_history(), index_date, settings, by_year=True)
    years = _years(events_up_to(source, index_date), population.people)
    # The sample of people is sized by their mean number of years, so it may run somewhat over.
    found = collect(years, limit=2 * settings.max_people, what="person-years", remedy=FEWER_PEOPLE).to_pandas()
    rows = found.merge(population.rows.drop(columns=["age", "n_codes"]))
    rows = rows.sort_values(["person_id", "year"], ignore_index=True)
    diagnoses = Diagnoses.collect(population.rows, population.only(phecodes_up_to(source, index_date)))
    person = person_numbers(rows)
    labels = label(rows, (state_of(phecode, rows, person, diagnoses, settings) for phecode in phecodes), settings)
    labels = require_targets(sampled(labels, settings), "state", settings)
    return [Prepared(Study("state", index_date, rows, labels, population.attrition), population.histories)]


def state_of(
    phecode: Phecode, rows: pd.DataFrame, person: np.ndarray, diagnoses: Diagnoses, settings: EvaluateSettings
) -> Definition:
    record = diagnoses.of(phecode.target.id)
    gets_it = record.n_dates > 0
    removals = diagnoses.other_sex(phecode, settings) | {"never has it": ~gets_it}
    removals |= unconfirmed(gets_it, record, settings)
    since_onset = rows["last_day"].to_numpy() >= record.first_day[person]
    return Definition(phecode.target, since_onset, {reason: removed[person] for reason, removed in removals.items()})


def _years(events: DataFrame, people: DataFrame) -> DataFrame:
    """Each year with an event: its last day, the age then, and the distinct codes up to it."""
    first_year = F.min("year").over(Window.partitionBy("person_id", "vocabulary_id", "code"))
    return (
        events.join(people.select("person_id", "birth_date"), "person_id")
        .groupBy("person_id", "birth_date", "vocabulary_id", "code", F.year("event_date").alias("year"))
        .agg(F.max("event_date").alias("last_date"))
        .withColumn("is_new", F.col("year") == first_year)
        .groupBy("person_id", "birth_date", "year")
        .agg(F.max("last_date").alias("last_date"), F.count_if("is_new").alias("n_new"))
        .select(
            "person_id",
            "year",
            F.unix_date("last_date").alias("last_day"),
            age_on(F.col("last_date")).alias("age"),
            F.sum("n_new").over(Window.partitionBy("person_id").orderBy("year")).alias("n_codes"),
        )
    )
