"""The dates that the data covers, and the index dates that it allows."""

from calendar import monthrange
from dataclasses import dataclass
from datetime import date
from typing import Self

import pandas as pd
from pyspark.sql import functions as F

from phevec.analytics.tasks.source import Source, date_of, day_of
from phevec.errors import SettingsError, Unsupported
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD

# A few mistyped dates in the future must not pass for follow-up.
_STRAY_SHARE = 0.001


@dataclass(frozen=True)
class Coverage:
    months: pd.DataFrame
    """For each `year` and `month` with events, their number `n` and their `first` day."""
    periods: pd.DataFrame
    """Observation periods, counted (`n`) by `start_year`, `end_year`, `ends_year` (on 31 December) and `derived`,
    with their `last` day."""
    as_of: date | None = None

    @classmethod
    def read(cls, source: Source) -> Self:
        day, end = F.unix_date("event_date"), F.col("end_date")
        months = source.read(CODE_EVENT).groupBy(
            F.year("event_date").alias("year"), F.month("event_date").alias("month")
        )
        periods = source.read(OBSERVATION_PERIOD).groupBy(
            F.year("start_date").alias("start_year"),
            F.year(end).alias("end_year"),
            ((F.month(end) == 12) & (F.day(end) == 31)).alias("ends_year"),
            "derived",
        )
        return cls(
            months.agg(F.count("*").alias("n"), F.min(day).alias("first")).toPandas(),
            periods.agg(F.count("*").alias("n"), F.max(F.unix_date(end)).alias("last")).toPandas(),
            source.as_of,
        )

    @property
    def first_event(self) -> date:
        return date_of(int(self.months["first"].min()))

    @property
    def last_month_end(self) -> date:
        """Not the last event's own day, which is one patient's and would go into reports."""
        return _month_end(date_of(int(self.months["first"].max())))

    @property
    def end(self) -> date:
        """The last day of follow-up. Periods left open into later years end with the events instead."""
        months = self.months.sort_values("first")
        final = months[months["n"].cumsum() >= (1 - _STRAY_SHARE) * months["n"].sum()].iloc[0]
        events_end = _month_end(date_of(int(final["first"])))
        periods_end = self.periods["last"].max()
        closed = periods_end <= day_of(date(events_end.year, 12, 31))
        end = date_of(int(periods_end)) if closed else events_end
        return min(end, self.as_of or end)

    @property
    def periods_are_derived(self) -> bool:
        return bool(self.periods["derived"].any())

    def history_index(self, chosen: date | None) -> date:
        """For a task that looks only back: by default, every event is history."""
        if chosen is None:
            return self.last_month_end
        if not self.first_event <= chosen <= max(self.last_month_end, self.end):
            raise SettingsError(f"The index date {chosen} is outside the data, {self._span}. Choose a date inside.")
        return chosen

    def forecast_index(self, chosen: date | None) -> date:
        """For a task that looks a year ahead: by default, the last year's end with a year of follow-up."""
        if chosen is None:
            return self._last_followed_year_end()
        if year_after(self.history_index(chosen)) > self.end:
            raise SettingsError(
                f"The year after the index date {chosen} is partly outside the data, {self._span}. "
                "Choose a date at least a year before its end."
            )
        return chosen

    @property
    def _span(self) -> str:
        return f"which runs from {self.first_event:%B %Y} to {self.end:%B %Y}"

    def _last_followed_year_end(self) -> date:
        periods, end = self.periods, self.end
        last_whole_year = periods["end_year"] - ~periods["ends_year"].astype(bool)
        followed = {}
        for year in range(self.first_event.year, end.year - (end < date(end.year, 12, 31))):
            entering = (periods["start_year"] <= year) & (periods["end_year"] > year)
            staying = periods["n"][entering & (last_whole_year > year)].sum()
            # Where most people leave within the year, those who are kept are mostly kept for being cases.
            if staying and 2 * staying >= periods["n"][entering].sum():
                followed[year] = staying
        if not followed:
            raise Unsupported(
                "This task needs a year of follow-up, and at no year's end do most of the people in observation "
                "stay for the whole next year. Use `phevec evaluate phenotyping`, which needs none."
            )
        return date(max(year for year, count in followed.items() if 10 * count >= max(followed.values())), 12, 31)


def year_after(index_date: date) -> date:
    """The last day at risk."""
    month_end = _month_end(date(index_date.year + 1, index_date.month, 1))
    return month_end.replace(day=min(index_date.day, month_end.day))


def _month_end(day: date) -> date:
    return day.replace(day=monthrange(day.year, day.month)[1])
