"""The numbers of tests as the network reads them: the latest of each, how recent it is, and its trend."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import Self

import numpy as np

from phevec.histories import Histories, run_starts
from phevec.modeling.vocabulary import Vocabulary

FEATURES = 10
"""Of one test. The first says that there is a result, and the second is the latest one's normal score."""

_SCORES = np.linspace(-3, 3, 25)
_LEVELS = np.array([NormalDist().cdf(score) for score in _SCORES])
_NO_KNOT = np.finfo(np.float32).max
"""Not NaN, since a kit whose arrays hold one counts as damaged."""
_FEWEST_CELLS = 5
_TAIL = 1.25
_RECENCY_DAYS, _TREND_DAYS = 365, 730


@dataclass(frozen=True)
class Scales:
    """Turns a result into its normal score among training people, so that no unit, skew or typing error matters.

    A test in two units has two scales.
    """

    tokens: np.ndarray
    """Of each test. The vocabulary names it, since a kit's local tests are renamed there."""
    units: tuple[str, ...]
    knots: np.ndarray
    """Tests by `_SCORES`: the result that has that score, or `_NO_KNOT` where too few people lie beyond it."""

    @classmethod
    def fit(cls, vocabulary: Vocabulary, training: Iterable[Histories], min_people: int, most: int) -> Self:
        """Of the commonest tests, from each person's latest result."""
        found = defaultdict(list)
        for histories in training:
            results = histories.results
            latest = _Series(histories, results.test).latest
            for rows in _by_test(results.test[latest]):
                found[results.names[results.test[latest[rows[0]]]].as_py()].append(results.value[latest[rows]])
        token_of = {name: token for token, name in enumerate(vocabulary.names)}
        values = {name: np.sort(np.concatenate(parts)) for name, parts in sorted(found.items())}
        usable = [
            name
            for name, own in values.items()
            if name.rpartition("|")[0] in token_of and len(own) >= _FEWEST_CELLS * min_people
        ]
        names = sorted(usable, key=lambda name: -len(values[name]))[:most]
        return cls(
            np.array([token_of[name.rpartition("|")[0]] for name in names], np.int64),
            tuple(name.rpartition("|")[2] for name in names),
            np.array([_knots(values[name], min_people) for name in names], np.float32).reshape(-1, len(_SCORES)),
        )

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        if "tests.tokens" not in arrays:
            return cls(np.zeros(0, np.int64), (), np.zeros((0, len(_SCORES)), np.float32))
        units = tuple(arrays["tests.units"].tobytes().decode().split("\0")[:-1])
        return cls(arrays["tests.tokens"], units, arrays["tests.knots"])

    def after(self, earlier: Self, theirs: Vocabulary, joined: Vocabulary, most: int) -> Self:
        """The `earlier` scales, of vocabulary `theirs`, and then as many of these as are new and make `most`."""
        known, token_of = earlier.names(theirs), {name: token for token, name in enumerate(joined.names)}
        new = [test for test, name in enumerate(self.names(joined)) if name not in known][: max(most - len(known), 0)]
        return type(self)(
            np.array([*(token_of[theirs.names[token]] for token in earlier.tokens), *self.tokens[new]], np.int64),
            (*earlier.units, *(self.units[test] for test in new)),
            np.vstack([earlier.knots, self.knots[new]]),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        units = np.frombuffer("".join(f"{unit}\0" for unit in self.units).encode(), np.uint8)
        return {"tests.tokens": self.tokens, "tests.units": units, "tests.knots": self.knots} if len(self) else {}

    def __len__(self) -> int:
        return len(self.tokens)

    def names(self, vocabulary: Vocabulary) -> list[str]:
        return [f"{vocabulary.names[token]}|{unit}" for token, unit in zip(self.tokens, self.units, strict=True)]

    def scored(self, histories: Histories, vocabulary: Vocabulary) -> Histories:
        """With normal scores for values, and tests numbered as here. Other tests lose their numbers."""
        results = histories.results
        number = {name: number for number, name in enumerate(self.names(vocabulary))}
        test = np.array([number.get(name, -1) for name in results.names.to_pylist()], np.int64)[results.test]
        known = np.flatnonzero(test >= 0)
        test, score = test[known], results.value[known]
        for rows in _by_test(test):
            score[rows] = np.interp(score[rows], *self._curves[test[rows[0]]])
        return replace(histories, results=results._replace(event=results.event[known], test=test, value=score))

    @cached_property
    def _curves(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Equal knots, as of a result that most people share, get the mean of their scores."""
        curves = []
        for knots in self.knots:
            values, which = np.unique(knots[knots < _NO_KNOT], return_inverse=True)
            curves.append((values, np.bincount(which, _SCORES[knots < _NO_KNOT]) / np.bincount(which)))
        return curves


def _by_test(test: np.ndarray) -> list[np.ndarray]:
    """The positions of each test's results."""
    order = np.argsort(test, kind="stable")
    return np.split(order, np.flatnonzero(run_starts(test[order])))[1:]


def _knots(ordered: np.ndarray, min_people: int) -> np.ndarray:
    """Each is the mean result of `min_people` who are in no other, and the `min_people` at either end are in none."""
    knots, free = np.full(len(_SCORES), _NO_KNOT), min_people
    for number, level in enumerate(_LEVELS):
        start = round(level * len(ordered) - min_people / 2)
        if free <= start <= len(ordered) - 2 * min_people:
            knots[number], free = ordered[start : start + min_people].mean(dtype=np.float64), start + min_people
    return knots


def features(scored: Histories, tests: int) -> np.ndarray:
    """People by tests by `FEATURES`, from the result of `Scales.scored`. They are zero for a test not taken."""
    found, results = np.zeros((len(scored), tests, FEATURES), np.float32), scored.results
    if not len(results.event):
        return found
    series = _Series(scored, results.test)
    person, day = scored.person[results.event], scored.day[results.event]
    latest, score = series.latest, results.value[series.latest]
    staleness = 1 - np.exp((day[latest] - scored.now[person[latest]]) / _RECENCY_DAYS)
    ordered, back = results.value[series.order], (day[latest][series.number] - day[series.order]) / _TREND_DAYS
    weight = np.exp(-back)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(weight * values, series.starts) / np.add.reduceat(weight, series.starts)

    # The slope of a least-squares line through recent results, shrunk where they span little time.
    trend = (mean(back) * mean(ordered) - mean(back * ordered)) / (mean(back**2) - mean(back) ** 2 + 0.05)
    found[person[latest], results.test[latest]] = np.column_stack(
        [
            np.full(len(score), 0.25),
            score,
            np.abs(score) - 0.8,
            np.maximum(score - _TAIL, 0),
            np.maximum(-score - _TAIL, 0),
            staleness,
            staleness * score,
            mean(ordered) - score,
            trend / 2,
            (np.maximum.reduceat(ordered, series.starts) - np.minimum.reduceat(ordered, series.starts)) / 2,
        ]
    )
    return found


class _Series:
    """The results in order of person, test and day. One person's results of one test are a series."""

    def __init__(self, histories: Histories, test: np.ndarray) -> None:
        key = histories.person[histories.results.event] * (int(test.max(initial=0)) + 1) + test
        self.order = np.argsort(key, kind="stable")
        is_first = run_starts(key[self.order])
        self.starts, self.number = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        self.latest = self.order[np.append(self.starts, len(key))[1:] - 1]
