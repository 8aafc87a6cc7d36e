"""A weighted sum of Gaussian densities: fitting it, and finding its peaks."""

import warnings
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

# A floor on every variance, as a share of the first principal component's. Many cases can have one and the same vector.
_VARIANCE_FLOOR = 1e-3
_STARTS = 3
_RIDGE_POINTS = 65
# Between two equal Gaussians with a valley near one half, the log of the valley has a standard error of about
# 2.7 / sqrt(cases), by the delta method. This makes a one-sided 95% bound of it.
_VALLEY_MARGIN = 1.645 * 2.7


@dataclass(frozen=True)
class Gaussians:
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def log_terms(self, points: np.ndarray) -> np.ndarray:
        """The log of each component's weighted density, by point and component, up to one constant."""
        roots = np.linalg.cholesky(self.covariances)
        whitened = (points - self.means[:, None]) @ np.linalg.inv(roots).mT
        log_volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        return np.log(self.weights) - log_volumes - (whitened**2).sum(axis=2).T / 2

    def take(self, components: np.ndarray) -> Self:
        weights = self.weights[components]
        return type(self)(weights / weights.sum(), self.means[components], self.covariances[components])


def fit_gaussians(points: np.ndarray, components: int, covariance: str, seed: int) -> tuple[Gaussians, float]:
    """The fit and its BIC. `covariance` is `tied` or `full`."""
    model = GaussianMixture(
        components,
        covariance_type=covariance,
        reg_covar=_VARIANCE_FLOOR,
        n_init=_STARTS if components > 1 else 1,
        random_state=seed,
    )
    # A surplus component converges slowly or stays empty, and BIC then rejects it.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(points)
    covariances = np.broadcast_to(model.covariances_, (components, points.shape[1], points.shape[1])).copy()
    return Gaussians(model.weights_, model.means_, covariances), float(model.bic(points))


@dataclass(frozen=True)
class Grouping:
    """Components gathered into groups."""

    group_of: np.ndarray
    valley: float
    """Upper bound of the density at the shallowest pass between two groups, as a share of the lower one's peak."""
    smallest: int
    """Members of the smallest group."""

    @property
    def count(self) -> int:
        return int(self.group_of.max()) + 1


def groupings(gaussians: Gaussians, members: np.ndarray, min_members: int) -> list[Grouping]:
    """From every component alone down to one group, merging each time the two groups that are least apart.

    A group with fewer than `min_members` is merged first. A pass is measured against the peaks of whole groups,
    so a thin component that lies between two peaks joins one of them and does not chain them together.
    """
    passes = _log_passes(gaussians)
    peaks = np.diagonal(passes)
    groups = [[component] for component in range(len(gaussians))]

    def closeness(pair: tuple[list[int], list[int]]) -> tuple[float, float]:
        height = passes[np.ix_(*pair)].max()
        return min(0.0, height - min(peaks[group].max() for group in pair)), height

    def valley_bound(pair: tuple[list[int], list[int]]) -> float:
        cases = max(1, sum(members[group].sum() for group in pair))
        return min(1.0, float(np.exp(closeness(pair)[0] + _VALLEY_MARGIN / np.sqrt(cases))))

    found = []
    while True:
        group_of = np.empty(len(gaussians), np.int64)
        for number, group in enumerate(groups):
            group_of[group] = number
        pairs = list(combinations(groups, 2))
        valley = max(map(valley_bound, pairs), default=0.0)
        found.append(Grouping(group_of, valley, int(np.bincount(group_of, members).min())))
        if not pairs:
            return found
        with_small = [pair for pair in pairs if min(members[group].sum() for group in pair) < min_members]
        first, second = max(with_small or pairs, key=closeness)
        groups.remove(second)
        first.extend(second)


def _log_passes(gaussians: Gaussians) -> np.ndarray:
    """The lowest log density on the way between each two means; on the diagonal, the density at the mean.

    The way is their ridgeline (Ray and Lindsay, 2005), on which every peak and saddle of the pair lies.
    """
    precisions = np.linalg.inv(gaussians.covariances)
    pulls = precisions @ gaussians.means[:, :, None]
    along = np.linspace(0, 1, _RIDGE_POINTS)[:, None, None]
    passes = np.diag(logsumexp(gaussians.log_terms(gaussians.means), axis=1))
    for one, other in combinations(range(len(gaussians)), 2):
        ridge = np.linalg.solve(
            (1 - along) * precisions[one] + along * precisions[other], (1 - along) * pulls[one] + along * pulls[other]
        )[:, :, 0]
        # Where the spreads differ greatly the points bunch at one end, and could step over the valley.
        fine = np.linspace(ridge[:-1], ridge[1:], 8).reshape(-1, ridge.shape[1])
        passes[one, other] = passes[other, one] = logsumexp(gaussians.log_terms(fine), axis=1).min()
    return passes
