"""Find how many subtypes a set of vectors holds.

BIC chooses how many Gaussians describe the density. Embeddings are skewed and heavy-tailed, so one group of people
often takes several. A subtype is therefore a peak of that density, and one that comes back on resampling.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.metrics import adjusted_rand_score

from phevec.analytics.subtypes.gaussians import Grouping, fit_gaussians, groupings
from phevec.analytics.subtypes.mixture import Mixture
from phevec.analytics.subtypes.projection import Projection
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.modeling.method import Vectors

_COVARIANCES = ("tied", "full")
_SMALLEST_SUBTYPE = 15
_RESAMPLED_SHARE = 2 / 3


@dataclass(frozen=True)
class BicPoint:
    components: int
    covariance: str
    bic: float


@dataclass(frozen=True)
class Stability:
    """How well one division into subtypes comes back, judged on the cases that each refit did not see."""

    valley: float
    adjusted_rand: float
    jaccard: list[float]
    """For each subtype, its mean overlap with the most similar subtype of a refit."""


@dataclass(frozen=True)
class Evidence:
    """What the choice of subtypes rests on."""

    bic: list[BicPoint] = field(default_factory=list)
    divisions: list[Stability] = field(default_factory=list)
    """The divisions that were tried, finest first."""
    dimensions: int = 0
    variance_share: float = 0.0

    @property
    def best(self) -> BicPoint | None:
        return min(self.bic, key=lambda point: point.bic, default=None)

    def division(self, count: int) -> Stability | None:
        return next((division for division in self.divisions if len(division.jaccard) == count), None)


def find_subtypes(vectors: Vectors, settings: SubtypeSettings, min_cell_size: int = 11) -> tuple[Mixture, Evidence]:
    """Of the divisions at valleys of the density, the finest that is stable, and about as stable as the best.

    If none is stable, the least unstable.
    """
    cases = vectors.shape[0]
    if cases < settings.min_cases:
        return Mixture.undivided(), Evidence()
    projection = Projection.fit(vectors, settings.dimensions, min_cell_size)
    if projection.dimensions == 0:
        return Mixture.undivided(), Evidence()
    smallest = max(_SMALLEST_SUBTYPE, min_cell_size, math.ceil(settings.min_share * cases))
    most = max(1, min(settings.max_components, cases // max(_SMALLEST_SUBTYPE, min_cell_size)))
    scores = projection.scores(vectors)
    bic = [
        BicPoint(components, covariance, fit_gaussians(scores, components, covariance, settings.seed)[1])
        for components in ([min(settings.count, cases)] if settings.count else range(1, most + 1))
        for covariance in _COVARIANCES
    ]
    evidence = Evidence(bic, [], projection.dimensions, float(projection.variance_share.sum()))
    best = min(bic, key=lambda point: point.bic)
    levels = _levels(vectors, projection, best, min_cell_size, smallest, settings.seed)
    if settings.count:
        levels = levels[:1]
    else:
        levels = [level for level in levels if level[1].smallest >= smallest and level[1].valley < settings.max_valley]
    levels = [level for level in levels if level[1].count > 1]
    if not levels:
        return Mixture.undivided(), evidence

    refits = _refits(vectors, best, min_cell_size, smallest, settings)
    divisions = [_stability(mixture.assign(vectors), grouping, refits) for mixture, grouping in levels]
    weakest = np.array([min(division.jaccard) for division in divisions])
    stable = weakest >= max(settings.min_stability, weakest.max() - settings.stability_margin)
    chosen = stable.argmax() if stable.any() else weakest.argmax()
    return levels[chosen][0], replace(evidence, divisions=divisions)


def _levels(
    vectors: Vectors, projection: Projection, form: BicPoint, min_cell_size: int, smallest: int, seed: int
) -> list[tuple[Mixture, Grouping]]:
    """One fit, divided into ever fewer subtypes. Subtype 1 is the largest."""
    scores = projection.scores(vectors)
    gaussians, _ = fit_gaussians(scores, form.components, form.covariance, seed)
    # A component fitted to a few outliers is dropped, because its mean would disclose them.
    members = gaussians.members(scores)
    gaussians = gaussians.take(np.flatnonzero(members >= min(min_cell_size, members.max())))
    members = gaussians.members(scores)
    levels = []
    for grouping in groupings(gaussians, members, smallest):
        rank = np.argsort(np.argsort(-np.bincount(grouping.group_of, members), kind="stable"))
        levels.append((Mixture(projection, gaussians, rank[grouping.group_of] + 1), grouping))
    return levels


_Refit = tuple[np.ndarray, dict[int, np.ndarray]]
"""The cases left out, and their subtypes under each number of subtypes."""


def _refits(
    vectors: Vectors, form: BicPoint, min_cell_size: int, smallest: int, settings: SubtypeSettings
) -> list[_Refit]:
    rng = np.random.default_rng(settings.seed)
    cases = vectors.shape[0]
    min_cell_size, smallest = (math.ceil(_RESAMPLED_SHARE * size) for size in (min_cell_size, smallest))
    refits = []
    for _ in range(settings.resamples):
        seen, unseen = np.split(rng.permutation(cases), [round(_RESAMPLED_SHARE * cases)])
        sample, left_out = vectors[seen], vectors[unseen]
        projection = Projection.fit(sample, settings.dimensions, min_cell_size)
        if projection.dimensions:
            levels = _levels(sample, projection, form, min_cell_size, smallest, int(rng.integers(2**31)))
            refits.append((unseen, {mixture.count: mixture.assign(left_out) for mixture, _ in levels}))
        else:
            refits.append((unseen, {1: Mixture.undivided().assign(left_out)}))
    return refits


def _stability(subtype: np.ndarray, grouping: Grouping, refits: list[_Refit]) -> Stability:
    """Cluster-wise Jaccard stability (Hennig, 2007). A refit that lost components offers its finest division."""
    rand, overlaps = [], []
    for unseen, by_count in refits:
        ours, theirs = subtype[unseen], by_count[min(grouping.count, max(by_count))]
        shared = np.zeros((grouping.count, grouping.count))
        np.add.at(shared, (ours - 1, theirs - 1), 1)
        either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
        overlaps.append((shared / np.maximum(either, 1)).max(axis=1))
        rand.append(adjusted_rand_score(ours, theirs))
    return Stability(grouping.valley, float(np.mean(rand)), np.mean(overlaps, axis=0).tolist())
