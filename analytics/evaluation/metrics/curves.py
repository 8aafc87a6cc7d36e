"""What a target's ROC, precision and calibration curves need, in a size that does not grow with the people."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

SENSITIVITIES = np.linspace(0, 1, 61)


class OperatingPoints(NamedTuple):
    """At each of `SENSITIVITIES`. The first flags nobody, and the last everyone."""

    false_positive_rate: np.ndarray
    risk: np.ndarray
    """The summed risk of the flagged rows, over the number of all rows."""


def operating_points(logits: np.ndarray, is_case: np.ndarray, weight: np.ndarray | None = None) -> OperatingPoints:
    """Rows with one score are flagged together, so a point among them is interpolated.

    `weight` is how many rows each stands for, under censoring.
    """
    weight = np.ones(len(logits)) if weight is None else weight
    scores, level = np.unique(-logits, return_inverse=True)
    rows, cases = np.bincount(level, weight), np.bincount(level, weight * is_case)
    found, false, risk = (np.append(0, np.cumsum(part)) for part in (cases, rows - cases, rows * expit(-scores)))
    wanted = (SENSITIVITIES[1:-1] * found[-1]).round(6)
    last = np.searchsorted(found, wanted)
    place = np.concatenate([[0], last - (found[last] - wanted) / cases[last - 1], [len(scores)]])
    shares = (false / false[-1], risk / rows.sum())
    return OperatingPoints(*(np.interp(place, np.arange(len(found)), share) for share in shares))
