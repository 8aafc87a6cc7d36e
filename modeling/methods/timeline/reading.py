"""Histories as the network reads them: each person's distinct codes, with when and how often they came."""

from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from phevec.histories import Histories, offsets_of, run_starts, spans, stable_order
from phevec.modeling.lineage import PHECODE
from phevec.modeling.methods.timeline.network import Inputs
from phevec.modeling.methods.timeline.results import features
from phevec.modeling.vocabulary import UNKNOWN, Vocabulary

_YEAR = 365.25
_RECENCY_DAYS = np.array([1, 30, 120, 365, 1460], np.float32)
_DURATION_DAYS = np.array([90, 365, 1460], np.float32)
_AGES = np.array([0, 1, 5, 12, 18, 25, 35, 45, 55, 65, 75, 85, 100])
_SIZES = np.log([1, 2, 4, 8, 16, 64, 256])
_DAYS_LEFT = np.array([0, 30, 90, 180, 270, 366])
_SILENCE_DAYS = np.array([14, 90, 365, 1460], np.float32)
_RESULTS_SCALE = 0.3
"""Smaller inputs learn more slowly, so that many tests do not drown a few diagnoses."""

TIMINGS = 2 + len(_RECENCY_DAYS) + len(_DURATION_DAYS)
CONTEXTS = 3 * len(_AGES) + 3 * len(_SIZES) + len(_DAYS_LEFT) + len(_SILENCE_DAYS)
"""Without those of tests, which follow."""


@dataclass(frozen=True)
class Lineages:
    """The tokens of each of a batch's codes, and then again with only its phecodes, if it has any."""

    offsets: np.ndarray
    token: np.ndarray

    @classmethod
    def of(cls, vocabulary: Vocabulary, codes: pa.StringArray) -> Self:
        whole = [vocabulary.lineage_of(code) or [UNKNOWN] for code in codes.to_pylist()]
        offsets, token = offsets_of(np.fromiter(map(len, whole), int)), np.fromiter(chain.from_iterable(whole), int)
        code = np.repeat(np.arange(len(whole)), np.diff(offsets))
        is_phecode = pc.starts_with(pa.array(vocabulary.names), PHECODE).to_numpy(zero_copy_only=False)[token]
        kept = is_phecode | (np.bincount(code, is_phecode) == 0)[code]
        lengths = np.concatenate([np.diff(offsets), np.bincount(code[kept])])
        return cls(offsets_of(lengths), np.concatenate([token, token[kept]]))

    @property
    def codes(self) -> int:
        return len(self.offsets) // 2

    def tokens(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """End to end, and how many each code has."""
        lengths = self.offsets[codes + 1] - self.offsets[codes]
        return self.token[spans(self.offsets[codes], lengths)], lengths


@dataclass(frozen=True)
class DistinctCodes:
    """One item for each person and code, in order of person."""

    person: np.ndarray
    code: np.ndarray
    first_day: np.ndarray
    last_day: np.ndarray
    n_dates: np.ndarray
    of_event: np.ndarray

    @classmethod
    def of(cls, histories: Histories) -> Self:
        order = stable_order(histories.person * len(histories.names) + histories.token)
        person, code, day = histories.person[order], histories.token[order], histories.day[order]
        is_first = run_starts(person, code)
        first = np.flatnonzero(is_first)
        n_dates, of_event = np.diff(first, append=len(order)), np.empty_like(order)
        of_event[order] = np.cumsum(is_first) - 1
        return cls(person[first], code[first], day[first], day[first + n_dates - 1], n_dates, of_event)


def read(
    histories: Histories,
    items: DistinctCodes,
    lineages: Lineages,
    tests: int,
    coarse: float = 0,
    random: np.random.Generator | None = None,
) -> Inputs:
    """Results must be normal scores. In training, the share `coarse` of people show phecodes in place of codes."""
    code = items.code
    if random is not None:
        code = code + lineages.codes * (random.random(len(histories)) < coarse)[items.person]
    is_used = np.bincount(code) > 0
    tokens, lengths = lineages.tokens(np.flatnonzero(is_used))
    code, n_codes = (np.cumsum(is_used) - 1)[code], np.bincount(items.person)
    results = _RESULTS_SCALE * features(histories, tests).reshape(len(histories), -1)
    context = np.hstack([_context(histories, n_codes), results], dtype=np.float32)
    weight = (n_codes**-0.5).astype(np.float32)[items.person]
    return Inputs(
        *(torch.as_tensor(part, dtype=torch.int64) for part in (tokens, offsets_of(lengths)[:-1], code, items.person)),
        *map(torch.from_numpy, (_timing(histories, items), weight, context)),
    )


def _timing(histories: Histories, items: DistinctCodes) -> np.ndarray:
    """Items by `TIMINGS`. It is filled a timing at a time, since NumPy is slow on short rows."""
    now, timing = histories.now[items.person], np.empty((TIMINGS, len(items.code)), np.float32)
    timing[0] = np.log(items.n_dates, dtype=np.float32) / 2
    timing[1] = np.clip((items.first_day - histories.birth_day[items.person]) / _YEAR, 0, 100) / 50 - 1
    recency, duration = np.split(timing[2:], [len(_RECENCY_DAYS)])
    for fading, day, days in ((recency, items.last_day, _RECENCY_DAYS), (duration, items.first_day, _DURATION_DAYS)):
        # Past this limit the result is the same, and reached through slow denormal numbers.
        fading[:] = np.exp(np.maximum((day - now).astype(np.float32) / days[:, None], -30)) - 1
    return timing.T


def days_left_in_year(day: np.ndarray) -> np.ndarray:
    return (day.astype("datetime64[D]").astype("datetime64[Y]") + 1).astype("datetime64[D]").astype(np.int64) - 1 - day


def _context(histories: Histories, n_codes: np.ndarray) -> np.ndarray:
    now = histories.now
    age = _between((now - histories.birth_day) / _YEAR, _AGES)
    n_days = np.bincount(histories.person[run_starts(histories.person, histories.day)])
    months = 1 + (now - histories.day[histories.offsets[:-1]]) / 30
    return np.column_stack(
        [
            age,
            *(age * (histories.traits["sex"] == sex)[:, None] for sex in ("female", "male")),
            *(_between(np.log(size), _SIZES) for size in (n_codes, n_days, months)),
            _between(days_left_in_year(now), _DAYS_LEFT),
            1 - np.exp((histories.last_day - now)[:, None] / _SILENCE_DAYS),
        ]
    )


def _between(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Each value as weights on the two knots around it, so that its effect can take any shape."""
    position = np.interp(values, knots, np.arange(len(knots)))
    return np.maximum(1 - np.abs(position[:, None] - np.arange(len(knots))), 0)
