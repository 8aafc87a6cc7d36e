"""`boosting`: the sparse columns that boosted trees read. The trees themselves are its probes, one set per target."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from phevec.histories import Histories, offsets_of, run_starts
from phevec.modeling.method import Corpus, Encoder, Journal, Method, MethodSettings
from phevec.modeling.vocabulary import UNKNOWN, Vocabulary

if TYPE_CHECKING:
    from scipy import sparse

_DAYS_PER_YEAR = 365.25
_SPANS = ("TIME:age", "TIME:since first event", "TIME:since last event")
_ANY_EVENT = "EVENT:any"
_LEAST_SPREAD = 0.01


class BoostingSettings(MethodSettings):
    """What the trees see. Their own settings are chosen on validation people, for each target."""

    windows: tuple[Annotated[int, Field(ge=1)], ...] = Field((30, 365, 1826), max_length=12)
    """Codes are counted in the last so many days up to the index date, and in the whole history."""


class BoostingEncoder(Encoder):
    """Counts in each window, then the latest value of each test, then `_SPANS`. Every entry is positive."""

    is_sparse = True
    reads_age = True

    def __init__(self, vocabulary: Vocabulary, settings: BoostingSettings, arrays: Mapping[str, np.ndarray]) -> None:
        self._vocabulary, self._arrays = vocabulary, dict(arrays)
        self._windows = [*sorted(set(settings.windows)), np.inf]
        # Named through the vocabulary, where a kit marks a site's own codes so that they match none elsewhere.
        pairs = json.loads(arrays["tests"].tobytes())
        self._tests = {f"{vocabulary.names[token]}|{unit}": column for column, (token, unit) in enumerate(pairs)}
        self._centre, self._spread = arrays["scales"].reshape(len(pairs), 2).T

    @property
    def dimension(self) -> int:
        return len(self._windows) * (len(self._vocabulary) + 1) + len(self._tests) + len(_SPANS)

    @cached_property
    def column_names(self) -> Sequence[str]:
        suffixes = [*(f" in {days} days" for days in self._windows[:-1]), ""]
        counts = [name + suffix for suffix in suffixes for name in (*self._vocabulary.names, _ANY_EVENT)]
        return [*counts, *(f"{name.removesuffix('|')} latest" for name in self._tests), *_SPANS]

    @property
    def tests(self) -> Sequence[str]:
        return list(self._tests)

    def arrays(self) -> dict[str, np.ndarray]:
        return self._arrays

    def encode(self, histories: Histories) -> "sparse.csr_array":
        from scipy import sparse

        now = histories.now
        ago = np.column_stack([histories.birth_day, histories.day[histories.offsets[:-1]], histories.last_day])
        # Today counts as a day, since a zero would be read as missing.
        spans = np.log1p((np.maximum(now[:, None] - ago, 0) + 1) / _DAYS_PER_YEAR)
        parts = [self._counts(histories, now), self._latest(histories), sparse.csr_array(spans)]
        vectors = sparse.hstack(parts, format="csr", dtype=np.float32)
        vectors.sort_indices()
        return vectors

    def _counts(self, histories: Histories, now: np.ndarray) -> "sparse.csr_array":
        """log(1 + dates). Two codes of one phecode on one day count once for it."""
        from scipy import sparse

        width, windows = len(self._vocabulary) + 1, len(self._windows)
        lines = [[*(self._vocabulary.lineage_of(code) or [UNKNOWN]), width - 1] for code in histories.names.to_pylist()]
        tokens = np.array([token for line in lines for token in line], np.int32)
        rolled_up = _ones(tokens, offsets_of(np.array([len(line) for line in lines], np.int64)), width)
        first = np.flatnonzero(run_starts(histories.person, histories.day))
        by_date = _ones(histories.token, np.append(first, len(histories.token)), len(lines)) @ rolled_up
        by_date.data[:] = 1
        person = histories.person[first]
        date, window = np.nonzero((now[person] - histories.day[first])[:, None] < self._windows)
        entries = np.ones(len(date), np.float32), (person[date] * windows + window, date)
        counts = sparse.csr_array(entries, shape=(len(histories) * windows, len(first))) @ by_date
        shift = np.repeat(np.arange(counts.shape[0]) % windows * width, np.diff(counts.indptr))
        side_by_side = np.log1p(counts.data), counts.indices + shift, counts.indptr[::windows].copy()
        return sparse.csr_array(side_by_side, shape=(len(histories), windows * width))

    def _latest(self, histories: Histories) -> "sparse.csr_array":
        """Values in their own order, between 0 and 2, with the usual one at 1. Only a missing test is zero."""
        from scipy import sparse

        person, test, value = _latest_results(histories)
        column = np.array([self._tests.get(name, -1) for name in histories.results.names.to_pylist()], int)[test]
        person, column, value = person[column >= 0], column[column >= 0], value[column >= 0]
        score = (value - self._centre[column]) / self._spread[column]
        entries = 1 + score / (1 + np.abs(score)), (person, column)
        return sparse.csr_array(entries, shape=(len(histories), len(self._tests)))


def _ones(columns: np.ndarray, offsets: np.ndarray, width: int) -> "sparse.csr_array":
    from scipy import sparse

    return sparse.csr_array((np.ones(len(columns), np.float32), columns, offsets), shape=(len(offsets) - 1, width))


def _latest_results(histories: Histories) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Person, test and the inverse hyperbolic sine of the value, which tames outliers and keeps zero and signs."""
    results = histories.results
    person = histories.person[results.event]
    backwards = np.unique((person * len(results.names) + results.test)[::-1], return_index=True)[1]
    last = len(person) - 1 - backwards
    return person[last], results.test[last], np.arcsinh(results.value[last].astype(np.float64))


def _fit(corpus: Corpus, settings: BoostingSettings, journal: Journal) -> BoostingEncoder:
    """Learns the rounded mean and spread of each test in each unit that enough people have."""
    vocabulary = corpus.vocabulary
    tokens = {name: token for token, name in enumerate(vocabulary.names) if name.startswith("LAB:")}
    moments: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for histories in corpus.stream("train") if tokens else ():
        _, test, value = _latest_results(histories)
        names = histories.results.names.to_pylist()
        sums = np.column_stack([np.bincount(test, value**power, len(names)) for power in range(3)])
        for name, found in zip(names, sums, strict=True):
            moments[name] += found
    pairs, scales = [], []
    for name, (people, total, squares) in sorted(moments.items()):
        code, _, unit = name.rpartition("|")
        if people >= corpus.min_people and code in tokens:
            pairs.append((tokens[code], unit))
            scales.append((total / people, max(squares / people - (total / people) ** 2, _LEAST_SPREAD**2) ** 0.5))
    arrays = {"tests": np.frombuffer(json.dumps(pairs).encode(), np.uint8), "scales": np.round(scales, 2).ravel()}
    return BoostingEncoder(vocabulary, settings, arrays)


BOOSTING = Method("boosting", BoostingSettings, _fit, BoostingEncoder, reads_lineage=True)
