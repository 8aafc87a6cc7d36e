"""Counts, points and curves coarsened until none describes fewer people than the minimum cell size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phevec.analytics.pages.page import SmallCells

_MOST_DOTS = 300
_FEWEST_PER_DOT = 3
_CURVE_POINTS = 40
_PERCENT_STEPS = (1, 2, 5, 10, 20, 50)


@dataclass(frozen=True)
class Disclosure(SmallCells):
    """Hiding a small count is not enough where it is the difference of two others, so those are rounded."""

    @property
    def unit(self) -> int:
        return max(1, 5 * math.ceil((self.minimum - 1) / 5))

    def rounded(self, count: float) -> int:
        return self.unit * math.floor(count / self.unit + 0.5)

    def about(self, count: float) -> str:
        return self.count(count) if self.hides(count) else f"{self.rounded(count):,}"

    def parts(self, counts: Sequence[int]) -> list[str]:
        """The parts of a whole: exact, unless one is small."""
        return [self.about(count) if self.hides(*counts) else self.count(count) for count in counts]

    def percent_step(self, total: float) -> int:
        """Shares are rounded to a step that spans several people."""
        return next((step for step in _PERCENT_STEPS if step * total >= 50 * self.unit), 100)

    def fraction(self, count: float, total: float) -> float:
        step = self.percent_step(total)
        return step * math.floor(100 * count / total / step + 0.5) / 100

    def share(self, count: float, total: float) -> str:
        if total < self.minimum:
            return ""
        if self.hides(count):
            return f"<{math.ceil(100 * self.minimum / total)}%"
        if self.hides(total - count):
            return f">{math.floor(100 * (1 - self.minimum / total))}%"
        fraction = self.fraction(count, total)
        if fraction in (0, 1) and 0 < count < total:
            return f">{100 - self.percent_step(total)}%" if fraction else f"<{self.percent_step(total)}%"
        return f"{fraction:.0%}"

    def dots(self, points: np.ndarray, subtype: np.ndarray) -> pd.DataFrame:
        """Neighbours of one subtype, merged: their mean x and y, and their number. A small subtype has no dot."""
        fewest = max(self.minimum, _FEWEST_PER_DOT)
        aim = max(fewest, len(points) // _MOST_DOTS)
        rows = [
            {"subtype": number, "x": group[:, 0].mean(), "y": group[:, 1].mean(), "n": len(group)}
            for number in np.unique(subtype)
            for group in _neighbours(points[subtype == number], aim)
            if len(group) >= fewest
        ]
        return pd.DataFrame(rows, columns=["subtype", "x", "y", "n"])

    def curve(self, steps: pd.DataFrame, horizon: float) -> pd.DataFrame:
        """One Kaplan-Meier curve at those times of a fixed grid that have enough deaths between them, or none.

        It ends when too few are at risk. It is empty if it has a few deaths in all.
        """
        grid = self.grid(steps, horizon)
        at = steps.iloc[np.searchsorted(steps["years"], grid, side="right") - 1].assign(years=grid)
        deaths = np.array([steps["n_deaths"][steps["years"] <= time].sum() for time in grid])
        if len(grid) < 2 or self.hides(deaths[-1]):
            return at.iloc[:0]
        kept = [0]
        for point in range(1, len(grid)):
            since, remaining = deaths[point] - deaths[kept[-1]], deaths[-1] - deaths[point]
            if since >= self.minimum and remaining >= self.minimum:
                kept.append(point)
        return at.iloc[[*kept, len(grid) - 1]][["years", "survival", "lower", "upper"]]

    def floor(self, steps: pd.DataFrame, horizon: float) -> tuple[float, float]:
        """For a curve with a few deaths: how long enough are at risk, and a level that it stays above until then."""
        end = self.grid(steps, horizon).max(initial=0)
        width = math.ceil(20 * self.minimum / steps["n_at_risk"].iloc[0]) / 20
        lowest = steps["survival"][steps["years"] <= end].min()
        return float(end), max(0.0, 1 - width * math.ceil((1 - lowest) / width))

    def grid(self, steps: pd.DataFrame, horizon: float) -> np.ndarray:
        grid = np.linspace(0, horizon, _CURVE_POINTS + 1)
        return grid[at_risk(steps, grid) >= self.minimum]


def at_risk(steps: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    return np.append(steps["n_at_risk"], 0)[np.searchsorted(steps["years"], times)]


def _neighbours(points: np.ndarray, size: int) -> list[np.ndarray]:
    """Cut along the longer side until no group can give two of `size`."""
    groups = len(points) // size
    if groups < 2:
        return [points]
    ordered = points[np.argsort(points[:, points.var(axis=0).argmax()], kind="stable")]
    cut = len(points) * (groups // 2) // groups
    return _neighbours(ordered[:cut], size) + _neighbours(ordered[cut:], size)
