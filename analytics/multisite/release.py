"""Coarsen figures for release.

Hiding small cells is not enough, since cells nest: a phecode in its parent, test people in everyone, a subtype in its
refit. So no count is exact either, and no figure is fine enough to give one back.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phevec.analytics.subtypes.disclosure import Disclosure

HIDDEN = "hidden"
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0)


@dataclass(frozen=True)
class Release(Disclosure):
    def rounded_up(self, count: float) -> int:
        """Upwards, so that a count which may be shown never comes out under the minimum."""
        return self.unit * math.ceil(count / self.unit)

    def people(self, count: float) -> str:
        return f"<{self.minimum}" if self.hides(count) else str(self.rounded_up(count))

    def sizes(self, counts: Sequence[int]) -> list[str]:
        """The parts of a whole. Beside a small part a large one is hidden, or the whole would give it away."""
        shown = [self.people(count) for count in counts]
        large = [number for number, count in enumerate(counts) if count >= self.minimum]
        if large and self.hides(*counts):
            shown[large[-1]] = HIDDEN
        return shown

    def overlap(self, both: int, only_one: int) -> float:
        """Never 1, since a figure just short of it would count the few who differ."""
        if both < self.minimum:
            return math.nan
        shared, apart = self.rounded_up(both), self.rounded_up(max(only_one, self.minimum - 1))
        return min(round(shared / (shared + apart), 2), 0.99)

    def may_compare(self, having: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Which groups of a partition may have a figure that compares their share of holders with the rest's.

        The figures of some groups give the sum over the others, so the others must include one that is large.
        """
        smaller = np.minimum(having, sizes - having)
        allowed = smaller >= self.minimum
        if allowed.any() and self.hides(*having, *(sizes - having)):
            # The last, so that the choice tells nothing about its cells.
            allowed[np.flatnonzero(allowed)[-1]] = False
        rest_having, rest_sizes = having.sum() - having, sizes.sum() - sizes
        return allowed & (np.minimum(rest_having, rest_sizes - rest_having) >= self.minimum)

    def log_ratio(self, value: float, standard_error: float, smallest_cell: float) -> tuple[float, float]:
        """One person moves a log ratio by about one over its smallest cell. The step is at least twice that."""
        if not np.isfinite([value, standard_error]).all():
            return math.nan, math.nan
        step = next(step for step in _STEPS if step * self.rounded_up(smallest_cell) >= 2)
        return round(step * round(value / step), 2), round(step / 2 * math.ceil(2 * standard_error / step), 3)

    def survival(self, steps: pd.DataFrame, horizon: float) -> pd.DataFrame:
        """`curve`, with shares too coarse to count deaths by."""
        points = self.curve(steps, horizon)[["years", "survival", "lower", "upper"]]
        step = self.percent_step(self.rounded_up(steps["n_at_risk"].iloc[0])) / 100
        return points.assign(
            years=points["years"].round(2),
            survival=(step * (points["survival"] / step).round()).round(2),
            lower=(step * np.floor(points["lower"] / step)).round(2),
            upper=(step * np.ceil(points["upper"] / step - 1e-9)).round(2),
        )


def significant(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")
