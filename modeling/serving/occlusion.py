"""What each code does to a score: encode the history again without it. It works for every method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from phevec.histories import Histories, run_starts
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model

Score = Callable[[Vectors, np.ndarray], np.ndarray]
"""One number or a row of them for each vector, given the position of the person whose vector it is."""
MAX_CODES = 2000
_EVENTS_AT_ONCE = 1_000_000


class Occlusion(NamedTuple):
    """One entry for each person and distinct code."""

    person: np.ndarray
    code: np.ndarray
    n_dates: np.ndarray
    effect: np.ndarray
    """The score with the code, less the score without. It is NaN for a person's only code, which leaves no vector."""


def code_effects(model: Model, people: Histories, score: Score) -> pd.DataFrame:
    """For each person and `code`, its `n_dates` and its `effect` on a score that is one number."""
    _, code, n_dates, effect = occlude(model, people, score)
    return pd.DataFrame({"code": code, "n_dates": n_dates, "effect": effect.ravel()})


def occlude(model: Model, people: Histories, score: Score) -> Occlusion:
    people = model.vocabulary.without_ignored(people)
    pairs, n_dates = np.unique(people.person * len(people.names) + people.token, return_counts=True)
    person, token = np.divmod(pairs, len(people.names))
    yearly = None if model.encoder.years_accumulate else model.encoder.encode_years(model.vocabulary.tokenize(people))
    whole = model.encode(people) if yearly is None else model.encoder.pool_years(people, yearly)
    scores = score(whole, np.arange(len(people)))
    effects = np.full((len(pairs), *scores.shape[1:]), np.nan)
    removable = np.flatnonzero(np.bincount(person)[person] > 1)
    batch = np.cumsum(people.lengths[person[removable]]) // _EVENTS_AT_ONCE
    for rows in np.split(removable, np.flatnonzero(run_starts(batch)))[1:]:
        copies = people.take(person[rows])
        copies = copies.only(copies.token != token[rows][copies.person])
        without = model.encode(copies) if yearly is None else _reencoded(model, copies, person[rows], people, yearly)
        effects[rows] = scores[person[rows]] - score(without, person[rows])
    return Occlusion(person, people.names.take(token).to_numpy(zero_copy_only=False), n_dates, effects)


def _reencoded(model: Model, copies: Histories, copy_of: np.ndarray, people: Histories, yearly: Vectors) -> Vectors:
    """Where a year's vector sees that year alone, only the years that lost an event need to be encoded again."""
    old, new = people.years, copies.years
    origin = np.searchsorted(old.person * 100_000 + old.year, copy_of[new.person] * 100_000 + new.year)
    vectors, changed = yearly[origin], new.stop - new.start < (old.stop - old.start)[origin]
    if changed.any():
        vectors[changed] = model.encode(copies.take(new.person[changed], new.start[changed], new.stop[changed]))
    return model.encoder.pool_years(copies, vectors)


def cosine_to(direction: np.ndarray) -> Score:
    unit = direction / np.linalg.norm(direction)
    return lambda vectors, _: vectors @ unit / np.sqrt((vectors**2).sum(axis=1))
