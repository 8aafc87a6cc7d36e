"""The greedy step of `matched_on_covariates` in process. On Spark it is the fold in that function's file.

Each case takes the control that leaves the shortest sum, over the sets so far, of the case's covariates less the
control's. All of it is in whole numbers, so both engines choose the same people.
"""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from phevec.histories import offsets_of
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
PEOPLE_AT_ONCE = 200_000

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
        """In each, `person` numbers the pool's people from 0. `flags` are in that order, and everybody has some."""
        self.spans, self._person, holder = spans, spans["person"], flags["person"]
        self._until = np.minimum(spans["last_day"], spans["control_until"])
        self._offsets = offsets_of(np.bincount(holder))
        self._is_free = np.ones(n_people := len(self._offsets) - 1, bool)
        entry = spans["entry_date"]
        self.cases = np.flatnonzero((spans["first_day"] <= entry) & (entry <= spans["last_day"]))
        """The spans in which somebody enters the cohort."""
        days = np.unique(entry[self.cases])
        self._flags = _Dated(days, flags["first_day"], np.arange(len(holder)), flags["number"], len(holder))
        """Each flag's number once it is known, and zero until then."""
        cell = contacts["person"] + n_people * (contacts["kind"] + 1)
        self._counts = _Dated(
            days,
            np.concatenate([flags["first_day"], contacts["first_day"], contacts["last_day"] + 1]),
            np.concatenate([holder, cell, cell]),
            np.repeat([1, 1, -1], [len(holder), len(cell), len(cell)]),
            n_people * (1 + _KINDS),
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
    """An array to whose cells amounts are added, each on its day. It is read only on the days in `read`."""

    def __init__(self, read: np.ndarray, days: np.ndarray, cells: np.ndarray, amounts: np.ndarray, size: int) -> None:
        first, last = read[[0, -1]] if len(read) else (0, 0)
        # A pool has at most some thousands of cases, and NumPy sorts 16 bits in linear time.
        reading = read.searchsorted(np.arange(first, last + 2)).astype(np.uint16).take(days - first, mode="clip")
        order = reading.argsort(kind="stable")
        self._due = dict(zip(read.tolist(), np.bincount(reading, minlength=len(read)).cumsum().tolist(), strict=False))
        self._cells, self._amounts = cells.take(order).astype(np.intp), amounts.take(order).astype(np.int64)
        self._values, self._added = np.zeros(size, np.int64), 0

    def on(self, day: int) -> np.ndarray:
        if (due := self._due[day]) < self._added:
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

    def read(slices: list[int]) -> tuple[list[Pool], int]:
        some = db.keep(db.sql("FROM {with_cases} WHERE slice IN {slices}", with_cases=with_cases, slices=slices))
        found = _pools(db, *steps_of(some))
        db.connection.execute(f"DROP TABLE {some.alias}")
        return found

    # DuckDB reads one part while the cases of the last take their turns. The caller gets `db` back in between.
    pools: list[Pool] = []
    n_flags = 0
    with ThreadPoolExecutor(1) as reader:
        for (slices,) in parts.fetchall():
            following = reader.submit(read, slices)
            rows = _matched(pools, n_flags)
            pools, n_flags = following.result()
            yield rows
    yield _matched(pools, n_flags)


KERNEL = Kernel(("span", "flag", "contact"), BALANCED, match)


def _pools(db: Database, spans: Relation, flags: Relation, contacts: Relation) -> tuple[list[Pool], int]:
    """Somebody with no observation period has no span, and is left out."""
    numbered = "SELECT *, dense_rank() OVER (ORDER BY pool, draw, person_id)::INT - 1 AS person FROM {spans}"
    spans = db.keep(db.sql(numbered, spans=spans))
    people = spans.select("person_id, person").distinct()
    firsts = np.sort(spans.aggregate("min(person) AS first", "pool").to_arrow_table()["first"].to_numpy())
    flags, contacts = (
        db.sql("FROM {rows} JOIN {people} USING (person_id)", rows=rows, people=people) for rows in (flags, contacts)
    )
    dates = ("entry_date", "control_until", "birth_date", "first_day", "last_day")
    own = _by_pool(spans, firsts, "person_id, draw, slice, ratio", dates)
    held = _by_pool(flags, firsts, "number::INT AS number", ("first_day",))
    seen = _by_pool(contacts, firsts, "kind", ("first_day", "last_day"))
    db.connection.execute(f"DROP TABLE {spans.alias}")
    n_flags = max((int(columns["number"].max()) for columns in held), default=0) + 1
    return list(map(Pool, own, held, seen)), n_flags


def _by_pool(rows: Relation, firsts: np.ndarray, numbers: str, dates: tuple[str, ...]) -> list[Columns]:
    """In order of `person`, of whom `firsts` are each pool's first. Dates become days since 1970."""
    days = ", ".join(f"coalesce({name} - DATE '{_EPOCH}', {_NEVER})::INT AS {name}" for name in dates)
    table = rows.select(f"person, {numbers}, {days}").to_arrow_table()
    # Sorting keys that carry their row's number is several times as fast as DuckDB's sort, or `argsort`.
    keys = np.sort(table["person"].to_numpy().astype(np.int64) << 32 | np.arange(len(table)))
    order, person = keys & 0xFFFFFFFF, keys >> 32
    columns = {name: table[name].to_numpy().take(order) for name in table.column_names[1:]}
    bounds = pairwise([*person.searchsorted(firsts), len(table)])
    return [
        {"person": person[start:stop] - first} | {name: values[start:stop] for name, values in columns.items()}
        for first, (start, stop) in zip(firsts, bounds, strict=True)
    ]


def _matched(pools: list[Pool], n_flags: int) -> list[tuple[Any, ...]]:
    by_slice = defaultdict(list)
    for pool in pools:
        by_slice[pool.spans["slice"][0]].append(pool)
    return [row for own in by_slice.values() for row in _take_turns(own, Imbalance(np.zeros(n_flags, np.int64)))]


def _take_turns(pools: list[Pool], imbalance: Imbalance) -> Iterator[tuple[Any, ...]]:
    queue = sorted(
        Case(spans["entry_date"].item(span), spans["draw"].item(span), spans["person_id"].item(span), place, span)
        for place, spans in enumerate(pool.spans for pool in pools)
        for span in pools[place].cases.tolist()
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
