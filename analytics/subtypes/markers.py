"""Markers: unrelated conditions of which nearly every case has exactly one.

In a hospital stay the rest of the record may be much the same whichever it is, so that no vector sets the groups apart.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, optimize, sparse, stats

from phevec.analytics.subtypes.cases import Holdings

Markers = list[list[str]]
"""For each group, phecodes of one family. Having any of them is having the marker."""

_MOST_CANDIDATES = 600
_MARKER_PENALTY = 0.01
"""Of two covers that fit alike, this prefers a phecode to its children."""
_KEPT_PER_ROUND, _MOST_KEPT = 0.75, 24
_CHANCE = 1e-3
_WORTH = np.array([0, 1, 0.5])
"""Of a case with no marker, with one, and with more."""


@dataclass(frozen=True)
class Cover:
    markers: Markers
    quality: float
    """The share of the cases that have exactly one, plus half the share that have more."""


def has_markers(held: Holdings, markers: Markers) -> np.ndarray:
    """By case and marker, 0 or 1."""
    members = np.array([held.names.isin(phecodes) for phecodes in markers], float).reshape(
        len(markers), len(held.names)
    )
    return np.minimum(held.matrix @ members.T, 1)


def find_cover(held: Holdings, family: pd.Series, smallest: int) -> Cover | None:
    """The best two or more markers that exclude each other beyond chance. `family` is by phecode."""
    cases, holders = held.matrix.shape[0], held.matrix.sum(axis=0)
    of_family = family.reindex(held.names).to_numpy()
    # A family that all but a few have is the disease itself, and its phecodes are only ways to code it.
    is_own = np.isin(of_family, of_family[holders > cases - smallest])
    candidates = np.flatnonzero((holders >= smallest) & ~is_own)
    candidates = candidates[np.argsort(-holders[candidates], kind="stable")[:_MOST_CANDIDATES]]
    if len(candidates) < 2:
        return None
    matrix = held.matrix[:, candidates].tocsc()
    chosen = candidates[_improved(matrix, _rough_cover(matrix, smallest / 2), smallest / 2)]
    markers = [sorted(own) for _, own in pd.Series(held.names[chosen]).groupby(of_family[chosen])]
    while len(markers) > 1:
        has = has_markers(held, markers)
        # Whole families too, since coding rules make "essential hypertension" and kidney disease exclude each other.
        relatives = has_markers(held, [list(held.names[of_family == family[own[0]]]) for own in markers])
        doubt = np.maximum(_by_chance(has) * len(candidates) ** 2, _by_chance(relatives))
        if doubt.max() < _CHANCE:
            return Cover(markers, float(_worth(has.sum(axis=1)).mean()))
        del markers[doubt.argmax()]
    return None


def _rough_cover(matrix: sparse.csc_array, cost: float) -> np.ndarray:
    """The best of the sets of columns that two relaxations offer.

    In one, the weighted sum of the columns comes closest to 1 in every row, which finds an exact cover. But in long
    records many common codes also add up to about 1. The other weighs a column by how far the rest cancel it.
    """
    gram = (matrix.T @ matrix).toarray() / matrix.shape[0]
    shares = gram.diagonal()
    covariance = gram - np.outer(shares, shares)
    sets = [*_heaviest(gram, shares - _MARKER_PENALTY * shares.min()), *_heaviest(covariance, covariance.diagonal())]
    return max(sets, key=lambda chosen: _worth(matrix @ chosen.astype(float)).sum() - cost * chosen.sum())


def _heaviest(square: np.ndarray, wanted: np.ndarray) -> Iterator[np.ndarray]:
    """Ever fewer columns: those with the largest non-negative weights that bring `square @ weights` to `wanted`."""
    kept = np.arange(len(square))
    while len(kept) > 1:
        root = linalg.cholesky(square[np.ix_(kept, kept)] + 1e-6 * np.eye(len(kept)))
        weights, _ = optimize.nnls(root, linalg.solve_triangular(root, wanted[kept], trans="T"), maxiter=50 * len(kept))
        yield np.isin(np.arange(len(square)), kept[weights > 0])
        kept = kept[np.argsort(-weights, kind="stable")[: min(_MOST_KEPT, int(_KEPT_PER_ROUND * (weights > 0).sum()))]]


def _improved(matrix: sparse.csc_array, chosen: np.ndarray, cost: float) -> np.ndarray:
    """Add, drop or exchange one column at a time while the cover gets better. A column has this `cost`."""
    while True:
        counts = matrix @ chosen.astype(float)
        moves: list[tuple[float, int | None, int | None]] = []
        for dropped in [None, *np.flatnonzero(chosen)]:
            left = counts if dropped is None else counts - matrix[:, [dropped]].toarray().ravel()
            gain = (_worth(left) - _worth(counts)).sum() + cost * (dropped is not None)
            by_adding = np.where(chosen, -np.inf, (_worth(left + 1) - _worth(left)) @ matrix - cost)
            moves += [(gain, dropped, None), (gain + by_adding.max(), dropped, int(by_adding.argmax()))]
        gain, dropped, added = max(moves, key=lambda move: move[0])
        if gain <= 0:
            return chosen
        chosen = chosen ^ np.isin(np.arange(len(chosen)), [one for one in (dropped, added) if one is not None])


def _worth(n_markers: np.ndarray) -> np.ndarray:
    return _WORTH[np.minimum(n_markers, 2).astype(int)]


def _by_chance(has: np.ndarray) -> np.ndarray:
    """For each marker, the probability that an independent condition would meet the others so seldom."""
    another = has.sum(axis=1, keepdims=True) - has > 0
    return stats.hypergeom.cdf((has * another).sum(axis=0), len(has), another.sum(axis=0), has.sum(axis=0))
