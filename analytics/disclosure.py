"""What a page, a saved figure, a printed summary, MLflow, a result or a kit may show of people.

Hiding a small count is not enough, because the figures beside it give it back: an odds ratio, a share, a p-value, or
a total less its other parts. So counts are known only by their band, and all small counts share one band. A figure
that rests on a small count is left out, or replaced by a bound that is computed from the bands alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

RULES_VERSION = 3
"""Stored pages carry it. Raise it when a page drawn under the earlier rules must not be shown again."""

HIDDEN = "hidden"
_FEWEST_PER_MAP_CELL = 15
_CURVE_POINTS = 40
_PERCENT_STEPS = (1, 2, 5, 10, 20, 50)
_LOG_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0)


class Band(NamedTuple):
    low: int
    high: int


class Contrast(NamedTuple):
    """What may be shown of one group's holders against the rest's."""

    share: str
    rest_share: str
    log_odds_ratio: float
    standard_error: float
    is_bound: bool
    """The ratio is then the least unadjusted one that the bands allow, and has no standard error."""
    z: float
    """Wald's statistic, from the figures above, or Pearson's from the table of that least ratio."""


class Majority(NamedTuple):
    level: int
    share: str
    at_least: float
    """The share as a number, or the least that it can be."""


@dataclass(frozen=True)
class Disclosure:
    minimum: int
    """The minimum cell size."""

    def hides(self, *counts: float) -> bool:
        """Whether any of these is small. Zero describes nobody, so it is not."""
        return any(0 < count < self.minimum for count in counts)

    def describes(self, count: Any) -> Any:
        """Whether a group of this size may be named and described. Takes arrays too."""
        return count >= self.minimum

    def given_at_least(self, least: int) -> Self:
        """A stricter rule, for counts known to be `least` or more: `<11` beside "at least 10" means exactly 10."""
        return type(self)(least + self.minimum - 1) if least < self.minimum else self

    # Counts

    @property
    def unit(self) -> int:
        return max(1, 5 * math.ceil((self.minimum - 1) / 5))

    def rounded_up(self, count: float) -> int:
        """Upwards, so that a count which may be shown never comes out under the minimum."""
        return self.unit * math.ceil(count / self.unit)

    def band(self, count: float) -> Band:
        if self.hides(count):
            return Band(1, self.minimum - 1)
        high = self.rounded_up(count)
        return Band(min(high, max(self.minimum, high - self.unit + 1)), high)

    def middle(self, count: float) -> float:
        """Of its band. It stands for the count in whatever is drawn to scale."""
        return sum(self.band(count)) / 2

    def people(self, count: float, style: str = "d") -> str:
        """Rounded up, as a file holds it."""
        return f"<{self.minimum}" if self.hides(count) else format(self.rounded_up(count), style)

    def count(self, count: float) -> str:
        """Rounded up, as a page shows it."""
        return self.people(count, ",")

    def span(self, count: float) -> str:
        """The whole band, for where no note can say that counts are rounded."""
        low, high = self.band(count)
        return self.count(count) if self.hides(count) or low == high else f"{low:,} to {high:,}"

    def total(self, parts: Sequence[int]) -> int | None:
        """From the parts' bands, since the true total less the large parts is a small one. None if all are small."""
        if any(parts) and not self.describes(max(parts)):
            return None
        return self.rounded_up(sum(map(self.middle, parts)))

    def about(self, parts: Sequence[int]) -> str:
        total = self.total(parts)
        return f"<{sum(self.band(part).high for part in parts) + 1}" if total is None else f"{total:,}"

    def sizes(self, counts: Sequence[int]) -> list[str]:
        """Parts of a total that is shown elsewhere. If one is small, a large one is hidden too, against subtraction."""
        shown = [self.people(count) for count in counts]
        large = [number for number, count in enumerate(counts) if self.describes(count)]
        if large and self.hides(*counts):
            shown[large[-1]] = HIDDEN
        return shown

    def attrition(self, remaining: Sequence[int]) -> list[str]:
        """People left after each step: exact, except where two totals would differ by a few."""
        shown, later = [], 0
        for count in reversed(remaining):
            if self.hides(count - later):
                shown.append(HIDDEN if later else self.count(count))
            else:
                shown.append(f"{count:,}")
                later = count
        return shown[::-1]

    # Shares and ratios

    def fraction(self, count: float, total: float) -> float:
        """Rounded to a step of several people. Where either side is small, the bound that `share` states."""
        if self.hides(count, total - count):
            few = min(100, math.ceil(100 * self.minimum / self.band(total).low)) / 100
            return few if self.hides(count) else 1 - few
        step = self._percent_step(total)
        return step * math.floor(100 * count / total / step + 0.5) / 100

    def share(self, count: float, total: float) -> str:
        if not self.describes(total):
            return ""
        fraction = self.fraction(count, total)
        if self.hides(count, total - count):
            return f"{'<' if self.hides(count) else '>'}{fraction:.0%}"
        if fraction in (0, 1) and 0 < count < total:
            return f">{100 - self._percent_step(total)}%" if fraction else f"<{self._percent_step(total)}%"
        return f"{fraction:.0%}"

    def overlap(self, both: int, only_one: int) -> float:
        """The Jaccard index, from rounded counts. It is never 1, or else 0.99 would reveal that a few differ."""
        if not self.describes(both):
            return math.nan
        shared, apart = self.rounded_up(both), self.rounded_up(max(only_one, self.minimum - 1))
        return min(round(shared / (shared + apart), 2), 0.99)

    def log_ratio(self, value: float, standard_error: float, smallest_cell: float) -> tuple[float, float]:
        """One person moves a log ratio by about one over its smallest cell. The step is at least twice that."""
        if not np.isfinite([value, standard_error]).all():
            return math.nan, math.nan
        step = next(step for step in _LOG_STEPS if step * self.rounded_up(max(smallest_cell, self.minimum)) >= 2)
        return round(step * round(value / step), 2), round(step / 2 * math.ceil(2 * standard_error / step), 3)

    def may_test(self, having: Any, sizes: Any) -> bool:
        """Whether a test of the table of groups by holders and non-holders may be shown: no cell may be small."""
        return not self.hides(*having, *(sizes - having))

    def contrast(self, having: np.ndarray, sizes: np.ndarray, own: int, estimate: float, error: float) -> Contrast:
        """Group `own` against the rest, for a page that also shows each group's share. `estimate` is the log ratio."""
        share, rest = self.share(having[own], sizes[own]), np.arange(len(sizes)) != own
        if self.may_test(having, sizes):
            rest_having, rest_size = having[rest].sum(), sizes[rest].sum()
            smallest = min(having[own], sizes[own] - having[own], rest_having, rest_size - rest_having)
            estimate, error = self.log_ratio(estimate, error, smallest)
            return Contrast(share, self.share(rest_having, rest_size), estimate, error, False, estimate / error)
        holders, others = np.array(list(map(self._sides, having, sizes))).transpose(1, 0, 2)
        most_holders, fewest_others = holders[rest, 1].sum(), others[rest, 0].sum()
        highest = math.floor(100 * most_holders / max(most_holders + fewest_others, 1)) + 1
        rest_share = "0%" if not most_holders else f"<{highest}%" if highest < 100 else ""
        table = np.array([[holders[own, 0], max(others[own, 1], 1)], [max(most_holders, 1), fewest_others]], float)
        agreeing, against = table[0, 0] * table[1, 1], table[0, 1] * table[1, 0]
        if agreeing <= against:
            return Contrast(share, rest_share, math.nan, math.nan, True, math.nan)
        z = (agreeing - against) * math.sqrt(table.sum() / table.sum(axis=0).prod() / table.sum(axis=1).prod())
        return Contrast(share, rest_share, math.log(agreeing / against), math.nan, True, z)

    def may_compare(self, having: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Which groups may have a ratio against the rest, in a file that shows no group's share.

        The ratios of some groups give the sum over the others, so the others must include one that is large.
        """
        allowed = self.describes(np.minimum(having, sizes - having))
        if allowed.any() and not self.may_test(having, sizes):
            # Always the last group, so that the choice reveals nothing about its cells.
            allowed[np.flatnonzero(allowed)[-1]] = False
        rest_having, rest_sizes = having.sum() - having, sizes.sum() - sizes
        return allowed & self.describes(np.minimum(rest_having, rest_sizes - rest_having))

    def _sides(self, count: int, total: int) -> tuple[Band, Band]:
        """Bands of holders and non-holders. The larger is derived, since many independent bands reveal the total."""
        smaller, whole = self.band(min(count, total - count)), self.band(total)
        larger = Band(max(whole.low - smaller.high, smaller.low), whole.high - smaller.low)
        return (smaller, larger) if 2 * count <= total else (larger, smaller)

    def _percent_step(self, total: float) -> int:
        return next((step for step in _PERCENT_STEPS if step * self.rounded_up(total) >= 50 * self.unit), 100)

    # Maps and curves

    @property
    def per_map_cell(self) -> int:
        """With this many, a majority is never small, and a small rest can be any small number."""
        return max(2 * self.minimum - 1, _FEWEST_PER_MAP_CELL)

    def majority(self, counts: np.ndarray) -> Majority | None:
        """All that a map's cell shows of one colouring: the level that has over half, and nothing of the others.

        A small rest looks like none, so a colouring cannot be taken from another, or from a total, to count it.
        """
        level, total = int(counts.argmax()), int(counts.sum())
        if 2 * counts[level] <= total:
            return None
        if self.describes(total - counts[level]):
            return Majority(level, self.share(counts[level], total), self.fraction(counts[level], total))
        share = f"all but fewer than {self.minimum}" if self.minimum > 1 else "all"
        return Majority(level, share, 1 - (self.minimum - 1) / self.band(total).low)

    def curves(self, steps: pd.DataFrame, horizon: float) -> dict[int, pd.DataFrame]:
        """The `curve` of each subtype that has enough people at risk.

        It is empty unless some curve shows deaths. Survival is analysed only from ten deaths, so flat curves would
        narrow a hidden count.
        """
        groups = steps.groupby("subtype") if len(steps) else ()
        found = {number: self.curve(own, horizon) for number, own in groups if self.describes(own["n_at_risk"].iloc[0])}
        return found if any((curve["lower"] < 1).any() for curve in found.values()) else {}

    def curve(self, steps: pd.DataFrame, horizon: float) -> pd.DataFrame:
        """One Kaplan-Meier curve at those times of a fixed grid that have enough deaths between them, or none.

        Its shares are too coarse to count people by. It ends when too few are at risk, and is empty if it has a few
        deaths in all.
        """
        grid = np.linspace(0, horizon, _CURVE_POINTS + 1)
        grid = grid[self.describes(at_risk(steps, grid))]
        deaths = np.array([steps["n_deaths"][steps["years"] <= time].sum() for time in grid])
        kept = [] if len(grid) < 2 or self.hides(deaths[-1]) else self.spaced(deaths)
        at = steps.iloc[np.searchsorted(steps["years"], grid[kept], side="right") - 1]
        step = self._percent_step(steps["n_at_risk"].iloc[0]) / 100
        columns = {
            "years": grid[kept],
            "survival": step * (at["survival"] / step).round(),
            "lower": step * np.floor(at["lower"] / step + 1e-9),
            "upper": step * np.ceil(at["upper"] / step - 1e-9),
        }
        return pd.DataFrame(columns).round(2)

    def spaced(self, totals: np.ndarray) -> list[int]:
        """Positions in a running total, from its first to its last, with enough people between any two."""
        kept = [0]
        for point in range(1, len(totals) - 1):
            if self.describes(min(totals[point] - totals[kept[-1]], totals[-1] - totals[point])):
                kept.append(point)
        return [*kept, len(totals) - 1]

    def floor(self, n_at_risk: np.ndarray) -> np.ndarray:
        """A lower bound of a curve that has a small number of deaths, from the bands of the numbers at risk."""
        return np.array([1 - (self.minimum - 1) / self.band(count).low for count in n_at_risk])

    def survival_tests(
        self, tests: pd.DataFrame, profiles: pd.DataFrame, curves: dict[int, pd.DataFrame]
    ) -> pd.DataFrame:
        """Those rows of `tests` in which every subtype has a curve, and neither a few deaths nor a few survivors."""
        drawn = [number for number, curve in curves.items() if len(curve)]
        followed = profiles[profiles["n_at_risk"] > 0]
        allowed = [
            row.subtype
            for row in followed.itertuples()
            if row.subtype in drawn and not self.hides(row.n_deaths, row.n_at_risk - row.n_deaths)
        ]
        if tests.empty or len(allowed) == len(followed):
            return tests
        return tests[tests["subtype"].isin(allowed) & tests["versus"].isin(allowed)]


def significant(value: float, digits: int) -> float:
    """An exact share is a fraction, which gives back the counts above and below its line."""
    return float(f"{value:.{digits}g}")


def at_risk(steps: pd.DataFrame, times: np.ndarray) -> np.ndarray:
    return np.append(steps["n_at_risk"], 0)[np.searchsorted(steps["years"], times)]
