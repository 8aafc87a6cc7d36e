"""When a source of dated records, such as diagnoses, visits or deaths, was being filled.

Observation periods often run on after a source has stopped, and no record there is no sign of no event. The end is
judged by the source's own bulk, never by today's date: some CDMs shift every date by a century.
"""

from calendar import monthrange
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np

from phevec.warehouse.database import Database, Relation

_BULK_SHARE = 0.9
_RECENT_MONTHS = 24
# A month with less than this share of the recent level holds only late entries and mistyped dates.
_THIN_SHARE = 0.25
# After an unusual silence, this many months in a row are a source that has resumed. Fewer are placeholder dates.
_RESUMING_MONTHS = 3


@dataclass(frozen=True)
class Recording:
    start: date
    """The first day of the first month with a record."""
    end: date
    """The last day of the bulk's last month. Not the last record's own day, which is one patient's."""
    followed_until: date
    """Up to here, no record means no event. A sparse source is allowed its usual silence after its last record."""

    @classmethod
    def read(cls, rows: Relation, column: str, person: str = "person_id") -> Self | None:
        """From the dates in `column`. None where there is no date."""
        dated = rows.filter(f"{column} IS NOT NULL")
        months = dated.aggregate(f"year({column}), month({column}), count(DISTINCT {person})").fetchall()
        return cls.of({(year, month): people for year, month, people in months}) if months else None

    @classmethod
    def of(cls, people_by_month: Mapping[tuple[int, int], int]) -> Self:
        """From the number of people with a record in each year and month."""
        people = {12 * year + month - 1: count for (year, month), count in sorted(people_by_month.items())}
        filled = _filled_months(people)
        last = filled[-1]
        # The second longest of the recent silences, so that one outage does not pass for the source's pace.
        usual_silence = int(np.quantile(_recent_silences(filled), 0.95, method="nearest"))
        return cls(
            start=_month_end(min(people)).replace(day=1),
            # An extract taken early in a month leaves that month thin.
            end=_month_end(last + (last + 1 in people)),
            followed_until=_month_end(last + usual_silence),
        )


def followed_until(rows: Relation, column: str) -> date | None:
    """None where the source is empty."""
    recording = Recording.read(rows, column)
    return recording.followed_until if recording else None


def month_end(day: date) -> date:
    """For a date that may leave the warehouse, since the day itself is one patient's."""
    return _month_end(12 * day.year + day.month - 1)


def diagnoses(db: Database, **tables: Relation) -> Relation:
    """The events that give a phecode. Drugs, tests and procedures come from other feeds, which end at other times."""
    return db.sql("FROM {code_event} SEMI JOIN {phecode_map} USING (vocabulary_id, code)", **tables)


def _filled_months(people: dict[int, int]) -> list[int]:
    """The months of the bulk, and the later ones that carry on from it."""
    months, counts = list(people), np.array(list(people.values()))
    n_bulk = int(np.searchsorted(counts.cumsum(), _BULK_SHARE * counts.sum())) + 1
    filled = months[:n_bulk]
    for month in months[n_bulk:]:
        least = _THIN_SHARE * np.median([people[recent] for recent in filled[-_RECENT_MONTHS // 2 :]])
        is_near = month - filled[-1] <= 3 * (max(_recent_silences(filled)) + 1)
        if all(people.get(month + ahead, 0) >= least for ahead in range(1 if is_near else _RESUMING_MONTHS)):
            filled.append(month)
    return filled


def _recent_silences(filled: list[int]) -> np.ndarray:
    """The number of empty months before each of the latest filled ones."""
    recent = filled[-_RECENT_MONTHS:]
    return np.diff(recent, prepend=recent[0] - 1) - 1


def _month_end(month: int) -> date:
    year, number = divmod(min(month, 12 * date.max.year + 11), 12)
    return date(year, number + 1, monthrange(year, number + 1)[1])
