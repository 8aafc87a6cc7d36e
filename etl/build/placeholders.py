"""Dates that stand for "unknown", such as 2099-12-31. They are judged by the data, which may lie in any century."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import reduce
from typing import Self

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from phevec.etl.build import row_outcomes
from phevec.etl.build.people import is_in_calendar, on_day

STARTS, ENDS = "period starts", "period ends"
Days = Mapping[str, Mapping[date, int]]
"""Rows by table and day. `STARTS` and `ENDS` are those of the observation periods."""

_SHORTEST_GAP = 5
_LONGEST_GAP = 25
_THIN_YEAR = 0.001
_FEW_DAYS = 20
_MOST_PERIODS = 0.95
# Day zero of SAS and of Unix, which is the day before in America. Older ones are all before 1901.
_DAY_ZERO = (date(1960, 1, 1), date(1969, 12, 31), date(1970, 1, 1))
_LAST_OLD_ZERO = date(1901, 1, 1)


@dataclass(frozen=True)
class Placeholders:
    days: frozenset[date] = frozenset()
    after_year: int = date.max.year

    @classmethod
    def of(cls, days: Days) -> Self:
        dated = {table: counts for table, counts in days.items() if table not in (STARTS, ENDS) and counts}
        if not dated:
            return cls()
        rows: Counter[date] = sum(map(Counter, dated.values()), Counter())
        years = _by_year(rows)
        # Where each person's dates are shifted, as in MIMIC, the data is spread thin, and so are its gaps.
        middle = _quantile(years, 0.5)
        spread = _quantile(_summed((abs(year - middle), n) for year, n in years.items()), 0.5)
        gap = max(_SHORTEST_GAP, spread)
        by_table = [_by_year(counts) for counts in dated.values()]
        eras = _eras(by_table, gap)
        bulk = max(eras, key=lambda era: sum(years[year] for year in era))
        observed = _observed_until(days, bulk[-1])
        last = bulk[-1]
        for era in (era for era in eras if era[0] > bulk[-1]):
            share = max(sum(table[year] for year in era) / table.total() for table in by_table)
            is_doubtful = observed is not None or era[0] - last > _LONGEST_GAP or share < 0.1
            is_stray = share < 0.01 or (is_doubtful and sum(day.year in era for day in rows) < _FEW_DAYS)
            if not is_stray or era[0] <= (observed or 0) + 1:
                last = era[-1]
        early = frozenset(day for day in rows if day.year < bulk[0] - _SHORTEST_GAP and _is_day_zero(day, rows, years))
        return cls(early, max(last, observed or 0) + gap)

    def __contains__(self, day: date) -> bool:
        return day in self.days or day.year > self.after_year

    def include(self, day: Column) -> Column:
        return (day > on_day(date(min(self.after_year, date.max.year), 12, 31))) | day.isin([*map(on_day, self.days)])

    def set_aside(self, rows: DataFrame, day: str) -> DataFrame:
        """Give the rows that would be used, and have such a `day`, their outcome."""
        is_used = F.isnull("outcome") | (F.col("outcome") == row_outcomes.DUPLICATE)
        found = F.when(is_used & self.include(F.col(day)), row_outcomes.PLACEHOLDER)
        return rows.withColumn("outcome", F.coalesce(found, "outcome"))


def count_days(dated: Iterable[DataFrame]) -> tuple[Days, bool]:
    """Of frames of a table's name, a day and an outcome. Also whether any row lies long after its person's death."""
    rows = reduce(DataFrame.union, dated).toDF("table", "day", "outcome")
    counted = rows.where(f"day IS NOT NULL AND (outcome IS NULL OR outcome = '{row_outcomes.AFTER_DEATH}')")
    # One row for each table and day of the calendar, however many people there are.
    found = counted.where(is_in_calendar("day")).groupBy(*rows.columns).count().toArrow().to_pydict()
    days: dict[str, dict[date, int]] = defaultdict(dict)
    for table, day, outcome, n_rows in zip(*found.values(), strict=True):
        if outcome is None:
            days[table][day] = n_rows
    return dict(days), any(found["outcome"])


def _eras(by_table: list[Counter[int]], gap: int) -> list[range]:
    """Stretches of years without a gap. A year with only a few slips of the pen does not bridge one."""
    solid = {year for table in by_table for year, n in table.items() if n >= _THIN_YEAR * table.total()}
    years = np.array(sorted(solid or by_table[0]))
    return [range(era[0], era[-1] + 1) for era in np.split(years, np.flatnonzero(np.diff(years) > gap) + 1)]


def _observed_until(days: Days, last_year: int) -> int | None:
    """The year by which nearly all periods have ended. Those that end decades after the data are merely open."""
    started = _quantile(_by_year(days[STARTS]), _MOST_PERIODS) if days.get(STARTS) else last_year
    ends = {
        year: n for year, n in _by_year(days.get(ENDS, {})).items() if year <= max(last_year, started) + _LONGEST_GAP
    }
    return _quantile(ends, _MOST_PERIODS) if ends else None


def _is_day_zero(day: date, rows: Counter[date], years: Counter[int]) -> bool:
    """A diagnosis recalled from 1970 has others around it, or is one person's."""
    if day not in _DAY_ZERO:
        return day <= _LAST_OLD_ZERO
    around = sum(years[year] for year in range(day.year - _SHORTEST_GAP, day.year + _SHORTEST_GAP + 1))
    return rows[day] >= max(3, around / 2)


def _by_year(days: Mapping[date, int]) -> Counter[int]:
    return _summed((day.year, n) for day, n in days.items())


def _summed(counts: Iterable[tuple[int, int]]) -> Counter[int]:
    summed: Counter[int] = Counter()
    for key, n in counts:
        summed[key] += n
    return summed


def _quantile(counts: Mapping[int, int], share: float) -> int:
    return int(np.quantile(list(counts), share, weights=list(counts.values()), method="inverted_cdf"))
