"""Absolute risks under censoring and competing death, from cause-specific hazards that are constant within intervals.

Each cause has one score, a log hazard ratio, which any learner fits by Poisson's loss. An outcome's score is then
corrected between each two horizons, since what foretells a month may not foretell five years.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logit

from phevec.analytics.evaluation.probes.design import Columns
from phevec.analytics.evaluation.probes.fitting import Scorer, Tuner
from phevec.analytics.evaluation.probes.learners import SCORERS, NewLearner, kind_of

_EVEN_INTERVALS = 8
_LEAST_RISK = 1e-9
_LARGEST_SCORE = 20
_FEWEST_TO_CORRECT = 100
"""Training events between two horizons."""
_FEWEST_TO_CENTRE = 20
"""Rows that live through an interval. With fewer, a recalibration goes by those whom the hazards expect there."""
VALIDATION_PRIOR = (0.15, 0.15)
"""Standard deviations of a recalibration's log level and slope. A few validation events then move little."""


class Followed(NamedTuple):
    """Each row's follow-up for one outcome."""

    days: np.ndarray
    """It is 0 for a row that is left out."""
    has_outcome: np.ndarray
    dies_first: np.ndarray

    def take(self, rows: np.ndarray) -> "Followed":
        return Followed(*(values[rows] for values in self))

    def intervals(self, edges: np.ndarray, cause: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Rows by intervals: the share that each lived through, and whether the cause came in it."""
        # An event comes on average in the middle of its day.
        lived = self.days - 0.5 * (self.has_outcome | self.dies_first)
        shares = np.clip((lived[:, None] - edges[:-1]) / np.diff(edges), 0, 1).astype(np.float32)
        ends_here = (edges[:-1] < self.days[:, None]) & (self.days[:, None] <= edges[1:])
        return shares, ends_here & (self.dies_first if cause else self.has_outcome)[:, None]


@dataclass(frozen=True)
class Hazards:
    scores: Scorer
    edges: np.ndarray
    """Of the intervals, in days."""
    baseline: np.ndarray
    """Outcomes by causes (the outcome, then death) by intervals: the cumulative hazard at a score of 0."""
    loading: np.ndarray
    """The same by scores: each one's weight in the log hazard."""
    windows: np.ndarray
    """For each target: its outcome's number, the last day before its time at risk, and its horizon."""

    def logits(self, columns: Columns) -> np.ndarray:
        """Of each target's cumulative incidence."""
        scores, risks = self.scores.logits(columns), np.empty((len(columns.covariates), len(self.windows)))
        for outcome in np.unique(self.windows[:, 0]):
            own, both, free_at_start = self._course(scores, outcome)
            gained = free_at_start * -np.expm1(-both) * own / np.maximum(both, _LEAST_RISK**2)
            incidence = np.pad(gained.cumsum(axis=1), ((0, 0), (1, 0)))
            for target in np.flatnonzero(self.windows[:, 0] == outcome):
                start, end = np.searchsorted(self.edges, self.windows[target, 1:])
                risks[:, target] = incidence[:, end] - incidence[:, start]
        return logit(np.clip(risks, _LEAST_RISK, 1 - _LEAST_RISK))

    def _course(self, scores: np.ndarray, outcome: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows by intervals: the outcome's hazard, that of it or death, and the chance of starting free of both."""
        own, death = (self.baseline[outcome, cause] * _ratios(scores, self.loading[outcome, cause]) for cause in (0, 1))
        both = own + death
        return own, both, np.exp(both - both.cumsum(axis=1))

    def only(self, targets: Sequence[int]) -> Self:
        return replace(self, windows=self.windows.take(targets, axis=0))

    def recalibrated(self, columns: Columns, followed: Mapping[int, Followed], prior: tuple[float, float]) -> Self:
        """With the level and the slope of each hazard fitted to these rows, for the outcomes with these numbers."""
        scores, baseline, loading = self.scores.logits(columns), self.baseline.copy(), self.loading.copy()
        for outcome, own in followed.items():
            free_at_start = self._course(scores, outcome)[2] * (own.days > 0)[:, None]
            for cause in (0, 1):
                shares, happens = own.intervals(self.edges, cause)
                ratios = _ratios(scores, loading[outcome, cause])
                expected, logs = shares * baseline[outcome, cause] * ratios, np.log(ratios)
                # The slope turns about the mean score of those who will have it, also where nobody is followed yet.
                weight = np.where(shares.sum(axis=0) >= _FEWEST_TO_CENTRE, shares, free_at_start) * ratios
                centre = (weight * logs).sum(axis=0) / np.maximum(weight.sum(axis=0), _LEAST_RISK)
                # An interval beyond the outcome's horizons has no hazard, and its events are not judged.
                is_open = np.arange(len(centre)) <= np.flatnonzero(baseline[outcome, cause]).max(initial=-1)
                level, tilt = _level_and_tilt(expected, happens & is_open, logs - centre, prior)
                baseline[outcome, cause] *= np.exp(level - tilt * centre)
                loading[outcome, cause] *= 1 + tilt
        return replace(self, baseline=baseline, loading=loading)

    def arrays(self) -> dict[str, np.ndarray]:
        own = {"edges": self.edges, "baseline": self.baseline, "loading": self.loading, "windows": self.windows}
        return own | {f"{kind_of(self.scores)}/{name}": array for name, array in self.scores.arrays().items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        (kind,) = {name.partition("/")[0] for name in arrays if "/" in name}
        scores = SCORERS[kind].from_arrays({name.partition("/")[2]: array for name, array in arrays.items()})
        if not (
            np.isfinite(arrays["loading"]).all() and 0 <= arrays["baseline"].min() <= arrays["baseline"].max() < np.inf
        ):
            raise ValueError("the hazards are not finite")
        return cls(scores, arrays["edges"], arrays["baseline"], arrays["loading"], arrays["windows"])


def fit_hazards(
    learner: NewLearner,
    columns: Columns,
    train: np.ndarray,
    validation: np.ndarray,
    causes: Sequence[Followed],
    windows: np.ndarray,
    death: int | None,
    min_cell_size: int = 1,
) -> Hazards:
    """`windows` are as in `Hazards`, and number the outcomes among `causes`. So does `death`, if it competes."""
    edges = _edges(windows)
    horizons = [windows[windows[:, 0] == number, 2] for number in range(len(causes))]
    last = [edges[-1] if number == death else own.max() for number, own in enumerate(horizons)]
    seen = np.zeros(len(columns.covariates), bool)
    seen[train] = seen[validation] = True

    def exposures(scores: np.ndarray, spans: Sequence[tuple[int, int, int]], *, with_score: bool) -> np.ndarray:
        found = [_exposure(causes[cause], seen, scores[:, cause], edges, span, with_score) for cause, *span in spans]
        return np.column_stack(found)

    # The shape of a baseline hazard depends on who is left at risk, and the covariates tell most of that.
    whole = [(number, 0, end) for number, end in enumerate(last)]
    plain = Columns(columns.covariates, None)
    marginal = exposures(np.zeros((len(seen), len(causes))), whole, with_score=False)
    by_covariates = Tuner(plain, train, validation).fit(marginal).logits(plain)
    fitter = learner(columns, train, validation)
    scorer = fitter.fit(exposures(by_covariates, whole, with_score=False))
    scores = scorer.logits(columns)
    segments = [
        (number, start, end)
        for number, own in enumerate(horizons)
        for start, end in (pairwise([0, *sorted(own)]) if len(own) > 1 else ())
        if causes[number].take(train).intervals(np.array([start, end]))[1].sum() >= _FEWEST_TO_CORRECT
    ]
    if segments:
        corrections = fitter.fit(exposures(scores, segments, with_score=True), refines=True)
        scorer, scores = scorer.joined([scorer, corrections]), np.hstack([scores, corrections.logits(columns)])

    loading = np.zeros((len(causes), 2, len(edges) - 1, scores.shape[1]))
    for column, (number, start, end) in enumerate([*whole, *segments]):
        loading[number, 0, (start <= edges[:-1]) & (edges[1:] <= end), column] = 1
    baseline = np.zeros(loading.shape[:3])
    outcomes = {number: causes[number] for number in np.unique(windows[:, 0]).tolist()}
    for number, own in outcomes.items():
        loading[number, 1] = 0 if death is None else loading[death, 0]
        reached = edges[edges <= last[number]]
        for cause in (0, 1):
            shares, happens = own.take(train).intervals(reached, cause)
            exposure = (shares * _ratios(scores[train], loading[number, cause, : len(reached) - 1])).sum(axis=0)
            before = 0 if cause else windows[0, 1]
            rates = pooled_rates(happens.sum(axis=0), exposure, reached, windows[:, 1:], min_cell_size, before)
            baseline[number, cause, : len(rates)] = rates
    # Scores flatter the training people, and more so those of a model that was pretrained on their futures.
    held_out = {number: own.take(validation) for number, own in outcomes.items()}
    fitted = Hazards(scorer, edges, baseline, loading, windows)
    return fitted.recalibrated(columns.take(validation), held_out, VALIDATION_PRIOR)


def _edges(windows: np.ndarray) -> np.ndarray:
    """Short intervals at first, where a hazard after an admission or a diagnosis changes fastest."""
    last = int(windows[:, 2].max())
    doubling = 2 ** np.arange((last // _EVEN_INTERVALS).bit_length())
    return np.unique([*doubling, *np.linspace(0, last, _EVEN_INTERVALS + 1).astype(int), *windows[:, 1:].ravel()])


def _ratios(scores: np.ndarray, loading: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(scores @ loading.T, -_LARGEST_SCORE, _LARGEST_SCORE))


def _rates(shares: np.ndarray, happens: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Breslow's estimate of the baseline in each interval."""
    return happens.sum(axis=0) / np.maximum((shares * ratios).sum(axis=0), _LEAST_RISK)


def pooled_rates(
    events: np.ndarray, exposure: np.ndarray, edges: np.ndarray, horizons: np.ndarray, fewest: int, before: int = 0
) -> np.ndarray:
    """As `_rates`, where neighbours share one daily hazard until they have `fewest` events between them.

    The baseline travels in kits, and would otherwise tell on which days a few people had the outcome. A pool runs
    past a horizon only if it must, so that the risk there is kept. It never runs past `before`, the last day before
    the time at risk, since a hazard that was spread over those days would be lost. All small totals give one hazard.
    """
    total, widths = np.append(0, events.cumsum()), np.diff(edges)
    stops, starts = np.union1d(np.flatnonzero(np.isin(edges, horizons)), len(events)), [0]
    for cut in range(1, len(events)):
        ahead = total[-1 if cut in stops else stops[stops > cut][0]] - total[cut]
        if min(total[cut] - total[starts[-1]], ahead) >= fewest or edges[cut] == before:
            starts.append(cut)
    counts, days = (np.add.reduceat(values, starts) for values in (events, exposure * widths))
    daily = np.where((counts > 0) & (counts < fewest), fewest / 2, counts) / np.maximum(days, _LEAST_RISK)
    return np.repeat(daily, np.diff([*starts, len(events)])) * widths


def _exposure(
    followed: Followed, seen: np.ndarray, score: np.ndarray, edges: np.ndarray, span: Sequence[int], with_score: bool
) -> np.ndarray:
    """A learner's labels for the days of `span`. They sum to the number of events, so no intercept is needed."""
    shares, happens = followed.intervals(edges[(span[0] <= edges) & (edges <= span[1])])
    ratio = _ratios(score[:, None], np.ones((1, 1)))
    exposure = shares @ _rates(shares[seen], happens[seen], ratio[seen]) * (ratio[:, 0] if with_score else 1) * seen
    exposure *= happens[seen].sum() / max(exposure.sum(), _LEAST_RISK)
    return np.where(happens.any(axis=1), exposure, -exposure).astype(np.float32)


def _level_and_tilt(
    expected: np.ndarray, happens: np.ndarray, centred: np.ndarray, prior: tuple[float, float]
) -> tuple[float, float]:
    """A Poisson regression of the events on a constant and the centred log hazard, offset by what was expected."""
    kept = (expected > 0) | happens
    design, expected, happens = np.stack([np.ones(kept.sum()), centred[kept]]), expected[kept], happens[kept]
    found, precision = np.zeros(2), 1 / np.square(prior)
    for _ in range(50):
        mean = expected * np.exp(found @ design)
        step = np.linalg.solve(
            (design * mean) @ design.T + np.diag(precision), design @ (happens - mean) - precision * found
        )
        found += step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-8:
            break
    return float(found[0]), float(found[1])
