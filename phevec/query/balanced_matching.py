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

from phevec.histories import offsets_of, run_starts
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
_MOST = 4
"""The most imbalance that counts, in flags. What hardly any control has would otherwise outweigh all the rest."""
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
    """People's covariates as of a day, which moves with the turns. Spans come in the order in which they win ties."""

    def __init__(self, spans: Columns, flags: Columns, contacts: Columns) -> None:
        """`flags` are in order of person_id. Everybody has some."""
        self.spans = spans
        ids, self._person = np.unique(spans["person_id"], return_inverse=True)
        self._until = np.minimum(spans["last_day"], spans["control_until"])
        self._is_free = np.ones(len(ids), bool)
        holder = np.searchsorted(ids, flags["person_id"])
        self._offsets = offsets_of(np.bincount(holder))
        self._flags = _Dated(flags["first_day"], np.arange(len(holder)), flags["number"], len(holder))
        """Each flag's number once it is known, and zero until then."""
        cell = np.searchsorted(ids, contacts["person_id"]) + len(ids) * (contacts["kind"] + 1)
        self._counts = _Dated(
            np.concatenate([flags["first_day"], contacts["first_day"], contacts["last_day"] + 1]),
            np.concatenate([holder, cell, cell]),
            np.repeat([1, 1, -1], [len(holder), len(cell), len(cell)]),
            len(ids) * (1 + _KINDS),
        )

    def take_control(self, case: Case, imbalance: Imbalance) -> tuple[int | None, int]:
        """The control, if one is free, and the number of eligible people. The set is added to `imbalance`."""
        eligible = np.flatnonzero((self.spans["first_day"] <= case.day) & (case.day <= self._until))
        free = eligible[self._is_free[self._person[eligible]]]
        if not len(free):
            return None, len(eligible)
        spans = np.append(free, case.span)
        people, flags = self._person[spans], self._flags.on(case.day)
        levels = self._levels(spans, people, case.day)
        own = self._flags_of(people[-1], flags)
        costs = 1 - 2 * imbalance.flags.clip(-_MOST, _MOST)
        costs[own] -= 2
        costs[0] = 0
        by_flags = np.add.reduceat(costs.take(flags), self._offsets[:-1])[people]
        gaps = levels - (levels[:, -1] + imbalance.levels.clip(-_MOST * _FLAG, _MOST * _FLAG))[:, None]
        best = np.argmin((_FLAG**2 * by_flags + np.einsum("ij,ij->j", gaps, gaps))[:-1])
        imbalance.flags[own] += 1
        imbalance.flags[self._flags_of(people[best], flags)] -= 1
        imbalance.levels += levels[:, -1] - levels[:, best]
        self._is_free[people[best]] = False
        return int(self.spans["person_id"][spans[best]]), len(eligible)

    def _flags_of(self, person: int, flags: np.ndarray) -> np.ndarray:
        return flags[self._offsets[person] : self._offsets[person + 1]]

    def _levels(self, spans: np.ndarray, people: np.ndarray, day: int) -> np.ndarray:
        amounts = np.empty((_LEVELS, len(spans)))
        amounts[1] = (day - self.spans["first_day"][spans]) / _DAYS_OBSERVED
        amounts[2:] = self._counts.on(day).reshape(1 + _KINDS, -1).take(people, axis=1)
        amounts[2] -= _TRAITS
        amounts[1:] = _FLAG * np.sqrt(amounts[1:])
        amounts[0] = (day - self.spans["birth_date"][spans]) // _DAYS_OF_AGE
        return amounts.astype(np.int64)


class _Dated:
    """An array to whose cells amounts are added, each on its day."""

    def __init__(self, days: np.ndarray, cells: np.ndarray, amounts: np.ndarray, size: int) -> None:
        order = np.argsort(days)
        self._days, self._cells, self._amounts = days[order].astype(np.int64), cells[order], amounts[order]
        self._values, self._added = np.zeros(size, np.int64), 0

    def on(self, day: int) -> np.ndarray:
        due = int(self._days.searchsorted(day, "right"))
        if due < self._added:
            self._values[:], self._added = 0, 0
        np.add.at(self._values, self._cells[self._added : due], self._amounts[self._added : due])
        self._added = due
        return self._values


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
            yield list(_take_turns(together, Imbalance(np.zeros(n_flags, np.int64))))
        db.connection.execute(f"DROP TABLE {some.alias}")


KERNEL = Kernel(("span", "flag", "contact"), BALANCED, match)


def _pools(db: Database, spans: Relation, flags: Relation, contacts: Relation) -> tuple[list[Pool], int]:
    """Somebody with no observation period has no span, and is left out."""
    spans = db.keep(db.sql("SELECT *, dense_rank() OVER (ORDER BY pool) AS place FROM {spans}", spans=spans))
    places = spans.select("person_id, place").distinct()
    dates = ("entry_date", "control_until", "birth_date", "first_day", "last_day")
    own = _by_pool(spans, "person_id, draw, slice, ratio", dates, "draw, person_id")
    flags, contacts = (
        db.sql("FROM {rows} JOIN {places} USING (person_id)", rows=rows, places=places) for rows in (flags, contacts)
    )
    held = _by_pool(flags, "person_id, number", ("first_day",), "person_id")
    seen = _by_pool(contacts, "person_id, kind", ("first_day", "last_day"), "person_id")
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
        Case(spans["entry_date"].item(span), spans["draw"].item(span), spans["person_id"].item(span), place, int(span))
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
        yield from ((*start, *ranked) for ranked in enumerate(chosen, 1))
        if not chosen:
            yield *start, None, None
