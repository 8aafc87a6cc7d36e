"""Person-years as sets of tokens, and batches of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch

from phevec.histories import Histories, offsets_of, run_starts, spans
from phevec.modeling.layers.packing import Packing
from phevec.modeling.methods.three_stage.year_transformer import YearBatch


class Sets(NamedTuple):
    """Sets of tokens laid end to end. A set may be empty."""

    lengths: np.ndarray
    token: np.ndarray

    @property
    def row(self) -> np.ndarray:
        """For each token, the number of its set."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def cells(self, vocabulary_size: int) -> np.ndarray:
        """Each token's position in the flattened matrix of sets by vocabulary."""
        return self.row * vocabulary_size + self.token

    def hide(self, share: float, rng: np.random.Generator) -> tuple["Sets", "Sets"]:
        """The shown and the hidden tokens of sets that are not empty. Each set keeps at least one shown."""
        is_hidden = rng.random(len(self.token)) < share
        starts = offsets_of(self.lengths)[:-1]
        all_hidden = np.logical_and.reduceat(is_hidden, starts)
        is_hidden[(starts + rng.integers(self.lengths))[all_hidden]] = False
        return self._where(~is_hidden), self._where(is_hidden)

    def distinct(self) -> tuple["Sets", np.ndarray]:
        """Each different set once, with its tokens in order, and the position there of each of these."""
        width = int(self.token.max(initial=0)) + 1
        content = (np.sort(self.cells(width)) % width).astype(np.int32).tobytes()
        numbers: dict[bytes, int] = {}
        bounds = pairwise((4 * offsets_of(self.lengths)).tolist())
        positions = np.array([numbers.setdefault(content[start:stop], len(numbers)) for start, stop in bounds], int)
        lengths = np.fromiter(map(len, numbers), int) // 4
        return Sets(lengths, np.frombuffer(b"".join(numbers), np.int32).copy()), positions

    def _where(self, kept: np.ndarray) -> "Sets":
        return Sets(np.bincount(self.row[kept], minlength=len(self.lengths)), self.token[kept])


@dataclass(frozen=True)
class PersonYears:
    """One row for each year in which a person has codes, ordered by person and year. People are numbered from 0."""

    person: np.ndarray
    year: np.ndarray
    sets: Sets

    @classmethod
    def of(cls, histories: Histories) -> Self:
        found = histories.year_sets()
        return cls(found.years.person, found.years.year, Sets(np.diff(found.offsets), found.token))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        def join(arrays: list[np.ndarray]) -> np.ndarray:
            return np.concatenate([np.empty(0, np.int64), *arrays])

        first_people = offsets_of(np.array([part.people for part in parts], dtype=np.int64))
        return cls(
            join([part.person + first for part, first in zip(parts, first_people, strict=False)]),
            join([part.year for part in parts]),
            Sets(join([part.sets.lengths for part in parts]), join([part.sets.token for part in parts])),
        )

    def __len__(self) -> int:
        return len(self.year)

    @property
    def people(self) -> int:
        return len(self.years_of_person)

    @cached_property
    def years_of_person(self) -> np.ndarray:
        return np.bincount(self.person)

    @cached_property
    def first_row(self) -> np.ndarray:
        """For each row, the first row of its person."""
        return np.flatnonzero(run_starts(self.person))[self.person]

    @cached_property
    def has_next(self) -> np.ndarray:
        """Whether the next row is the same person's next calendar year."""
        has_next = np.zeros(len(self), dtype=bool)
        has_next[:-1] = (np.diff(self.person) == 0) & (np.diff(self.year) == 1)
        return has_next

    def codes(self, rows: np.ndarray) -> Sets:
        return self._between(rows, rows + 1)

    def next_codes(self, rows: np.ndarray) -> Sets:
        """Empty where the next calendar year has no codes."""
        return self._between(rows + 1, rows + 1 + self.has_next[rows])

    def codes_so_far(self, rows: np.ndarray) -> Sets:
        """Those of the year and of the person's earlier years, with repeats."""
        return self._between(self.first_row[rows], rows + 1)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return offsets_of(self.sets.lengths)

    def _between(self, start: np.ndarray, stop: np.ndarray) -> Sets:
        lengths = self._offsets[stop] - self._offsets[start]
        return Sets(lengths, self.sets.token[spans(self._offsets[start], lengths)])


def year_batches(
    years: PersonYears, vocabulary_size: int, batch_size: int, hidden_share: float, rng: np.random.Generator
) -> Iterator[YearBatch]:
    """Every year once, in random order. Batches are of even size, so that no step rests on a small remainder."""
    if not len(years):
        return
    for rows in np.array_split(rng.permutation(len(years)), math.ceil(len(years) / batch_size)):
        shown, hidden = years.codes(rows).hide(hidden_share, rng)
        cells = (torch.from_numpy(sets.cells(vocabulary_size)) for sets in (shown, hidden, years.next_codes(rows)))
        yield YearBatch(torch.from_numpy(shown.token), Packing.of(shown.lengths), *cells)
