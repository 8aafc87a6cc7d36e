"""Weights that let the people who were followed stand for those who left.

Who leaves early often depends on the date of entry, the care site or the codes. With one Kaplan-Meier curve for all,
a score that only knew who leaves would seem to know who falls ill. So the chance of staying is a function of all those.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import log_expit

from phevec.analytics.evaluation.probes.covariates import Covariates
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, NEITHER, Columns
from phevec.analytics.evaluation.probes.trees import TreeTuner
from phevec.analytics.evaluation.tasks.outcome import CENSORED, TimeToEvent, numbered
from phevec.analytics.evaluation.tasks.population import Population
from phevec.analytics.evaluation.tasks.study import person_numbers

MIN_CHANCE = 0.05
"""Of being followed to a horizon. Below it, hardly anyone like that person can stand for them."""
COLUMNS = ("days_observed", "days_since_event", "n_events")
"""Of a population's rows, besides the covariates."""

_MAX_WEIGHT = 2 / MIN_CHANCE
_POWERS = (0.5, 2.0)
_COMMON_CODES = 200
_MOST_FITTED = 40_000
_FEWEST = 50
"""Who leave between two horizons, and who stay. With fewer, everyone has the same chance."""


def predictors(population: Population) -> Columns:
    data, rows, entries = population.data, population.rows, numbered(population.rows)
    held = data.sql(
        """WITH held AS MATERIALIZED (SELECT DISTINCT person_id, index_date, vocabulary_id, code FROM {events})
        SELECT row, place FROM held JOIN {rows} USING (person_id, index_date) JOIN (
          SELECT vocabulary_id, code, row_number() OVER (ORDER BY count(*) DESC, vocabulary_id, code) - 1 AS place
          FROM held GROUP BY vocabulary_id, code QUALIFY place < {count}
        ) USING (vocabulary_id, code)""",
        events=population.events,
        rows=entries,
        count=_COMMON_CODES,
    )
    row, place = (column.to_numpy() for column in held.to_arrow_table().columns)
    codes = sparse.csr_array((np.ones(len(row), np.float32), (row, place)), shape=(len(rows), _COMMON_CODES))
    site = pd.Categorical(rows["site"].astype(str)).codes
    sites = sparse.csr_array((np.ones(len(rows), np.float32), (np.arange(len(rows)), site)))
    day = entries["index_date"].cast("int32").to_numpy()
    plain = np.column_stack([Covariates.fit(rows, 1).matrix(rows), rows[list(COLUMNS)], day - day.min()])
    return Columns(plain.astype(np.float32), sparse.hstack([codes, sites], format="csr"))


def leaving_labels(times: TimeToEvent, dies: np.ndarray, horizons: Sequence[int]) -> np.ndarray:
    """Rows by horizons: who leaves observation alive since the one before, of those whom the data could follow."""
    labels = np.full((len(dies), len(horizons)), NEITHER, np.int8)
    for column, (start, end) in zip(labels.T, pairwise([0, *horizons]), strict=True):
        is_open = (times.leaves >= start) & (times.recorded >= end)
        column[is_open & (times.leaves >= end)] = CONTROL
        column[is_open & (times.leaves < end) & ~dies] = CASE
    return labels


def needs_predictors(labels: np.ndarray) -> np.ndarray:
    return np.minimum((labels == CASE).sum(axis=0), (labels == CONTROL).sum(axis=0)) >= _FEWEST


def leaving_hazards(rows: pd.DataFrame, columns: Columns | None, labels: np.ndarray, seed: int) -> np.ndarray:
    """Rows by horizons: the cumulative hazard of leaving since the one before. Without `columns`, all are alike."""
    n_left, n_stayed = (labels == CASE).sum(axis=0), (labels == CONTROL).sum(axis=0)
    hazards = np.tile(np.log1p((n_left + 1e-6) / np.maximum(n_stayed, 0.5)), (len(rows), 1))
    if columns is not None and (modelled := needs_predictors(labels)).any():
        person = person_numbers(rows)
        draw = np.random.default_rng(seed).random(person[-1] + 1)[person] * max(len(rows) / _MOST_FITTED, 1)
        tuner = TreeTuner(columns, np.flatnonzero(draw < 0.75), np.flatnonzero((draw >= 0.75) & (draw < 1)))
        hazards[:, modelled] = -log_expit(-tuner.fit(labels[:, modelled]).logits(columns))
    return hazards


def censoring_weights(times: TimeToEvent, hazards: np.ndarray, horizons: Sequence[int]) -> np.ndarray:
    """One over each row's chance of still being followed at its outcome, its death or the last of `horizons`.

    It is 0 for a row that is censored before. `hazards` only rank the rows, and their own days set the level: where
    all are equal, this is the inverse of Kaplan-Meier's curve of censoring.
    """
    is_censored, last = times.status == CENSORED, horizons[-1]
    total = np.zeros(len(is_censored))
    for (start, end), hazard in zip(pairwise([0, *horizons]), hazards.T, strict=False):
        # On its own day an event comes before censoring.
        through = np.clip(times.days + is_censored, start, end) - start
        n_at_risk, summed = (
            np.bincount(through, each, end - start + 1)[:0:-1].cumsum()[::-1] for each in (None, hazard)
        )
        leaving = times.days[is_censored & (times.days >= start) & (times.days < end)] - start
        share = np.bincount(leaving, minlength=end - start) / np.maximum(n_at_risk, 1)
        steps = -np.log1p(-np.minimum(share, 1 - 1e-9)) * n_at_risk / np.maximum(summed, 1e-300)
        total += hazard * np.append(0, steps.cumsum())[np.clip(times.days, start, end) - start]
    is_known = ~(is_censored & (times.days < last))

    def weights(power: float) -> np.ndarray:
        return np.exp(np.minimum(power * total, np.log(_MAX_WEIGHT))) * is_known

    def surplus(power: float) -> float:
        return weights(power).sum() - len(total)

    # Kaplan-Meier's weights add up to everyone. A model's fall short, so their logarithms are scaled until they do.
    return weights(brentq(surplus, *_POWERS) if surplus(_POWERS[0]) < 0 < surplus(_POWERS[1]) else 1)
