"""Net benefit (Vickers and Elkin): the cases found for each person, less false alarms at the threshold's odds."""

import numpy as np

from phevec.analytics.evaluation.metrics.bootstrap import totals

_STEPS = (1e-5, 2e-5, 5e-5, 1e-4, 2e-4, 5e-4, 0.001, 0.002, 0.005, 0.01, 0.02, 0.04)
_POINTS = 20


def thresholds(incidence: float) -> np.ndarray:
    """Round ones, up to about three times the incidence."""
    step = next((step for step in _STEPS if step * _POINTS >= 3 * incidence), _STEPS[-1])
    return np.round(step * np.arange(1, _POINTS + 1), 5)


def net_benefit(
    risk: np.ndarray, is_case: np.ndarray, weight: np.ndarray, person: np.ndarray, weights: np.ndarray, at: np.ndarray
) -> np.ndarray:
    """Thresholds by draws, of acting on everyone whose risk reaches the threshold."""
    passed = np.searchsorted(at, risk, side="right")
    cases, controls = (
        np.cumsum(totals(passed, len(at) + 1, weight * side, person, weights)[::-1], axis=0, dtype=np.float64)[::-1]
        for side in (is_case, ~is_case)
    )
    return (cases[1:] - (at / (1 - at))[:, None] * controls[1:]) / (cases[0] + controls[0])
