"""The columns of a logistic or Poisson regression, and its loss for many targets in one pass over the rows."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

Vectors: TypeAlias = np.ndarray | sparse.csr_array
"""One row per person, or per person and year."""

CASE, CONTROL, NEITHER = 1, -1, 0
"""Labels are int8, one row per row of the design and one column per target.

For a hazard they are float32: the row's exposure, with the sign of its label. The loss is then Poisson's.
"""

# A block of rows by a batch of targets stays in the processor's cache between the steps of a pass.
_BLOCK_ROWS = 2048


class Penalty(NamedTuple):
    """The loss gains half of this times each squared weight. The intercept is free."""

    covariates: float
    features: float


class Pass(NamedTuple):
    """One column per target."""

    loss: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    """The Hessian's diagonal, for the intercept and then for the sparse columns."""


Preconditioner = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From gradients, curvatures and the numbers of their targets, approximate Newton steps."""


class Design:
    """An intercept, covariates, then features. Dense columns are centred, and sparse ones stay sparse."""

    def __init__(self, covariates: np.ndarray, features: Vectors | None = None) -> None:
        n_rows, self.n_covariates = covariates.shape
        features = np.empty((n_rows, 0), np.float32) if features is None else features
        self.n_features = features.shape[1]
        is_dense = isinstance(features, np.ndarray)
        dense = np.hstack([np.ones((n_rows, 1)), covariates, *([features] if is_dense else [])], dtype=np.float32)
        self._centre = dense[:, 1:].mean(axis=0, dtype=np.float64).astype(np.float32)
        dense[:, 1:] -= self._centre
        self._blocks = [slice(start, start + _BLOCK_ROWS) for start in range(0, n_rows, _BLOCK_ROWS)]
        self._dense = dense
        self._moments = sum(_gram(dense[block]) for block in self._blocks) / n_rows
        self._sparse = [] if is_dense else [_SparseBlock.of(features[block]) for block in self._blocks]
        self._preconditioners: dict[Penalty, Preconditioner] = {}
        variances = np.diag(self._moments)[1 + self.n_covariates :] if is_dense else _variances(features)
        self.spread = float(variances.sum())
        """The features' total variance."""

    @property
    def width(self) -> int:
        return 1 + self.n_covariates + self.n_features

    @property
    def is_dense(self) -> bool:
        return not self._sparse

    def strengths(self, penalty: Penalty) -> np.ndarray:
        """The penalty of each column."""
        return np.repeat([0, *penalty], [1, self.n_covariates, self.n_features]).astype(np.float32)

    def uncentred(self, weights: np.ndarray) -> np.ndarray:
        """The same model as weights of the columns as they were given."""
        raw = weights.astype(np.float64)
        raw[0] -= self._centre @ raw[1 : 1 + len(self._centre)]
        return raw

    def evaluate(self, weights: np.ndarray, labels: np.ndarray) -> Pass:
        """The negative log-likelihood of each column of `weights`, without the penalty."""
        split, n_targets = self._dense.shape[1], weights.shape[1]
        weights = np.ascontiguousarray(weights)
        loss, gradient = np.zeros(n_targets), np.zeros_like(weights)
        curvature = np.zeros((1 + self.width - split, n_targets), np.float32)
        for number, block in enumerate(self._blocks):
            dense = self._dense[block]
            logits = dense @ weights[:split]
            if self._sparse:
                logits += self._sparse[number].rows @ weights[split:]
            losses, residuals, variances = _terms(logits, labels[block])
            ones = np.ones(len(dense), np.float32)
            loss += ones @ losses
            gradient[:split] += dense.T @ residuals
            curvature[0] += ones @ variances
            if self._sparse:
                gradient[split:] += self._sparse[number].columns @ residuals
                curvature[1:] += self._sparse[number].squares @ variances
        return Pass(loss, gradient, curvature)

    def preconditioner(self, penalty: Penalty) -> Preconditioner:
        """Takes each target's Hessian to be a multiple of one shared matrix, which is then factorised only once."""
        if penalty not in self._preconditioners:
            self._preconditioners[penalty] = self._factorise(penalty)
        return self._preconditioners[penalty]

    def exact_preconditioner(self, penalty: Penalty, weights: np.ndarray, labels: np.ndarray) -> Preconditioner:
        """Each target's own Hessian at `weights`, for a dense design. It costs about `width / 5` passes."""
        hessians = np.zeros((weights.shape[1], self.width, self.width))
        for block in self._blocks:
            dense = self._dense[block]
            *_, variances = _terms(dense @ weights, labels[block])
            for hessian, root in zip(hessians, np.sqrt(variances.T), strict=True):
                weighted = dense * root[:, None]
                hessian += weighted.T @ weighted
        # Inflating the diagonal by more than its rounding error keeps the matrix positive definite.
        hessians *= 1 + 1e-4 * np.eye(self.width)
        inverses = np.linalg.inv(hessians + np.diag(self.strengths(penalty) + 1e-6))

        def apply(gradient: np.ndarray, curvature: np.ndarray, targets: np.ndarray) -> np.ndarray:
            steps = [inverses[target] @ column for target, column in zip(targets, gradient.T, strict=True)]
            return np.stack(steps, axis=1, dtype=np.float32)

        return apply

    def _factorise(self, penalty: Penalty) -> Preconditioner:
        split = self._dense.shape[1]
        scale = np.maximum(self.strengths(penalty)[:split].astype(np.float64), 1e-6) ** -0.5
        values, vectors = np.linalg.eigh(scale[:, None] * self._moments * scale)
        basis, values = scale[:, None] * vectors, np.maximum(values, 0)[:, None]

        def apply(gradient: np.ndarray, curvature: np.ndarray, targets: np.ndarray) -> np.ndarray:
            dense = basis @ (basis.T @ gradient[:split] / (values * curvature[0] + 1))
            return np.vstack([dense, gradient[split:] / (curvature[1:] + penalty.features)], dtype=np.float32)

        return apply


class _SparseBlock(NamedTuple):
    rows: sparse.csr_array
    columns: sparse.csr_array
    squares: sparse.csr_array

    @classmethod
    def of(cls, rows: sparse.csr_array) -> "_SparseBlock":
        rows = rows.astype(np.float32)
        return cls(rows, rows.T, rows.power(2).T)


def is_exposure(labels: np.ndarray) -> bool:
    return labels.dtype.kind == "f"


def total_loss(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The negative log-likelihood of each target."""
    return _terms(scores.astype(np.float32), labels)[0].sum(axis=0, dtype=np.float64)


def _terms(scores: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's loss and its first two derivatives. `scores` are overwritten."""
    if not is_exposure(labels):
        return _logistic_terms(scores, labels)
    expected, is_event = np.abs(labels) * np.exp(np.minimum(scores, 30)), labels > 0
    return expected - is_event * scores, expected - is_event, expected


def _logistic_terms(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Arrays are reused, since this is half of all the work."""
    flip = np.negative(labels, dtype=np.float32)
    wrong = np.multiply(logits, flip, out=logits)
    odds = np.clip(wrong, -30, 30)
    np.exp(odds, out=odds)
    total = odds + 1
    losses = np.maximum(np.log(total), wrong, out=wrong)
    odds /= total
    residuals = np.multiply(odds, flip, out=odds)
    variances = np.divide(residuals, total, out=total)
    variances *= flip
    losses *= np.square(flip, out=flip)
    return losses, residuals, variances


def _gram(rows: np.ndarray) -> np.ndarray:
    # In single precision the small eigenvalues of correlated embeddings would be rounding error.
    exact = rows.astype(np.float64)
    return exact.T @ exact


def _variances(features: sparse.csr_array) -> np.ndarray:
    exact = features.astype(np.float64)
    return np.maximum(exact.power(2).mean(axis=0) - exact.mean(axis=0) ** 2, 0)
