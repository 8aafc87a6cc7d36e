"""Balanced pairs of person-years for the Siamese stage."""

from typing import NamedTuple

import numpy as np

from phevec.modeling.methods.three_stage.years import PersonYears


class Pairs(NamedTuple):
    rows: np.ndarray
    """Pairs by 2: rows of the person-years."""
    labels: np.ndarray


class PairSampler:
    """Draws from two or more people, each of whom has two or more years."""

    def __init__(self, years: PersonYears) -> None:
        self._years = years
        self._with_next = np.flatnonzero(years.has_next)
        self._by_year = np.argsort(years.year, kind="stable")
        self._place = np.argsort(self._by_year)
        self._year_start = np.searchsorted(years.year[self._by_year], years.year, side="left")
        self._year_size = np.searchsorted(years.year[self._by_year], years.year, side="right") - self._year_start

    def same_person(self, count: int, rng: np.random.Generator) -> Pairs:
        """Half are two years of one person. The others swap the second year for a stranger's."""
        first = rng.integers(len(self._years), size=count // 2)
        second = self._other_year(first, rng)
        return _balanced((first, second), (first, self._stranger(second, rng)))

    def next_year(self, count: int, rng: np.random.Generator) -> Pairs:
        """Half are a year and the next. A quarter are other ordered years of the same person; a quarter, strangers'.

        There are none if nobody has codes in adjacent years.
        """
        quarter = count // 4 if len(self._with_next) else 0
        first = rng.choice(self._with_next, size=2 * quarter)
        own, other = first[:quarter], first[quarter:]
        partner = self._other_year(own, rng)
        follows = partner == own + 1
        # Reversed, a true pair is a negative too, and the only one that a person with two years has.
        hard = np.where(follows, partner, own), np.where(follows, own, partner)
        return _balanced((first, first + 1), hard, (other, self._stranger(other + 1, rng)))

    def _other_year(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        first, size = self._years.first_row[rows], self._years.years_of_person[self._years.person[rows]]
        return first + (rows - first + rng.integers(1, size)) % size

    def _stranger(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Another person in the same calendar year, or the coding of the era would tell strangers apart."""
        start, size = self._year_start[rows], self._year_size[rows]
        in_same_year = self._by_year[start + (self._place[rows] - start + rng.integers(1, np.maximum(size, 2))) % size]
        own = self._years.years_of_person[self._years.person[rows]]
        in_any_year = (self._years.first_row[rows] + rng.integers(own, len(self._years))) % len(self._years)
        return np.where(size > 1, in_same_year, in_any_year)


def _balanced(*parts: tuple[np.ndarray, np.ndarray]) -> Pairs:
    """The first half of the pairs are the positive ones."""
    rows = np.concatenate([np.column_stack(pair) for pair in parts])
    return Pairs(rows, (np.arange(len(rows)) < len(rows) // 2).astype(np.float32))
