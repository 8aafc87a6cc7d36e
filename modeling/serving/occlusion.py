"""What each code does to a score: encode the history again without it. It works for every method."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from phevec.histories import Histories, run_starts
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model

Score = Callable[[Vectors, np.ndarray], np.ndarray]
"""One number for each vector, given the position of the person whose vector it is."""
MAX_CODES = 2000
_EVENTS_AT_ONCE = 1_000_000


def code_effects(model: Model, people: Histories, score: Score) -> pd.DataFrame:
    """For each person and `code`, its `n_dates` and its `effect`: the score with it, less the score without.

    A person's only code has no effect, since a history without it has no vector.
    """
    pairs, n_dates = np.unique(people.person * len(people.names) + people.token, return_counts=True)
    person, token = np.divmod(pairs, len(people.names))
    whole, effects = score(model.encode(people), np.arange(len(people))), np.full(len(pairs), np.nan)
    removable = np.flatnonzero(np.bincount(person)[person] > 1)
    batch = np.cumsum(people.lengths[person[removable]]) // _EVENTS_AT_ONCE
    for rows in np.split(removable, np.flatnonzero(run_starts(batch)))[1:]:
        copies = people.take(person[rows])
        without = model.encode(copies.only(copies.token != token[rows][copies.person]))
        effects[rows] = whole[person[rows]] - score(without, person[rows])
    return pd.DataFrame({"code": people.names.take(token).to_pylist(), "n_dates": n_dates, "effect": effects})


def cosine_to(direction: np.ndarray) -> Score:
    unit = direction / np.linalg.norm(direction)
    return lambda vectors, _: vectors @ unit / np.sqrt((vectors**2).sum(axis=1))
