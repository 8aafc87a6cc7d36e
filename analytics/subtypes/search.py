"""Find how many subtypes the cases of a disease hold: by markers, or else in their vectors.

BIC chooses how many Gaussians describe the density. Embeddings are skewed and heavy-tailed, so one group of people
often takes several. A subtype is therefore a peak of that density, with a pattern of codes, that comes back on
resampling.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from phevec.analytics.subtypes.cases import Holdings
from phevec.analytics.subtypes.coherence import coherence
from phevec.analytics.subtypes.gaussians import Gaussians, Grouping, fit_gaussians, gaussians_of, groupings
from phevec.analytics.subtypes.markers import find_cover, has_markers
from phevec.analytics.subtypes.mixture import Mixture
from phevec.analytics.subtypes.projection import Projection
from phevec.analytics.subtypes.resampling import RESAMPLED_SHARE, overlaps, resamples
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.modeling.method import Vectors

_COVARIANCES = ("tied", "full")
_SMALLEST_SUBTYPE = 15
_SAME_GROUPS = 0.97
"""The adjusted Rand index from which two divisions count as one."""


@dataclass(frozen=True)
class BicPoint:
    components: int
    covariance: str
    bic: float


@dataclass(frozen=True)
class Stability:
    """How well one division into subtypes comes back, judged on the cases that each refit did not see."""

    valley: float | None
    """None for a division by markers."""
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
    cover: float | None = None
    """For a division by markers, which needs no BIC: the share with exactly one, plus half the share with more."""
    lacks_pattern: bool = False
    """Some clusters lay apart, and were merged because no pattern of codes told them apart."""

    @property
    def best(self) -> BicPoint | None:
        return min(self.bic, key=lambda point: point.bic, default=None)

    def division(self, count: int) -> Stability | None:
        return next((division for division in self.divisions if len(division.jaccard) == count), None)


@dataclass(frozen=True)
class Sample:
    """The cases that are divided. With vectors alone there are no markers, and any valley counts."""

    vectors: Vectors
    held: Holdings | None = None
    codes: sparse.csr_array | None = None

    def __len__(self) -> int:
        return int(self.vectors.shape[0])

    def take(self, cases: np.ndarray) -> Self:
        held = None if self.held is None else self.held.take(cases)
        return type(self)(self.vectors[cases], held, None if self.codes is None else self.codes[cases])


def find_subtypes(
    vectors: Vectors,
    settings: SubtypeSettings,
    min_cell_size: int = 11,
    *,
    held: Holdings | None = None,
    family: pd.Series | None = None,
    codes: sparse.csr_array | None = None,
) -> tuple[Mixture, Evidence]:
    """`held` and `codes` are those of `Cases`, and `family` is by phecode."""
    sample = Sample(vectors, held, codes)
    if len(sample) < settings.min_cases:
        return Mixture.undivided(), Evidence()
    smallest = max(_SMALLEST_SUBTYPE, min_cell_size, math.ceil(settings.min_share * len(sample)))
    search = _Search(settings, min_cell_size, smallest)
    marked = None if family is None or settings.count else search.by_markers(sample, family)
    if marked is None or held is None:
        return search.by_valleys(sample)
    is_plain = has_markers(held, marked[0].markers).sum(axis=1) == 1
    if is_plain.all():
        return marked
    # Where the vectors hold the same groups, they are the better judge of a case whose marker was never coded.
    mixture, evidence = search.by_valleys(sample)
    division = evidence.division(marked[0].count)
    is_stable = division and mixture.count == marked[0].count and min(division.jaccard) >= settings.min_stability
    agreement = adjusted_rand_score(mixture.assign(vectors)[is_plain], marked[0].assign(vectors, held)[is_plain])
    return (mixture, evidence) if is_stable and agreement >= _SAME_GROUPS else marked


@dataclass(frozen=True)
class _Search:
    settings: SubtypeSettings
    min_cell_size: int
    smallest: int
    """The fewest members of a subtype."""

    def by_markers(self, sample: Sample, family: pd.Series) -> tuple[Mixture, Evidence] | None:
        """None unless they are good enough, and stable."""
        mixture, cover = self._marked(sample, family)
        if cover < self.settings.min_cover:
            return None
        # A subtype at the limit of size would be under it in half of the refits.
        lenient = replace(self._for_refits, smallest=math.ceil(self._for_refits.smallest / 2))
        (division,) = self._stability(sample, [(mixture, None)], lambda seen: [lenient._marked(seen, family)[0]])
        if min(division.jaccard) < self.settings.min_stability:
            return None
        projection = mixture.projection
        evidence = Evidence([], [division], projection.dimensions, float(projection.variance_share.sum()))
        # An exact share would give back a count.
        return mixture, replace(evidence, cover=min(0.95, math.floor(20 * cover + 1e-9) / 20))

    def by_valleys(self, sample: Sample) -> tuple[Mixture, Evidence]:
        """Of the divisions at valleys of the density, the finest that is stable, and about as stable as the best.

        If none is stable, the least unstable.
        """
        settings = self.settings
        projection = Projection.fit(sample.vectors, settings.dimensions, self.min_cell_size)
        if projection.dimensions == 0:
            return Mixture.undivided(), Evidence()
        most = max(1, min(settings.max_components, len(sample) // max(_SMALLEST_SUBTYPE, self.min_cell_size)))
        scores = projection.scores(sample.vectors)
        fits = {
            (components, covariance): fit_gaussians(scores, components, covariance, settings.seed)
            for components in ([min(settings.count, len(sample))] if settings.count else range(1, most + 1))
            for covariance in _COVARIANCES
        }
        form = min(fits, key=lambda form: fits[form][1])
        levels = self._levels(sample, projection, fits[form][0])
        evidence = Evidence(
            bic=[BicPoint(*tried, bic) for tried, (_, bic) in fits.items()],
            dimensions=projection.dimensions,
            variance_share=float(projection.variance_share.sum()),
            lacks_pattern=any(grouping.lacks_pattern for _, grouping in levels[: 1 if settings.count else None]),
        )
        levels = levels[:1] if settings.count else [level for level in levels if self._is_apart(level[1])]
        candidates = [(mixture, grouping.valley) for mixture, grouping in levels if mixture.count > 1]
        if not candidates:
            return Mixture.undivided(), evidence
        seeds = np.random.default_rng(settings.seed)

        def refit(seen: Sample) -> list[Mixture]:
            search = self._for_refits
            own = Projection.fit(seen.vectors, settings.dimensions, search.min_cell_size)
            if not own.dimensions:
                return [Mixture.undivided()]
            gaussians, _ = fit_gaussians(own.scores(seen.vectors), *form, int(seeds.integers(2**31)))
            return [mixture for mixture, _ in search._levels(seen, own, gaussians)]

        divisions = self._stability(sample, candidates, refit)
        weakest = np.array([min(division.jaccard) for division in divisions])
        stable = weakest >= max(settings.min_stability, weakest.max() - settings.stability_margin)
        chosen = stable.argmax() if stable.any() else weakest.argmax()
        return candidates[chosen][0], replace(evidence, divisions=divisions)

    @property
    def _for_refits(self) -> Self:
        min_cell_size, smallest = (math.ceil(RESAMPLED_SHARE * size) for size in (self.min_cell_size, self.smallest))
        return replace(self, min_cell_size=min_cell_size, smallest=smallest)

    def _is_apart(self, grouping: Grouping) -> bool:
        has_valleys = grouping.smallest >= self.smallest and grouping.valley < self.settings.max_valley
        return has_valleys and not grouping.lacks_pattern

    def _marked(self, sample: Sample, family: pd.Series) -> tuple[Mixture, float]:
        """With the quality of its cover. The vectors place the cases that have no marker, or several."""
        if sample.held is None or (cover := find_cover(sample.held, family, self.smallest)) is None:
            return Mixture.undivided(), 0.0
        has = has_markers(sample.held, cover.markers)
        is_plain = has.sum(axis=1) == 1
        sizes = has[is_plain].sum(axis=0)
        if sizes.min() < self.min_cell_size:
            return Mixture.undivided(), 0.0
        projection = Projection.fit(sample.vectors, self.settings.dimensions, self.min_cell_size)
        scores = projection.scores(sample.vectors)
        gaussians = gaussians_of(scores[is_plain], has[is_plain].argmax(axis=1), len(sizes))
        mixture = Mixture(projection, gaussians, np.arange(len(sizes)) + 1, cover.markers)
        group = mixture.assign(sample.vectors, sample.held) - 1
        if 0 < np.count_nonzero(~is_plain) < self.min_cell_size:
            # The scores sum to zero, so means that leave out a few cases would give back the sum of their scores.
            mixture = replace(mixture, gaussians=gaussians_of(scores, group, len(sizes)))
        return replace(mixture, subtype_of=_numbers(np.bincount(group))), cover.quality

    def _levels(self, sample: Sample, projection: Projection, gaussians: Gaussians) -> list[tuple[Mixture, Grouping]]:
        """One fit, divided into ever fewer subtypes."""
        scores = projection.scores(sample.vectors)
        # A component fitted to a few outliers is dropped, because its mean would disclose them.
        members = gaussians.members(scores)
        gaussians = gaussians.take(np.flatnonzero(members >= min(self.min_cell_size, members.max())))
        component = gaussians.log_terms(scores).argmax(axis=1)
        members = np.bincount(component, minlength=len(gaussians))

        def pattern(one: tuple[int, ...], other: tuple[int, ...]) -> float:
            if sample.codes is None:
                return 1
            found = coherence(sample.codes, np.isin(component, one), np.isin(component, other))
            return found - self.settings.min_coherence

        return [
            (Mixture(projection, gaussians, _numbers(np.bincount(level.group_of, members))[level.group_of]), level)
            for level in groupings(gaussians, members, self.smallest, self.settings.max_valley, pattern)
        ]

    def _stability(
        self,
        sample: Sample,
        candidates: Sequence[tuple[Mixture, float | None]],
        refit: Callable[[Sample], list[Mixture]],
    ) -> list[Stability]:
        """Of each mixture, given with its valley. A refit offers its division that is closest in number."""
        assigned = [mixture.assign(sample.vectors, sample.held) for mixture, _ in candidates]
        rand, jaccard = np.zeros(len(candidates)), [np.zeros(mixture.count) for mixture, _ in candidates]
        for seen, unseen in resamples(len(sample), self.settings):
            offered, left_out = refit(sample.take(seen)), sample.take(unseen)
            for number, (mixture, _) in enumerate(candidates):
                closest = offered[np.argmin([abs(one.count - mixture.count) for one in offered])]
                ours, theirs = assigned[number][unseen], closest.assign(left_out.vectors, left_out.held)
                rand[number] += adjusted_rand_score(ours, theirs)
                jaccard[number] += overlaps(ours, theirs, mixture.count)
        return [
            Stability(valley, float(rand[number] / self.settings.resamples), (total / self.settings.resamples).tolist())
            for number, ((_, valley), total) in enumerate(zip(candidates, jaccard, strict=True))
        ]


def _numbers(sizes: np.ndarray) -> np.ndarray:
    """Subtype 1 is the largest."""
    return np.argsort(np.argsort(-sizes, kind="stable")) + 1
