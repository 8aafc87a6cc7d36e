"""Histories as the network reads them: each person's distinct codes, with when and how often they came."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import torch

from phevec.histories import Histories, offsets_of, run_starts, spans
from phevec.modeling.lineage import PHECODE
from phevec.modeling.methods.timeline.network import Inputs
from phevec.modeling.vocabulary import UNKNOWN, Vocabulary

_YEAR = 365.25
_RECENCY_DAYS = np.array([1, 30, 120, 365, 1460], np.float32)
_DURATION_DAYS = np.array([90, 365, 1460], np.float32)
_AGES = np.array([0, 1, 5, 12, 18, 25, 35, 45, 55, 65, 75, 85, 100])
_SIZES = np.log([1, 2, 4, 8, 16, 64, 256])
_DAYS_LEFT = np.array([0, 30, 90, 180, 270, 366])

TIMINGS = 2 + len(_RECENCY_DAYS) + len(_DURATION_DAYS)
CONTEXTS = 3 * len(_AGES) + 3 * len(_SIZES) + len(_DAYS_LEFT)


@dataclass(frozen=True)
class Lineages:
    """The tokens of each of a batch's codes, and then again with only its phecodes, if it has any."""

    offsets: np.ndarray
    token: np.ndarray

    @classmethod
    def of(cls, vocabulary: Vocabulary, codes: pa.StringArray) -> Self:
        whole = [vocabulary.lineage_of(code) or [UNKNOWN] for code in codes.to_pylist()]
        coarse = [[token for token in line if vocabulary.names[token].startswith(PHECODE)] or line for line in whole]
        lines = [*whole, *coarse]
        return cls(offsets_of(np.array(list(map(len, lines)))), np.array([token for line in lines for token in line]))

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
        order = np.argsort(histories.person * len(histories.names) + histories.token, kind="stable")
        person, code, day = histories.person[order], histories.token[order], histories.day[order]
        is_first = run_starts(person, code)
        first = np.flatnonzero(is_first)
        n_dates, of_event = np.diff(first, append=len(order)), np.empty_like(order)
        of_event[order] = np.cumsum(is_first) - 1
        return cls(person[first], code[first], day[first], day[first + n_dates - 1], n_dates, of_event)


def read(
    histories: Histories, lineages: Lineages, coarse: float = 0, random: np.random.Generator | None = None
) -> Inputs:
    """In training, the share `coarse` of the people are shown phecodes in place of their codes."""
    items, now = DistinctCodes.of(histories), histories.last_day
    code = items.code
    if random is not None:
        code = code + lineages.codes * (random.random(len(histories)) < coarse)[items.person]
    used, code = np.unique(code, return_inverse=True)
    tokens, lengths = lineages.tokens(used)
    since_last, since_first = ((now[items.person] - day)[:, None] for day in (items.last_day, items.first_day))
    age_at_first = (items.first_day - histories.birth_day[items.person]) / _YEAR
    timing = np.column_stack(
        [
            np.log(items.n_dates) / 2,
            np.clip(age_at_first, 0, 100) / 50 - 1,
            np.exp(-since_last / _RECENCY_DAYS) - 1,
            np.exp(-since_first / _DURATION_DAYS) - 1,
        ]
    )
    n_codes = np.bincount(items.person)
    return Inputs(
        *(torch.from_numpy(part.astype(np.int64)) for part in (tokens, offsets_of(lengths)[:-1], code, items.person)),
        *(
            torch.from_numpy(part.astype(np.float32))
            for part in (timing, n_codes[items.person] ** -0.5, _context(histories, n_codes))
        ),
    )


def days_left_in_year(day: np.ndarray) -> np.ndarray:
    return (day.astype("datetime64[D]").astype("datetime64[Y]") + 1).astype("datetime64[D]").astype(np.int64) - 1 - day


def _context(histories: Histories, n_codes: np.ndarray) -> np.ndarray:
    now = histories.last_day
    age = _between((now - histories.birth_day) / _YEAR, _AGES)
    n_days = np.bincount(histories.person[run_starts(histories.person, histories.day)])
    months = 1 + (now - histories.day[histories.offsets[:-1]]) / 30
    return np.column_stack(
        [
            age,
            *(age * (histories.traits["sex"] == sex)[:, None] for sex in ("female", "male")),
            *(_between(np.log(size), _SIZES) for size in (n_codes, n_days, months)),
            _between(days_left_in_year(now), _DAYS_LEFT),
        ]
    )


def _between(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Each value as weights on the two knots around it, so that its effect can take any shape."""
    position = np.interp(values, knots, np.arange(len(knots)))
    return np.maximum(1 - np.abs(position[:, None] - np.arange(len(knots))), 0)
