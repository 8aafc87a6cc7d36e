"""A weighted sum of Gaussian densities: fitting it, and finding its peaks."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Self

import numpy as np
from scipy.special import logsumexp
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

# A floor on every variance, as a share of the first principal component's. Many cases can have one and the same vector.
_VARIANCE_FLOOR = 1e-3
_STARTS, _MOST_STEPS, _TOLERANCE = 3, 100, 1e-3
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
        whitening = np.linalg.inv(roots)
        whitened = whitening @ points.T
        whitened -= whitening @ self.means[:, :, None]
        log_volumes = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        return np.log(self.weights) - log_volumes - np.einsum("kdn,kdn->kn", whitened, whitened).T / 2

    def members(self, points: np.ndarray) -> np.ndarray:
        """For each component, the number of points for which it is the most probable."""
        return np.bincount(self.log_terms(points).argmax(axis=1), minlength=len(self))

    def take(self, components: np.ndarray) -> Self:
        weights = self.weights[components]
        return type(self)(weights / weights.sum(), self.means[components], self.covariances[components])


def fit_gaussians(points: np.ndarray, components: int, covariance: str, seed: int) -> tuple[Gaussians, float]:
    """The fit and its BIC. `covariance` is `tied` or `full`.

    It equals scikit-learn's `GaussianMixture`, which loops over the components and takes three times as long.
    """
    points, draws, fits = np.asfortranarray(points), np.random.RandomState(seed), []
    for _ in range(_STARTS if components > 1 else 1):
        # With fewer distinct points than components, some stay empty, and BIC then rejects the fit.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            clusters = KMeans(components, n_init=1, random_state=draws).fit(points).labels_
        fits.append(_expectation_maximisation(points, np.eye(components)[:, clusters], covariance))
    best, _ = max(fits, key=lambda fit: fit[1])
    cases, width = points.shape
    parameters = components * (width + 1) - 1 + (components if covariance == "full" else 1) * width * (width + 1) / 2
    deviance = cases * width * np.log(2 * np.pi) - 2 * logsumexp(best.log_terms(points), axis=1).sum()
    return best, float(deviance + parameters * np.log(cases))


def gaussians_of(points: np.ndarray, group: np.ndarray, count: int) -> Gaussians:
    """One for each known group, numbered from 0, with a shared covariance."""
    return _most_likely(points, np.eye(count)[:, group], "tied")


def _expectation_maximisation(points: np.ndarray, shares: np.ndarray, covariance: str) -> tuple[Gaussians, float]:
    """From each component's `shares` of the points, to a fit and its mean log likelihood."""
    gaussians, likelihood = _most_likely(points, shares, covariance), -np.inf
    for _ in range(_MOST_STEPS):
        terms = gaussians.log_terms(points).T
        highest = terms.max(axis=0)
        densities = np.exp(terms - highest)
        totals = densities.sum(axis=0)
        gaussians = _most_likely(points, densities / totals, covariance)
        previous, likelihood = likelihood, np.mean(np.log(totals) + highest)
        if abs(likelihood - previous) < _TOLERANCE:
            break
    return gaussians, likelihood


def _most_likely(points: np.ndarray, shares: np.ndarray, covariance: str) -> Gaussians:
    sizes = shares.sum(axis=1) + 10 * np.finfo(float).eps
    weights, means = sizes / sizes.sum(), shares @ points / sizes[:, None]
    covariances = (shares[:, None] * points.T) @ points / sizes[:, None, None] - means[:, None] * means[:, :, None]
    if covariance == "tied":
        covariances[:] = np.average(covariances, axis=0, weights=weights)
    return Gaussians(weights, means, covariances + _VARIANCE_FLOOR * np.eye(points.shape[1]))


@dataclass(frozen=True)
class Grouping:
    """Components gathered into groups."""

    group_of: np.ndarray
    valley: float
    """Upper bound of the density at the shallowest pass between two groups, as a share of the lower one's peak."""
    smallest: int
    """Members of the smallest group."""
    lacks_pattern: bool = False
    """Valleys set the groups apart, but some two do not differ by a pattern of codes."""

    @property
    def count(self) -> int:
        return int(self.group_of.max()) + 1


def groupings(
    gaussians: Gaussians,
    members: np.ndarray,
    min_members: int,
    max_valley: float = 0,
    pattern: Callable[[tuple[int, ...], tuple[int, ...]], float] = lambda one, other: 1,
) -> list[Grouping]:
    """From every component alone down to one group, merging each time the two groups that are least apart.

    A group with fewer than `min_members` is merged first. A pass is measured against the peaks of whole groups,
    so a thin component that lies between two peaks joins one of them and does not chain them together.
    Once every valley is below `max_valley`, two groups whose `pattern` is negative are merged, the lowest first.
    """
    passes = _log_passes(gaussians)
    peaks, pattern = np.diagonal(passes), cache(pattern)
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
        smallest = int(np.bincount(group_of, members).min())
        is_apart = valley < max_valley and smallest >= min_members
        alike = [pair for pair in pairs if is_apart and pattern(*map(tuple, pair)) < 0]
        found.append(Grouping(group_of, valley, smallest, bool(alike)))
        if not pairs:
            return found
        with_small = [pair for pair in pairs if min(members[group].sum() for group in pair) < min_members]
        first, second = (
            min(alike, key=lambda pair: pattern(*map(tuple, pair)))
            if alike
            else max(with_small or pairs, key=closeness)
        )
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
