"""Which columns of a file hold the person, the date and the vector."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from phevec.errors import InputError
from phevec.etl.sources.text_table import column_names

MAX_DIMENSION = 4096

_PEOPLE = ("person_id", "subject_id", "patient_id")
# A vector's own date comes first: beside an index date, it may be the later one. That of its last event comes last,
# since it may be years earlier.
_DATES = (
    "vector_date", "embedding_date", "prediction_time", "index_date", "valid_from", "as_of", "cohort_start_date",
    "date", "time", "datetime", "timestamp", "data_through",
)  # fmt: skip
_VECTORS = ("embedding", "embeddings", "vector", "vectors", "representation", "representations", "features")
_NUMBERED = re.compile(r"([^ ]*?)_?(\d+)")
_MOST_LISTED = 12


class Columns(NamedTuple):
    """Places in the header."""

    person: int
    date: int
    vector: list[int]
    """One that holds a list, or one for each number."""


@dataclass(frozen=True)
class ColumnChoice:
    """The names that the user gave, if any."""

    person: str | None = None
    date: str | None = None
    vector: Sequence[str] = ()
    """Names, or the start that numbered columns share."""

    @property
    def known(self) -> tuple[str, ...]:
        given = filter(None, (self.person, self.date, *self.vector))
        return (*_PEOPLE, *_DATES, *_VECTORS, *map(_plain, given))

    def find(self, header: Sequence[str], place: str, lists: Collection[int] = ()) -> Columns:
        """`lists` are the places of the columns whose type is a list."""
        names = column_names(header, self.known, place)

        def lacking(what: str, usual: Sequence[str], option: str) -> InputError:
            found = ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
            if set(names).isdisjoint(self.known):
                # The names may be a first row of data, or people's ids.
                found = "none of the usual names"
            return InputError(
                f"{place} has no column for {what}, such as {' or '.join(usual)} (found: {found}). "
                f"Name it with {option}."
            )

        def first(given: str | None, usual: Sequence[str], what: str) -> int:
            if present := [name for name in ([_plain(given)] if given else usual) if name in names]:
                return names.index(present[0])
            raise lacking(f"the {what}", [given] if given else usual[:2], f"--{what}-column")

        person, date = first(self.person, _PEOPLE, "person"), first(self.date, _DATES, "date")
        others = {name: number for number, name in enumerate(names) if number not in (person, date)}
        vector = self._given(others) if self.vector else _usual(others, lists, place)
        if not vector:
            usual = self.vector[:2] or ["embedding with a list in each cell", "emb_0, emb_1 and so on"]
            raise lacking("the vector", usual, "--vector-column")
        require_dimension(len(vector), place)
        return Columns(person, date, vector)

    def _given(self, others: dict[str, int]) -> list[int]:
        names = list(dict.fromkeys(map(_plain, self.vector)))
        if set(names) <= set(others):
            return [others[name] for name in names]
        return _numbered(others).get(names[0], []) if len(names) == 1 else []


def require_dimension(dimension: int, place: str) -> None:
    if dimension > MAX_DIMENSION:
        raise InputError(
            f"{place} has a vector of more than {MAX_DIMENSION:,} numbers, the most that can be imported. "
            "Reduce them first, as with PCA."
        )


def _usual(others: dict[str, int], lists: Collection[int], place: str) -> list[int]:
    """Never several columns just because they are left, since one of those may be a label."""
    found = {name: [others[name]] for name in _VECTORS if name in others}
    found = found or {name: [number] for name, number in others.items() if number in lists} or _numbered(others)
    if len(found) > 1:
        raise InputError(f"{place} has several vectors: {', '.join(found)}. Name one with --vector-column.")
    # pandas and R save their row numbers in a first column with no name.
    left = [number for name, number in others.items() if name != "column 1"]
    return next(iter(found.values()), left if len(left) == 1 else [])


def _numbered(others: dict[str, int]) -> dict[str, list[int]]:
    """By the start that they share, each run of columns that is numbered from 0 or 1, in the order of its numbers."""
    runs: dict[str, dict[int, int]] = defaultdict(dict)
    for name, place in others.items():
        if found := _NUMBERED.fullmatch(name):
            runs[found[1]][int(found[2])] = place
    return {start: [run[n] for n in sorted(run)] for start, run in runs.items() if len(run) > 1 and min(run) <= 1}


def _plain(name: str) -> str:
    return column_names([name], (), "")[0]
