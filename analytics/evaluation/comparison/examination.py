"""The test people of a study, and how well one target's scores do on them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from phevec.analytics.evaluation.metrics.bootstrap import resample
from phevec.analytics.evaluation.metrics.calibration import calibration, risk_bins
from phevec.analytics.evaluation.metrics.curves import OperatingPoints, operating_points
from phevec.analytics.evaluation.metrics.discrimination import Ranking
from phevec.analytics.evaluation.probes.design import CASE, NEITHER
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.study import person_numbers

FACTORS = ("sex", "age", "race", "site")
AGE_BANDS = {"0 to 17": 0, "18 to 44": 18, "45 to 64": 45, "65 and over": 65}


class Counts(NamedTuple):
    """In people. In `state` one person can be both."""

    n_cases: int
    n_controls: int


class Subgroup(NamedTuple):
    factor: str
    level: str


@dataclass(frozen=True)
class Measured:
    counts: Counts
    draws: dict[str, np.ndarray]
    """By the name of the metric."""
    subgroups: dict[Subgroup, tuple[Counts, np.ndarray]]
    """The draws of AUROC in each subgroup that has enough cases and controls."""
    risk_bins: np.ndarray
    operating_points: OperatingPoints


class Examination:
    def __init__(self, rows: pd.DataFrame, settings: EvaluateSettings, factors: Sequence[str] = FACTORS) -> None:
        """`rows` are the test rows alone. `factors` make the subgroups."""
        self.person = person_numbers(rows)
        self.samples = resample(int(self.person[-1]) + 1, settings.resamples, settings.seed)
        self._minimum = settings.min_test_cases
        bands = pd.cut(rows["age"], [*AGE_BANDS.values(), np.inf], right=False, labels=list(AGE_BANDS))
        levels = {factor: pd.Categorical(bands if factor == "age" else rows[factor]) for factor in factors}
        self._factors = {factor: values for factor, values in levels.items() if len(values.unique()) > 1}

    def measure(self, logits: np.ndarray, labels: np.ndarray, weight: np.ndarray | None = None) -> Measured:
        """`weight` is how many rows each stands for, under censoring."""
        rows = np.flatnonzero(labels != NEITHER)
        logits, is_case, person = logits[rows], labels[rows] == CASE, self.person[rows]
        weight = np.ones(len(rows)) if weight is None else weight[rows]
        ranking = Ranking(logits, is_case, person, self.samples, weight)
        calibrated = calibration(logits, is_case, person, self.samples, weight)
        draws = {
            "auroc": ranking.auroc(),
            "average_precision": ranking.average_precision(),
            "prevalence": ranking.prevalence(),
            "brier": calibrated.brier,
            "calibration_slope": calibrated.slope,
            "calibration_intercept": calibrated.intercept,
        }
        subgroups = {
            subgroup: (
                counts,
                Ranking(logits[inside], is_case[inside], person[inside], self.samples, weight[inside]).auroc(),
            )
            for subgroup, inside, counts in self._subgroups(rows, is_case)
        }
        curves = risk_bins(logits, is_case), operating_points(logits, is_case, weight)
        return Measured(_count(person, is_case), draws, subgroups, *curves)

    def auroc(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(labels != NEITHER)
        return Ranking(logits[rows], labels[rows] == CASE, self.person[rows], self.samples).auroc()

    def _subgroups(self, rows: np.ndarray, is_case: np.ndarray) -> Iterator[tuple[Subgroup, np.ndarray, Counts]]:
        person = self.person[rows]
        for factor, values in self._factors.items():
            codes = values.codes[rows]
            for code in np.flatnonzero(np.bincount(codes[is_case]) >= self._minimum):
                inside = np.flatnonzero(codes == code)
                counts = _count(person[inside], is_case[inside])
                if min(counts) >= self._minimum:
                    yield Subgroup(factor, str(values.categories[code])), inside, counts


def _count(person: np.ndarray, is_case: np.ndarray) -> Counts:
    return Counts(*(int(np.count_nonzero(np.diff(person[side], prepend=-1))) for side in (is_case, ~is_case)))
