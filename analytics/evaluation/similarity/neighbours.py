"""Exact nearest neighbours by cosine, in bounded memory."""

import numpy as np
from scipy import sparse

from phevec.analytics.evaluation.probes.batches import on_threads
from phevec.analytics.evaluation.probes.design import Vectors

_QUERIES_AT_ONCE = 256
_CANDIDATES_AT_ONCE = 16_384
_GROUP = 32


def nearest(vectors: Vectors, queries: np.ndarray, candidates: np.ndarray, count: int) -> np.ndarray:
    """For each of the rows `queries`, the `count` nearest other rows among `candidates`, nearest first.

    Of equally near ones the earlier in `candidates` wins, as the lower person_id does in `similar_patients`.
    """
    if len(candidates) < count + np.isin(queries, candidates).any():
        raise ValueError("there are fewer candidates than neighbours")
    place = np.full(vectors.shape[0], -1)
    place[candidates] = np.arange(len(candidates))
    starts = range(0, len(candidates), _CANDIDATES_AT_ONCE)
    blocks = [_unit(vectors[candidates[start : start + _CANDIDATES_AT_ONCE]]) for start in starts]

    def search(rows: np.ndarray) -> np.ndarray:
        asked = _unit(vectors[rows]).T
        asked = asked if isinstance(asked, np.ndarray) else asked.toarray(order="C")
        found, cosines = [], []
        for start, block in zip(starts, blocks, strict=True):
            table = block @ asked
            own = np.flatnonzero((start <= place[rows]) & (place[rows] < start + len(table)))
            table[place[rows[own]] - start, own] = -np.inf
            positions, values = _contenders(table, count)
            found.append(start + positions)
            cosines.append(values)
        return candidates[np.take_along_axis(np.hstack(found), _largest(np.hstack(cosines), count), axis=1)]

    parts = [queries[start : start + _QUERIES_AT_ONCE] for start in range(0, len(queries), _QUERIES_AT_ONCE)]
    return np.vstack([np.empty((0, count), candidates.dtype), *on_threads(search, parts, "Finding neighbours")])


def _unit(vectors: Vectors) -> Vectors:
    scale = np.maximum((vectors**2).sum(axis=1, dtype=np.float64), 1e-60) ** -0.5
    scaled = vectors * scale[:, None] if isinstance(vectors, np.ndarray) else sparse.diags_array(scale) @ vectors
    return scaled.astype(np.float32)


def _contenders(table: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each column, in order, the positions and values of some rows among which are its `count` largest.

    Those lie in the `count` groups of rows with the largest maxima, and finding maxima is far cheaper than sorting.
    """
    groups, width = len(table) // _GROUP, table.shape[1]
    maxima = table[: groups * _GROUP].reshape(groups, _GROUP, width).max(axis=1)
    best = np.sort(_largest(maxima.T, count), axis=1)
    rest = np.broadcast_to(np.arange(groups * _GROUP, len(table)), (width, len(table) % _GROUP))
    positions = np.hstack([(best[:, :, None] * _GROUP + np.arange(_GROUP)).reshape(width, -1), rest])
    return positions, table[positions, np.arange(width)[:, None]]


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The positions of each row's largest values, largest first, and the earlier of equal ones first."""
    if values.shape[1] > count:
        least = np.partition(values, -count, axis=1)[:, [-count]]
        above, tied = values > least, values == least
        kept = above | (tied & (np.cumsum(tied, axis=1, dtype=np.int32) <= count - above.sum(axis=1, keepdims=True)))
        positions = np.nonzero(kept)[1].reshape(len(values), count)
    else:
        positions = np.broadcast_to(np.arange(values.shape[1]), values.shape)
    order = np.argsort(-np.take_along_axis(values, positions, axis=1), axis=1, kind="stable")
    return np.take_along_axis(positions, order, axis=1)
