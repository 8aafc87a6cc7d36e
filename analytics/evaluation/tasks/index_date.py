"""The dates that the data covers, and the index dates that it allows."""

from calendar import monthrange
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Self

import pandas as pd

from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import SettingsError, Unsupported
from phevec.warehouse.recording import Recording
from phevec.warehouse.tables.build import CODE_EVENT

NEVER = 2**31 - 1
"""The day of something that did not happen. Days count from 1970-01-01."""


@dataclass(frozen=True)
class Coverage:
    events: Recording
    """Of every coded event."""
    diagnoses: Recording
    periods: pd.DataFrame
    """Observation periods, counted (`n`) by `start_year`, `end_year`, `ends_year` (on 31 December) and `derived`,
    with their `last` date."""
    as_of: date | None = None

    @classmethod
    def read(cls, data: StudyData) -> Self:
        events = Recording.read(data.read(CODE_EVENT), "event_date")
        if events is None:
            raise Unsupported("There is no coded event here, so no index date.")
        periods = data.sql(
            """SELECT year(start_date) AS start_year, year(end_date) AS end_year,
              month(end_date) = 12 AND day(end_date) = 31 AS ends_year, derived, count(*) AS n, max(end_date) AS last
            FROM {observation_period} GROUP BY ALL"""
        )
        return cls(events, data.diagnoses or events, periods.to_arrow_table().to_pandas(), data.as_of)

    @property
    def end(self) -> date:
        """The last day that both the coded events and observation reach."""
        return min(self.events.end, self._last_observed)

    def history_index(self, chosen: date | None) -> date:
        """For a task that looks only back: by default, the end of the coded events."""
        events = self.events
        if chosen is None:
            return events.end
        if not events.start <= chosen <= max(events.end, min(date(events.end.year, 12, 31), self._last_observed)):
            raise SettingsError(
                f"The index date {chosen} is outside the data, {self._span(self.end)}. Choose a date inside."
            )
        return chosen

    def forecast_index(self, chosen: date | None, others: Sequence[Recording] = ()) -> date:
        """For a task that looks a year ahead: by default, the last year's end with a year of diagnoses after it.

        `others` are the sources of the task's further outcomes. A later year's end wins if as many sources follow it.
        """
        sources = (self.diagnoses, *others)
        until = min(max(source.followed_until for source in sources), self._last_observed)
        if chosen is None:
            return self._default_forecast_index(sources, until)
        if year_after(self.history_index(chosen)) > until:
            raise SettingsError(
                f"The year after the index date {chosen} is partly outside the data, {self._span(until)}. "
                "Choose a date at least a year before its end."
            )
        return chosen

    @property
    def _last_observed(self) -> date:
        last = self.periods["last"].max() if len(self.periods) else date.max
        return min(last, self.as_of or last)

    def _span(self, end: date) -> str:
        return f"which runs from {self.events.start:%B %Y} to {end:%B %Y}"

    def _default_forecast_index(self, sources: Sequence[Recording], until: date) -> date:
        years = range(self.events.start.year, min(_last_whole_year(until), _last_whole_year(self.end) + 1))
        days = [date(year, 12, 31) for year in self._observed_after(years)]
        if not days:
            raise Unsupported(
                "This task needs a year of follow-up, and at no year's end do most of the people in observation "
                "stay for the whole next year. Use `phevec evaluate phenotyping`, which needs none."
            )
        earliest = max((day for day in days if year_after(day) <= self.diagnoses.followed_until), default=days[0])

        def sources_that_follow(day: date) -> int:
            return sum(source.start <= year_after(day) <= source.followed_until for source in sources)

        return max((day for day in reversed(days) if day >= earliest), key=sources_that_follow)

    def _observed_after(self, years: range) -> list[int]:
        """Those of `years` after which enough people stay in observation for the whole next one."""
        periods = self.periods
        last_whole_year = periods["end_year"] - ~periods["ends_year"].astype(bool)
        followed = {}
        for year in years:
            entering = (periods["start_year"] <= year) & (periods["end_year"] > year)
            staying = periods["n"][entering & (last_whole_year > year)].sum()
            # Where most people leave within the year, those who are kept are mostly kept for being cases.
            if staying and 2 * staying >= periods["n"][entering].sum():
                followed[year] = staying
        return [year for year, count in followed.items() if 10 * count >= max(followed.values())]


def index_date_of(data: StudyData, chosen: date | None, allowed: Callable[[date | None], date]) -> date:
    """By `allowed`, a method of `Coverage`. Its default gives way to a date that all imported vectors share."""
    day, dates = allowed(chosen), [vectors.entry.shared_dates for vectors in data.external]
    shared = [one for one in dates[0] if all(one in own for own in dates)] if dates and not chosen else []
    for candidate in () if day in shared else shared:
        with suppress(SettingsError):
            return allowed(candidate)
    return day


def day_of(when: date) -> int:
    return (when - date(1970, 1, 1)).days


def year_after(index_date: date) -> date:
    """The last day at risk."""
    year, month = index_date.year + 1, index_date.month
    return date(year, month, min(index_date.day, monthrange(year, month)[1]))


def _last_whole_year(end: date) -> int:
    return end.year - (end < date(end.year, 12, 31))
