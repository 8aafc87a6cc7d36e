"""Cut a plane of cases into cells that each hold enough of them. Nothing here sees a subtype."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.cluster.vq import vq
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

SIDE = 1000
"""Coordinates are whole numbers, and the cells' centres span about this many."""

_MOST_CELLS = 100
_REACH = 2.0
"""Of a cell, in root mean square distances of its cases. Evenly filled cells then meet, and only real gaps open."""
_ANGLES = np.linspace(0, 2 * np.pi, 120, endpoint=False)
_RAYS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_RAYS_PER_CORNER = 6


@dataclass(frozen=True)
class MapCells:
    points: np.ndarray
    """The cases, on the scale of the outlines."""
    cell: np.ndarray
    """Of each case."""
    outlines: list[np.ndarray]
    """Closed polygons. Each follows from means over whole cells, so no corner is a case."""

    @classmethod
    def cut(cls, points: np.ndarray, fewest: int, seed: int) -> Self | None:
        """None if there are not enough cases, or places, for two cells."""
        points = points.astype(np.float64)
        count = min(_MOST_CELLS, int(len(points) / (1.3 * fewest)), len(np.unique(points.round(6), axis=0)))
        if count < 2:
            return None
        with threadpool_limits(1):
            centres = KMeans(count, n_init=1, max_iter=30, random_state=seed).fit(points).cluster_centers_
        while (sizes := np.bincount(cell := vq(points, centres)[0], minlength=len(centres))).min() < fewest:
            centres = np.delete(centres, sizes.argmin(), axis=0)
        if len(centres) < 2:
            return None
        centres = np.column_stack([np.bincount(cell, side) / sizes for side in points.T])
        origin, scale = centres.min(axis=0), SIDE / np.ptp(centres, axis=0).max()
        points, centres = (points - origin) * scale, ((centres - origin) * scale).round()
        spread = np.sqrt(np.bincount(cell, ((points - centres[cell]) ** 2).sum(axis=1)) / sizes)
        reach = np.maximum(_REACH * spread, SIDE / 100).round()
        return cls(points, cell, [_outline(centres, own, reach[own]) for own in range(len(centres))])

    @property
    def areas(self) -> np.ndarray:
        sides = (outline.T for outline in self.outlines)
        return np.array([max(abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2, 1) for x, y in sides])


def _outline(centres: np.ndarray, own: int, reach: float) -> np.ndarray:
    """What is nearer to this centre than to any other, and within its reach."""
    others = centres - centres[own]
    towards = _RAYS @ others.T
    borders = np.where(towards > 0, (others**2).sum(axis=1) / (2 * np.maximum(towards, 1e-9)), np.inf)
    borders[:, own] = reach
    side = borders.argmin(axis=1)
    is_corner = (side != np.roll(side, 1)) | (side != np.roll(side, -1))
    is_corner |= (side == own) & (np.arange(len(side)) % _RAYS_PER_CORNER == 0)
    corners = (centres[own] + _RAYS * borders.min(axis=1)[:, None])[is_corner].round()
    return np.vstack([corners, corners[:1]])
