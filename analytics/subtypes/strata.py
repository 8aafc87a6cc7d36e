"""Strata: equal cuts along the main axes of cases that form no separate groups."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from phevec.analytics.subtypes.projection import Projection
from phevec.analytics.subtypes.resampling import overlaps, resamples
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.modeling.method import Vectors


@dataclass(frozen=True)
class Strata:
    projection: Projection
    """Each axis has unit variance."""
    cuts: np.ndarray
    """By axis, the scores at which the next stratum starts."""

    @classmethod
    def fit(cls, vectors: Vectors, axes: int, count: int, min_cell_size: int) -> Self:
        projection = Projection.fit(vectors, axes, min_cell_size)
        scores = projection.scores(vectors)
        # The long tail points up, so that the high end is the one with something to show.
        scale = np.where((scores**3).sum(axis=0) < 0, -1, 1) / scores.std(axis=0)
        # An exact quantile is one person's score.
        cuts = np.quantile(scores * scale, np.arange(1, count) / count, axis=0).T.round(2)
        axes_, offset = projection.axes * scale, projection.offset * scale
        return cls(Projection(projection.columns, axes_, offset, projection.variance_share), cuts)

    def take(self, axes: np.ndarray) -> Self:
        whole = self.projection
        kept = Projection(whole.columns, whole.axes[:, axes], whole.offset[axes], whole.variance_share[axes])
        return type(self)(kept, self.cuts[axes])

    def assign(self, scores: np.ndarray) -> np.ndarray:
        """By case and axis. Strata count from 1."""
        return (scores[:, :, None] >= self.cuts).sum(axis=2) + 1


def find_strata(vectors: Vectors, settings: SubtypeSettings, min_cell_size: int) -> tuple[Strata, np.ndarray] | None:
    """The stable axes, or else the least unstable, with each stratum's stability. None if the cases cannot be cut."""
    count = settings.strata
    strata = Strata.fit(vectors, settings.axes, count, min_cell_size)
    scores = strata.projection.scores(vectors)
    stratum = strata.assign(scores)
    smallest = (stratum[:, :, None] == np.arange(1, count + 1)).sum(axis=0).min(axis=1)
    # Where many cases have one and the same vector, a stratum can be all but empty.
    if not len(cut := np.flatnonzero(smallest >= min_cell_size)):
        return None
    stability = np.zeros((len(strata.cuts), count))
    for seen, unseen in resamples(len(scores), settings):
        refit = Strata.fit(vectors[seen], settings.axes, count, 1)
        theirs = refit.projection.scores(vectors[unseen])
        for axis, match in zip(*linear_sum_assignment(abs(scores[unseen].T @ theirs), maximize=True), strict=True):
            stability[axis] += overlaps(stratum[unseen, axis], refit.assign(theirs)[:, match], count)
    stability /= settings.resamples
    weakest = stability[cut].min(axis=1)
    kept = cut[weakest >= min(settings.min_stability, weakest.max())]
    return strata.take(kept), stability[kept]
