"""What each code does to a score: encode the history again without it. It works for every method."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from phevec.histories import Histories
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model

Score = Callable[[Vectors], np.ndarray]
"""One number for each vector."""
MAX_CODES = 2000
_EVENTS_AT_ONCE = 1_000_000


def code_effects(model: Model, person: Histories, score: Score) -> pd.DataFrame:
    """For each `code` of one person, its `n_dates` and its `effect`: the score with it, less the score without.

    A person's only code has no effect, since a history without it has no vector.
    """
    tokens, n_dates = np.unique(person.token, return_counts=True)
    effects = np.full(len(tokens), np.nan)
    whole, at_once = score(model.encode(person))[0], max(_EVENTS_AT_ONCE // len(person.token), 1)
    for start in range(0, len(tokens) if len(tokens) > 1 else 0, at_once):
        left_out = tokens[start : start + at_once]
        copies = person.take(np.zeros(len(left_out), int))
        kept = copies.token != left_out[copies.person]
        effects[start : start + at_once] = whole - score(model.encode(copies.only(kept)))
    return pd.DataFrame({"code": person.names.take(tokens).to_pylist(), "n_dates": n_dates, "effect": effects})


def cosine_to(direction: np.ndarray) -> Score:
    unit = direction / np.linalg.norm(direction)
    return lambda vectors: vectors @ unit / np.sqrt((vectors**2).sum(axis=1))
