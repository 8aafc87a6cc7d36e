"""Many logistic regressions on one design, solved together, with Firth's correction where the data are separated."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

_TOLERANCE = 1e-7
_PLAIN_STEPS, _FIRTH_STEPS = 25, 200
_LONGEST_STEP = 5.0
# A batch of this many outcome values keeps its working arrays in the processor's cache.
_BATCH_VALUES = 100_000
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
    solver = _Solver(design)
    size = max(_FEWEST_OUTCOMES, _BATCH_VALUES // len(design))
    found = np.empty((4, outcomes.shape[0]))
    for start in range(0, outcomes.shape[0], size):
        batch = outcomes[start : start + size]
        found[:, start : start + size] = solver.effects(batch if isinstance(batch, np.ndarray) else batch.toarray())
    return Effects(found[0], found[1], found[2], found[3].astype(bool))


@dataclass
class _Fits:
    coefficients: np.ndarray
    variance: np.ndarray
    """Of the last coefficient."""
    objective: np.ndarray
    converged: np.ndarray


class _Solver:
    """Newton's method. With the products of the design's columns at hand, all information matrices are one product."""

    def __init__(self, design: np.ndarray) -> None:
        self.design = np.ascontiguousarray(design, dtype=np.float64)
        self.width = design.shape[1]
        self.upper = np.triu_indices(self.width)
        self.products = self.design[:, self.upper[0]] * self.design[:, self.upper[1]]
        self.product_of = np.empty((self.width, self.width), int)
        self.product_of[self.upper] = self.product_of[self.upper[::-1]] = np.arange(self.products.shape[1])
        self.binary = np.isin(design, (0, 1)).all(axis=0) & (np.ptp(design, axis=0) > 0)

    def effects(self, outcomes: np.ndarray) -> np.ndarray:
        totals = outcomes.astype(np.float64) @ self.design
        start = np.zeros_like(totals)
        start[:, 0] = np.log((totals[:, 0] + 0.5) / (len(self.design) - totals[:, 0] + 0.5))
        found = np.full((4, len(totals)), np.nan)
        firth = self._has_empty_cell(totals)

        rows = np.flatnonzero(~firth)
        plain = self._maximise(totals[rows], start[rows], penalised=False, free=self.width)
        estimate = plain.coefficients[:, -1]
        found[:3, rows] = estimate, np.sqrt(plain.variance), chdtrc(1, estimate**2 / plain.variance)
        firth[rows[~plain.converged]] = True

        rows = np.flatnonzero(firth)
        full = self._maximise(totals[rows], start[rows], penalised=True, free=self.width)
        null = self._maximise(totals[rows], start[rows], penalised=True, free=self.width - 1)
        ratio = np.maximum(2 * (full.objective - null.objective), 0)
        found[:3, rows] = full.coefficients[:, -1], np.sqrt(full.variance), chdtrc(1, ratio)
        found[:3, rows[~(full.converged & null.converged)]] = np.nan
        found[3] = firth
        return found

    def _has_empty_cell(self, totals: np.ndarray) -> np.ndarray:
        """The usual kind of separation, seen without fitting. Any other kind shows as a failure to converge."""
        members = self.design[:, self.binary].sum(axis=0)
        inside = totals[:, self.binary]
        outside = totals[:, :1] - inside
        cells = (inside, members - inside, outside, len(self.design) - members - outside)
        return (np.hstack(cells) == 0).any(axis=1)

    def _maximise(self, totals: np.ndarray, start: np.ndarray, *, penalised: bool, free: int) -> _Fits:
        """Only the first `free` coefficients move, while the penalty is always that of the whole design."""
        count = len(totals)
        fits = _Fits(start.copy(), np.full(count, np.nan), np.full(count, -np.inf), np.zeros(count, bool))
        step = np.zeros_like(start)
        active = np.arange(count)
        for _ in range(_FIRTH_STEPS if penalised else _PLAIN_STEPS):
            if not len(active):
                break
            trial = fits.coefficients[active] + step[active]
            objective, score, curvature, variance = self._evaluate(totals[active], trial, penalised)
            # A step that lowers the objective by more than rounding error is tried again at half the length.
            better = objective >= fits.objective[active] - 1e-12 * np.abs(objective)
            step[active[~better]] /= 2
            moved = active[better]
            fits.coefficients[moved], fits.objective[moved] = trial[better], objective[better]
            fits.variance[moved] = variance[better]
            newton = np.linalg.solve(curvature[better, :free, :free], score[better, :free, None])[:, :, 0]
            length = np.abs(newton).max(axis=1, initial=0)
            step[moved, :free] = newton * (_LONGEST_STEP / np.maximum(length, _LONGEST_STEP))[:, None]
            fits.converged[moved] = length < _TOLERANCE
            active = active[~fits.converged[active]]
        return fits

    def _evaluate(self, totals: np.ndarray, coefficients: np.ndarray, penalised: bool) -> tuple[np.ndarray, ...]:
        """The objective, its gradient, the matrix that a step divides by, and the last coefficient's variance."""
        odds = np.minimum(coefficients @ self.design.T, 500)
        np.exp(odds, out=odds)
        against = odds + 1
        objective = (totals * coefficients).sum(axis=1) - np.log(against).sum(axis=1)
        np.reciprocal(against, out=against)
        risk = np.multiply(odds, against, out=odds)
        weight = risk * against
        information = self._gram(weight)
        covariance = np.linalg.inv(information)
        if not penalised:
            return objective, totals - risk @ self.design, information, covariance[:, -1, -1]
        folded = (2 * covariance - covariance * np.eye(self.width))[:, *self.upper]
        leverage = weight * (folded @ self.products.T)
        score = totals + (leverage * (0.5 - risk) - risk) @ self.design
        objective += np.linalg.slogdet(information).logabsdet / 2
        # Firth's fit is a plain fit to data with `leverage` added to each row's weight.
        return objective, score, self._gram(weight * (1 + leverage)), covariance[:, -1, -1]

    def _gram(self, weight: np.ndarray) -> np.ndarray:
        gram = (weight @ self.products)[:, self.product_of]
        # On its way to infinity a separated fit's weights vanish. This keeps its matrix invertible.
        return gram + 1e-12 * (1 + gram[:, :1, :1] / 100) * np.eye(self.width)
