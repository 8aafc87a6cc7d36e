"""Cohorts drawn from known hazards, as a warehouse's tables."""

from contextlib import contextmanager
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from phevec.analytics.evaluation.comparison.compare import Contender, compare
from phevec.analytics.evaluation.settings import Question, StudySettings
from phevec.analytics.evaluation.tasks.cohort_study import prepare_study
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.warehouse.database import connect
from phevec.warehouse.table import StoredRows
from phevec.warehouse.tables import TABLES
from tests.analytics.evaluation.studies import COUNTS, DEMOGRAPHICS, MODEL

START, END = np.datetime64("2010-01-01"), np.datetime64("2019-12-31")
BOOSTING = Contender("boosting", "boosting/1", "boosting")
CODES = 12


def settings(**question):
    asked = Question(**{"name": "own", "target": 1, "outcomes": ("cohort:2",), "days": (365, 1095)} | question)
    return StudySettings(question=asked, resamples=100, few_labels=(), min_train_cases=30, min_test_cases=10)


@contextmanager
def data_of(**tables):
    """Each table is a frame. Other columns are null, and other tables empty."""
    with connect(lambda table: StoredRows([], table.names)) as db:
        whole = {
            name: pa.Table.from_pandas(rows.assign(**dict.fromkeys(set(TABLES[name].names) - set(rows))))
            for name, rows in tables.items()
        }
        yield StudyData(db).with_tables(
            **{name: db.keep(db.typed(TABLES[name], db.keep(rows))) for name, rows in whole.items()}
        )


def drawn(codes, entry, outcome, death, leaving, seed=0):
    """Tables for people with these `codes` at entry, `entry` days after the start, and daily hazards that stay."""
    random, person = np.random.default_rng(seed), np.arange(len(codes))
    entered = START + entry.astype(int)
    ill, dies, leaves = (
        entered + np.ceil(np.minimum(random.exponential(size=len(codes)) / rate, 1e5)).astype(int)
        for rate in (outcome, death, leaving)
    )
    until = np.minimum(np.minimum(dies, leaves), END)
    holder, code = np.nonzero(np.column_stack([codes, np.ones(len(codes))]))
    traits = dict.fromkeys(("race", "ethnicity", "deprivation", "site"), "unknown") | {
        "sex": random.choice(["female", "male"], len(codes))
    }
    entries = [(1, person, entered), (2, person[ill <= until], ill[ill <= until])]
    return {
        "person": pd.DataFrame(
            {
                "person_id": person,
                "birth_date": entered - random.integers(30 * 365, 80 * 365, len(codes)),
                "death_date": np.where(dies == until, dies, np.datetime64("NaT")),
                "split": random.choice(["train", "validation", "test"], len(codes), p=[0.5, 0.15, 0.35]),
                **traits,
            }
        ),
        "observation_period": pd.DataFrame({"person_id": person, "start_date": date(2009, 1, 1), "end_date": until}),
        "code_event": pd.DataFrame(
            {"person_id": holder, "event_date": entered[holder], "vocabulary_id": "V", "code": code.astype(str)}
        ),
        "cohort": pd.concat(
            pd.DataFrame(
                {"cohort_definition_id": number, "subject_id": who, "cohort_start_date": day, "cohort_end_date": day}
            )
            for number, who, day in entries
        ),
    }


def studied(tables, codes, own, contenders=(MODEL, BOOSTING, COUNTS, DEMOGRAPHICS)):
    """The comparison of a study in which every method's vector is `codes`."""
    with data_of(**tables) as data:
        study = prepare_study(data, None, own)[0].study
    dense = codes[study.rows["person_id"]].astype(np.float32)
    return compare([study], contenders, lambda one: [dense if one == MODEL else sparse.csr_array(dense)], own, 11)[0]
