"""The greedy step of `matched_on_covariates` in process. On Spark it is the fold in that function's file.

Each case takes the control that leaves the shortest sum, over the sets so far, of the case's covariates less the
control's. All of it is in whole numbers, so both engines choose the same people.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from phevec.histories import run_starts
from phevec.query.kernel import Kernel, StepsOf
from phevec.query.translation.values import BIGINT, DATE, INT, Field
from phevec.warehouse.database import Database, Relation

BALANCED = (
    Field("case_id", BIGINT),
    Field("index_date", DATE),
    Field("n_candidates", INT),
    Field("n_controls", INT),
    Field("rank", INT),
    Field("control_id", BIGINT),
)
PEOPLE_AT_ONCE = 250_000

_FLAG = 16
"""A flag weighs as much as five years of age, or as one more in the root of a count or of the months observed."""
_DAYS_OF_AGE, _DAYS_OBSERVED = 114, 30
_TRAITS, _KINDS, _LEVELS = 3, 3, 6
_EPOCH = date(1970, 1, 1)
_NEVER = -(2**31)

Columns = dict[str, np.ndarray]


class Case(NamedTuple):
    """In the order of their turns."""

    day: int
    draw: int
    person_id: int
    pool: int
    span: int


@dataclass
class Imbalance:
    """The cases' covariates less their controls'."""

    flags: np.ndarray
    levels: np.ndarray = field(default_factory=lambda: np.zeros(_LEVELS, np.int64))


class Pool:
    """Spans are in the order in which they win ties. Flags and contacts are in order of their first day."""

    def __init__(self, spans: Columns, flags: Columns, contacts: Columns) -> None:
        self.spans, self._flags, self._contacts = spans, flags, contacts
        self._ids, self._person = np.unique(spans["person_id"], return_inverse=True)
        self._flag_holder = np.searchsorted(self._ids, flags["person_id"])
        self._contact_cell = np.searchsorted(self._ids, contacts["person_id"]) * _KINDS + contacts["kind"]
        self._is_free = np.ones(len(self._ids), bool)
        self._day: int | None = None

    def take_control(self, case: Case, imbalance: Imbalance) -> tuple[int | None, int]:
        """The control, if one is free, and the number of eligible people. The set is added to `imbalance`."""
        if case.day != self._day:
            self._move_to(case.day)
        free = self._eligible[self._is_free[self._person[self._eligible]]]
        if not len(free):
            return None, len(self._eligible)
        imbalance.flags[self._flags_of(case.span)] += 1
        imbalance.levels += self._levels[:, case.span]
        by_flags = np.bincount(self._holder, (1 - 2 * imbalance.flags)[self._number], len(self._ids))
        gaps = self._levels[:, free] - imbalance.levels[:, None]
        best = free[np.argmin(_FLAG**2 * by_flags[self._person[free]].astype(np.int64) + (gaps * gaps).sum(axis=0))]
        imbalance.flags[self._flags_of(best)] -= 1
        imbalance.levels -= self._levels[:, best]
        self._is_free[self._person[best]] = False
        return int(self.spans["person_id"][best]), len(self._eligible)

    def _move_to(self, day: int) -> None:
        spans, people = self.spans, len(self._ids)
        known = np.searchsorted(self._flags["first_day"], day, "right")
        self._holder, self._number = self._flag_holder[:known], self._flags["number"][:known]
        # Every contact counts for equally long, so their last days are in order too.
        start = np.searchsorted(self._contacts["last_day"], day)
        recent = self._contact_cell[start : np.searchsorted(self._contacts["first_day"], day, "right")]
        counts = [
            np.bincount(self._holder, minlength=people) - _TRAITS,
            *np.bincount(recent, minlength=people * _KINDS).reshape(people, _KINDS).T,
        ]
        observed = np.maximum(day - spans["first_day"], 0) / _DAYS_OBSERVED
        roots = np.sqrt([observed, *(count[self._person] for count in counts)])
        self._levels = np.vstack([(day - spans["birth_date"]) // _DAYS_OF_AGE, (_FLAG * roots).astype(np.int64)])
        is_eligible = (spans["first_day"] <= day) & (day <= spans["last_day"]) & (day <= spans["control_until"])
        self._eligible, self._day = np.flatnonzero(is_eligible), day

    def _flags_of(self, span: int) -> np.ndarray:
        return self._number[self._holder == self._person[span]]


def match(db: Database, pooled: Relation, steps_of: StepsOf) -> Iterator[list[tuple[Any, ...]]]:
    """The rows of the file's step `balanced`. Slices do not compete, so they are read a few at a time."""
    people = db.keep(pooled)
    with_cases = db.sql(
        "FROM {people} WHERE pool IN (SELECT pool FROM {people} WHERE entry_date IS NOT NULL)",
        people=people,
    )
    parts = db.sql(
        """SELECT list(slice) FROM (
            SELECT slice, sum(count(*)) OVER (ORDER BY slice) // {most} AS part FROM {with_cases} GROUP BY slice
        ) GROUP BY part ORDER BY part""",
        with_cases=with_cases,
        most=PEOPLE_AT_ONCE,
    )
    for (slices,) in parts.fetchall():
        some = db.keep(db.sql("FROM {with_cases} WHERE slice IN {slices}", with_cases=with_cases, slices=slices))
        pools, n_flags = _pools(db, *steps_of(some))
        by_slice = defaultdict(list)
        for pool in pools:
            by_slice[pool.spans["slice"][0]].append(pool)
        for together in by_slice.values():
            yield list(_take_turns(together, Imbalance(np.zeros(n_flags))))
        db.connection.execute(f"DROP TABLE {some.alias}")


KERNEL = Kernel(("span", "flag", "contact"), BALANCED, match)


def _pools(db: Database, spans: Relation, flags: Relation, contacts: Relation) -> tuple[list[Pool], int]:
    """Somebody with no observation period has no span, and is left out."""
    spans = db.keep(db.sql("SELECT *, dense_rank() OVER (ORDER BY pool) AS place FROM {spans}", spans=spans))
    places = spans.select("person_id, place").distinct()
    dates = ("entry_date", "control_until", "birth_date", "first_day", "last_day")
    own = _by_pool(spans, "person_id, draw, slice, ratio", dates, "draw, person_id")
    held, seen = (
        _by_pool(db.sql("FROM {rows} JOIN {places} USING (person_id)", rows=rows, places=places), *wanted, "first_day")
        for rows, wanted in (
            (flags, ("person_id, number::BIGINT AS number", ("first_day",))),
            (contacts, ("person_id, kind", ("first_day", "last_day"))),
        )
    )
    db.connection.execute(f"DROP TABLE {spans.alias}")
    no_contacts = dict.fromkeys(("person_id", "kind", "first_day", "last_day"), np.empty(0, np.int64))
    n_flags = max((int(columns["number"].max()) for columns in held.values()), default=0) + 1
    return [Pool(own[place], held[place], seen.get(place, no_contacts)) for place in own], n_flags


def _by_pool(rows: Relation, numbers: str, dates: tuple[str, ...], order: str) -> dict[int, Columns]:
    """Dates become days since 1970."""
    days = ", ".join(f"coalesce({name} - DATE '{_EPOCH}', {_NEVER})::INT AS {name}" for name in dates)
    table = rows.select(f"place::INT AS place, {numbers}, {days}").order(f"place, {order}").to_arrow_table()
    columns = {name: table[name].to_numpy() for name in table.column_names}
    bounds = [*np.flatnonzero(run_starts(columns["place"])), len(table)]
    return {
        columns["place"][start]: {name: values[start:stop] for name, values in columns.items()}
        for start, stop in pairwise(bounds)
    }


def _take_turns(pools: list[Pool], imbalance: Imbalance) -> Iterator[tuple[Any, ...]]:
    queue = sorted(
        Case(int(spans["entry_date"][span]), int(spans["draw"][span]), int(spans["person_id"][span]), place, span)
        for place, spans in enumerate(pool.spans for pool in pools)
        for span in np.flatnonzero(
            (spans["first_day"] <= spans["entry_date"]) & (spans["entry_date"] <= spans["last_day"])
        )
    )
    controls: dict[Case, list[int]] = {case: [] for case in queue}
    n_candidates = {}
    for lap in range(pools[0].spans["ratio"][0]):
        for case in (case for case in queue if len(controls[case]) == lap):
            control, n_candidates[case] = pools[case.pool].take_control(case, imbalance)
            controls[case] += [] if control is None else [control]
    for case, chosen in controls.items():
        start = case.person_id, _EPOCH + timedelta(case.day), n_candidates[case], len(chosen)
        yield from [(*start, *ranked) for ranked in enumerate(chosen, 1)] or [(*start, None, None)]
