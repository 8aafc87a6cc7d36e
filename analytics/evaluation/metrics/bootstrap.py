"""One set of bootstrap samples, shared by every target and method so that differences and means are paired.

A figure is held as its draws: the value on the test people, then its value in each sample.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, logit, stdtr, stdtrit

from phevec.analytics.evaluation.sums import sparse_product

CONFIDENCE = 0.95


class Interval(NamedTuple):
    value: float
    lower: float
    upper: float


def resample(n_people: int, n_samples: int, seed: int) -> np.ndarray:
    """People by samples: how often each is drawn. The first column is everyone once."""
    random = np.random.default_rng(seed)
    weights = np.ones((n_people, 1 + n_samples), np.float32)
    for sample in range(1, 1 + n_samples):
        weights[:, sample] = np.bincount(random.integers(n_people, size=n_people), minlength=n_people)
    return weights


def totals(group: np.ndarray, n_groups: int, values: np.ndarray, person: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Groups by draws: the sum of the rows' `values`. `person` gives each row's line of `weights`."""
    rows = sparse.csr_array((values.astype(weights.dtype), (group, person)), shape=(n_groups, len(weights)))
    return sparse_product(rows, weights)


def standard_error(draws: np.ndarray) -> float:
    """A sample that happens to hold no case has no value, and is left out."""
    samples = draws[1:][np.isfinite(draws[1:])]
    return float(samples.std(ddof=1)) if len(samples) > 1 else np.nan


def interval(draws: np.ndarray, n_rarer: int | None = None) -> Interval:
    """Student's interval on the bootstrap's standard error. `n_rarer` is the size of the smaller class."""
    value, margin = float(draws[0]), _margin(draws, n_rarer)
    return Interval(value, value - margin, value + margin)


def share_interval(draws: np.ndarray, n_rarer: int | None = None) -> Interval:
    """For a figure between 0 and 1. The logit scale keeps the limits inside, and skews them as the figure is."""
    # Sums in single precision can put a perfect AUROC just above 1.
    value, margin = float(np.clip(draws[0], 0, 1)), _margin(draws, n_rarer)
    if not 1e-6 < value < 1 - 1e-6:
        return Interval(value, max(value - margin, 0), min(value + margin, 1))
    margin /= value * (1 - value)
    lower, upper = expit(logit(value) + np.array([-margin, margin]))
    return Interval(value, min(float(lower), value), max(float(upper), value))


def p_value(difference: np.ndarray, n_rarer: int | None = None) -> float:
    """Two-sided, and below 0.05 exactly when `interval` leaves out zero."""
    error = standard_error(difference)
    if not error > 0:
        return 1.0
    return float(2 * stdtr(_freedom(difference, n_rarer), -abs(difference[0]) / error))


def mean_of(draws: np.ndarray) -> np.ndarray:
    """The draws of the mean over targets, from targets by draws."""
    known = np.isfinite(draws)
    with np.errstate(invalid="ignore"):
        return np.where(known, draws, 0).sum(axis=0, dtype=np.float64) / known.sum(axis=0)


def median_of(draws: np.ndarray) -> np.ndarray:
    return np.ma.median(np.ma.masked_invalid(draws), axis=0).filled(np.nan)


def _margin(draws: np.ndarray, n_rarer: int | None) -> float:
    return float(stdtrit(_freedom(draws, n_rarer), (1 + CONFIDENCE) / 2)) * standard_error(draws)


def _freedom(draws: np.ndarray, n_rarer: int | None) -> int:
    """A standard error is itself uncertain, when it rests on few cases or on few samples."""
    return min(len(draws) - 1, n_rarer or len(draws)) - 1
