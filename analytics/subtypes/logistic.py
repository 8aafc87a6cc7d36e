"""Many logistic regressions on one design, solved together, with Firth's correction where the data are separated."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

_TOLERANCE, _ROUGH_TOLERANCE = 1e-6, 1e-4
_PLAIN_STEPS, _FIRTH_STEPS, _ROUGH_STEPS = 25, 200, 15
_LONGEST_STEP = 5.0
# A block of this many fitted values keeps its working arrays in the processor's cache.
_BLOCK_VALUES = 200_000
_FEWEST_OUTCOMES = 16


@dataclass(frozen=True)
class Effects:
    """The coefficient of the design's last column, for each outcome. All is NaN where no fit converged."""

    log_odds_ratio: np.ndarray
    standard_error: np.ndarray
    p_value: np.ndarray
    """Wald's test for a plain fit; for Firth's, the penalised likelihood ratio test."""
    firth: np.ndarray


def last_column_effects(design: np.ndarray, outcomes: np.ndarray | sparse.csr_array) -> Effects:
    """`design` has full rank and starts with the intercept. `outcomes` has one row of 0s and 1s per regression."""
    design = np.asarray(design, np.float64)
    # The outcomes enter the likelihood through these sums alone.
    totals = outcomes @ design
    solver, width = _Solver(design), design.shape[1]
    estimate, variance, statistic = np.full((3, len(totals)), np.nan)
    firth = _has_empty_cell(design, totals)

    rows = np.flatnonzero(~firth)
    plain = solver.maximise(totals[rows], penalised=False, free=width)
    estimate[rows], variance[rows] = plain.coefficients[:, -1], plain.variance
    statistic[rows] = estimate[rows] ** 2 / variance[rows]
    firth[rows[~plain.converged]] = True

    rows = np.flatnonzero(firth)
    full, null = (solver.maximise(totals[rows], penalised=True, free=free) for free in (width, width - 1))
    found = (full.coefficients[:, -1], full.variance, np.maximum(2 * (full.objective - null.objective), 0))
    estimate[rows], variance[rows], statistic[rows] = np.where(full.converged & null.converged, found, np.nan)
    return Effects(estimate, np.sqrt(variance), chdtrc(1, statistic), firth)


def _has_empty_cell(design: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The usual kind of separation, seen without fitting. Any other kind shows as a failure to converge."""
    binary = np.isin(design, (0, 1)).all(axis=0) & (np.ptp(design, axis=0) > 0)
    members, inside = design[:, binary].sum(axis=0), totals[:, binary]
    outside = totals[:, :1] - inside
    return (np.hstack([inside, members - inside, outside, len(design) - members - outside]) == 0).any(axis=1)


class _Point(NamedTuple):
    objective: np.ndarray
    score: np.ndarray
    information: np.ndarray


class _Likelihood:
    """In one precision. With the products of the design's columns at hand, all information matrices are one product."""

    def __init__(self, design: np.ndarray, precision: type[np.floating]) -> None:
        self.design = np.ascontiguousarray(design, precision)
        self.columns = self.design.T.copy()
        width = design.shape[1]
        self.upper = np.triu_indices(width)
        self.products = self.columns[self.upper[0]] * self.columns[self.upper[1]]
        self.product_of = np.empty((width, width), int)
        self.product_of[self.upper] = self.product_of[self.upper[::-1]] = np.arange(len(self.products))
        self.largest_logit = np.log(np.finfo(precision).max) / 2
        # On its way to infinity a separated fit's weights vanish. This keeps its matrix invertible.
        self.ridge = float(np.finfo(precision).eps) * len(design) * np.eye(width) / 100

    def at(self, coefficients: np.ndarray, totals: np.ndarray, *, penalised: bool, with_objective: bool) -> _Point:
        size = max(_FEWEST_OUTCOMES, _BLOCK_VALUES // len(self.design))
        blocks = [
            self._block(coefficients[start : start + size].astype(self.design.dtype), penalised, with_objective)
            for start in range(0, len(coefficients), size)
        ]
        objective, score, information = map(np.concatenate, zip(*blocks, strict=True))
        return _Point(objective + (totals * coefficients).sum(axis=1), score + totals, information)

    def _block(self, coefficients: np.ndarray, penalised: bool, with_objective: bool) -> _Point:
        """The terms that do not involve the outcomes."""
        odds = coefficients @ self.columns
        np.exp(np.clip(odds, -self.largest_logit, self.largest_logit, out=odds), out=odds)
        against = odds + 1
        objective = -np.log(against).sum(axis=1) if with_objective else np.zeros(len(odds))
        risk = np.divide(odds, against, out=odds)
        weight = np.divide(risk, against, out=against)
        information = (weight @ self.products.T)[:, self.product_of] + self.ridge
        if penalised:
            covariance = np.linalg.inv(information)
            folded = (covariance * (2 - np.eye(len(self.ridge))))[:, *self.upper].astype(risk.dtype)
            leverage = weight * (folded @ self.products)
            risk -= leverage * (0.5 - risk)
            if with_objective:
                objective += np.linalg.slogdet(information).logabsdet / 2
        return _Point(objective, -(risk @ self.design), information)


@dataclass
class _Fits:
    coefficients: np.ndarray
    variance: np.ndarray
    """Of the last coefficient."""
    objective: np.ndarray
    converged: np.ndarray


class _Solver:
    """Newton's method: cheap steps in single precision find a start, from which guarded ones in double finish."""

    def __init__(self, design: np.ndarray) -> None:
        self.rough, self.exact = _Likelihood(design, np.float32), _Likelihood(design, np.float64)

    def maximise(self, totals: np.ndarray, *, penalised: bool, free: int) -> _Fits:
        """Only the first `free` coefficients move, while the penalty is always that of the whole design."""
        count = len(totals)
        start = self._approach(totals, penalised, free)
        fits = _Fits(start, np.full(count, np.nan), np.full(count, -np.inf), np.zeros(count, bool))
        step, active = np.zeros_like(start), np.arange(count)
        for _ in range(_FIRTH_STEPS if penalised else _PLAIN_STEPS):
            if not len(active):
                break
            trial = fits.coefficients[active] + step[active]
            point = self.exact.at(trial, totals[active], penalised=penalised, with_objective=True)
            # A step that lowers the objective by more than rounding error is tried again at half the length.
            better = point.objective >= fits.objective[active] - 1e-14 * (
                np.abs(point.objective) + len(self.exact.design)
            )
            step[active[~better]] /= 2
            moved, point = active[better], _Point(*(part[better] for part in point))
            fits.coefficients[moved], fits.objective[moved] = trial[better], point.objective
            fits.variance[moved] = np.linalg.inv(point.information)[:, -1, -1]
            step[moved] = _newton_step(point, free)
            fits.converged[moved] = np.abs(step[moved]).max(axis=1) < _TOLERANCE
            active = active[~fits.converged[active]]
        fits.coefficients += step
        return fits

    def _approach(self, totals: np.ndarray, penalised: bool, free: int) -> np.ndarray:
        """Near each maximum, or the intercept alone where unguarded steps do not settle."""
        intercepts = np.zeros_like(totals)
        intercepts[:, 0] = np.log((totals[:, 0] + 0.5) / (len(self.rough.design) - totals[:, 0] + 0.5))
        coefficients, active = intercepts.copy(), np.arange(len(totals))
        for _ in range(_ROUGH_STEPS):
            if not len(active):
                break
            point = self.rough.at(coefficients[active], totals[active], penalised=penalised, with_objective=False)
            step = _newton_step(point, free)
            coefficients[active] += step
            # A plain step squares the error, while one of Firth's only shrinks it.
            active = active[np.abs(step).max(axis=1) >= _ROUGH_TOLERANCE ** (1 if penalised else 0.75)]
        coefficients[active] = intercepts[active]
        return coefficients


def _newton_step(point: _Point, free: int) -> np.ndarray:
    step = np.zeros_like(point.score)
    step[:, :free] = np.linalg.solve(point.information[:, :free, :free], point.score[:, :free, None])[:, :, 0]
    return step * _LONGEST_STEP / np.maximum(np.abs(step).max(axis=1, keepdims=True), _LONGEST_STEP)
