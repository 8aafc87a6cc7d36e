"""Dates that stand for "unknown", such as 2099-12-31. They are judged by the data, which may lie in any century."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np

from phevec.etl.build import row_outcomes
from phevec.etl.build.judging.chunk import first_that_holds, on_day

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

    def include(self, day: str) -> str:
        """The same in DuckDB's SQL."""
        last = on_day(date(min(self.after_year, date.max.year), 12, 31))
        early = f" OR {day} IN ({', '.join(map(on_day, sorted(self.days)))})" if self.days else ""
        return f"({day} > {last}{early})"

    def outcome(self, day: str) -> str:
        return first_that_holds({row_outcomes.PLACEHOLDER: self.include(day)})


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
