"""Whether predicted risks are the risks observed: slope, intercept, Brier score and curve."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

RISK_EDGES = np.array([0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1])
_SATURATED = 25


class Calibration(NamedTuple):
    """Draws. Slope and intercept are NaN where they do not exist, as when the scores separate the classes."""

    slope: np.ndarray
    """1 at best; lower means that risks are too extreme."""
    intercept: np.ndarray
    """0 at best, with the slope held at 1; lower means that risks are too high."""
    brier: np.ndarray


def calibration(
    logits: np.ndarray, is_case: np.ndarray, person: np.ndarray, weights: np.ndarray, weight: np.ndarray | float = 1
) -> Calibration:
    """In a bootstrap sample, slope and intercept are one Newton step from their values on everyone."""
    ones = np.ones_like(logits)
    slope, slope_influence = _slope(logits, is_case, weight)
    intercept, intercept_influence = _regress(ones[None], logits, is_case, weight)
    by_row = (slope_influence, intercept_influence, weight * (expit(logits) - is_case) ** 2, weight * ones)
    by_person = np.array([np.bincount(person, values, len(weights)) for values in by_row], np.float32)
    slope_shift, intercept_shift, squares, rows = (by_person @ weights).astype(np.float64)
    with np.errstate(invalid="ignore"):
        return Calibration(
            slope + slope_shift - slope_shift[0], intercept + intercept_shift - intercept_shift[0], squares / rows
        )


def risk_bins(logits: np.ndarray, is_case: np.ndarray) -> np.ndarray:
    """Rows, cases and summed risk in each interval of `RISK_EDGES`. Tables of several targets add up."""
    risk = expit(logits)
    bins = np.searchsorted(RISK_EDGES[1:-1], risk, side="right")
    return np.array([np.bincount(bins, values, len(RISK_EDGES) - 1) for values in (None, is_case, risk)])


def recalibration(logits: np.ndarray, is_case: np.ndarray) -> tuple[float, float]:
    """The intercept and slope that make these logits fit these people. Where no slope exists, it stays 1."""
    slope = float(np.nan_to_num(_slope(logits, is_case)[0], nan=1))
    return float(np.nan_to_num(_regress(np.ones((1, len(logits))), slope * logits, is_case)[0])), slope


def _slope(logits: np.ndarray, is_case: np.ndarray, weight: np.ndarray | float = 1) -> tuple[float, np.ndarray]:
    if logits[is_case].min() >= logits[~is_case].max() or logits[is_case].max() <= logits[~is_case].min():
        return np.nan, np.zeros_like(logits)
    # The search starts at the logits themselves, shrunk where rounding would hide the curvature of a risk near 1.
    start = _SATURATED / max(float(np.abs(logits).max()), _SATURATED)
    columns = np.stack([logits - logits.mean(), np.ones_like(logits)])
    beyond, influence = _regress(columns, start * logits, is_case, weight)
    return start + beyond, influence


def _regress(
    columns: np.ndarray, offset: np.ndarray, is_case: np.ndarray, weight: np.ndarray | float = 1
) -> tuple[float, np.ndarray]:
    """The first coefficient of a logistic regression, and each row's influence on it."""
    sign = np.where(is_case, 1.0, -1.0)
    coefficients, logits = np.zeros(len(columns)), offset
    for _ in range(100):
        risk = expit(logits)
        inverse = np.linalg.pinv((columns * (weight * risk * (1 - risk))) @ columns.T, hermitian=True)
        influence = inverse @ (columns * (weight * (is_case - risk)))
        step = influence.sum(axis=1)
        shift = step @ columns
        reach = np.abs(shift).max()
        if reach < 1e-5:
            return float(coefficients[0] + step[0]), influence[0]
        # A step that moves no logit by more than 1 always raises the likelihood, so only longer ones are checked.
        while reach > 1 and (weight * (log_expit(sign * (logits + shift)) - log_expit(sign * logits))).sum() < 0:
            step, shift, reach = step / 2, shift / 2, reach / 2
        coefficients, logits = coefficients + step, logits + shift
    return np.nan, np.zeros(len(offset))
