"""The columns of a logistic or Poisson regression, and its loss for many targets in one pass over the rows."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from phevec.analytics.evaluation.sums import sparse_product

Vectors: TypeAlias = np.ndarray | sparse.csr_array
"""One row per person, or per person and year."""

CASE, CONTROL, NEITHER = 1, -1, 0
"""Labels are int8, one row per row of the design and one column per target.

For a hazard they are float32: the row's exposure, with the sign of its label. The loss is then Poisson's.
"""

# A block of rows by a batch of targets stays in the processor's cache between the steps of a pass.
_BLOCK_ROWS = 2048
# Each sparse block costs a pass over all the weights, so there are fewer.
_SPARSE_ROWS = 8192
_ROUNDING = 1e-10
_SAMPLED_PER_COLUMN, _SAMPLED_AT_LEAST = 8, 1024
_SHARED_PART = 0.01


class Columns(NamedTuple):
    """What a probe reads. Without features it is the covariates' own model."""

    covariates: np.ndarray
    features: Vectors | None

    def take(self, rows: np.ndarray) -> "Columns":
        return Columns(self.covariates[rows], None if self.features is None else self.features[rows])

    def logits(self, weights: np.ndarray) -> np.ndarray:
        """`weights` has one column per target, and rows for the intercept, the covariates and the features."""
        split = 1 + self.covariates.shape[1]
        logits = weights[0] + self.covariates @ weights[1:split]
        return logits if self.features is None else logits + self.features @ weights[split:]


class Penalty(NamedTuple):
    """The loss gains half of this times each squared weight. The intercept is free."""

    covariates: float
    features: float | np.ndarray
    """One for all targets, or one for each."""


class Pass(NamedTuple):
    """One column per target."""

    loss: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    """The Hessian's diagonal, for the intercept and then for the sparse columns."""

    @property
    def is_sparse(self) -> bool:
        return len(self.curvature) > 1


Preconditioner = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From gradients, curvatures and the numbers of their targets, approximate Newton steps."""


class Design:
    """An intercept, covariates, then features. Dense columns are centred, and sparse ones stay sparse."""

    def __init__(self, covariates: np.ndarray, features: Vectors | None = None) -> None:
        self._n_rows, self.n_covariates = covariates.shape
        self.n_features = 0 if features is None else features.shape[1]
        self.is_dense = not sparse.issparse(features)
        dense = _dense(Columns(covariates, features))
        self._centre = dense[:, 1:].mean(axis=0, dtype=np.float64).astype(np.float32)
        self._blocks = self._blocks_of(dense, features, 0)
        self._moments = sum(_gram(block.dense) for block in self._blocks) / self._n_rows
        self._sums = np.zeros((2, 0)) if features is None else _sums(features)
        variances = np.diag(self._moments)[1 + self.n_covariates :] if self.is_dense else self._variances(self._sums)
        self.spread = float(variances.sum())
        """The features' total variance."""

    @property
    def width(self) -> int:
        return 1 + self.n_covariates + self.n_features

    def extended(self, parts: Sequence[Columns]) -> Self:
        """With more rows, which should be like the others. Both designs share the rows that they have in common."""
        design = copy.copy(self)
        design._blocks = list(self._blocks)
        for part in parts:
            design._blocks += self._blocks_of(_dense(part), part.features, design._blocks[-1].rows.stop)
        return design

    def spread_with(self, old: Vectors, new: Vectors) -> float:
        """The `spread` if some rows of the features were replaced."""
        sums = self._sums - _sums(old) + _sums(new)
        spread = float(self._variances(sums).sum())
        return spread if spread > _ROUNDING * sums[1].sum() / self._n_rows else 0

    def strengths(self, penalty: Penalty, n_targets: int) -> np.ndarray:
        """The penalty of each column, for each target."""
        strengths = np.zeros((self.width, n_targets), np.float32)
        strengths[1:], strengths[1 + self.n_covariates :] = penalty
        return strengths

    def uncentred(self, weights: np.ndarray) -> np.ndarray:
        """The same model as weights of the columns as they were given."""
        raw = weights.astype(np.float64)
        raw[0] -= self._centre @ raw[1 : 1 + len(self._centre)]
        return raw

    def evaluate(self, weights: np.ndarray, labels: np.ndarray) -> Pass:
        """The negative log-likelihood of each column of `weights`, without the penalty."""
        split, n_targets = 1 + len(self._centre), weights.shape[1]
        weights = np.ascontiguousarray(weights)
        loss, gradient = np.zeros(n_targets), np.zeros_like(weights)
        curvature = np.zeros((1 + self.width - split, n_targets), np.float32)
        for block, targets in self._in_use(labels):
            logits = block.dense @ weights[:split, targets]
            if block.sparse:
                logits += sparse_product(block.sparse.rows, weights[split:, targets])
            losses, residuals, variances = _terms(logits, labels[block.rows, targets])
            ones = np.ones(len(logits), np.float32)
            loss[targets] += ones @ losses
            gradient[:split, targets] += block.dense.T @ residuals
            curvature[0, targets] += ones @ variances
            if block.sparse:
                gradient[split:, targets] += sparse_product(block.sparse.columns, residuals)
                curvature[1:, targets] += sparse_product(block.sparse.squares, variances)
        return Pass(loss, gradient, curvature)

    def shared_preconditioner(self, penalty: Penalty, n_targets: int) -> Preconditioner:
        """For a sparse design. Each target's Hessian is taken to be a multiple of one matrix, and a diagonal."""
        split, own = 1 + len(self._centre), np.broadcast_to(penalty.features, n_targets)
        scale = np.maximum(self.strengths(Penalty(penalty.covariates, 0), 1)[:split].astype(np.float64), 1e-6) ** -0.5
        values, vectors = np.linalg.eigh(scale * self._moments * scale.T)
        basis, values = scale * vectors, np.maximum(values, 0)[:, None]

        def apply(gradient: np.ndarray, curvature: np.ndarray, targets: np.ndarray) -> np.ndarray:
            dense = basis @ (basis.T @ gradient[:split] / (values * curvature[0] + 1))
            return np.vstack([dense, gradient[split:] / (curvature[1:] + own[targets])], dtype=np.float32)

        return apply

    def own_preconditioner(self, strengths: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> Preconditioner:
        """Each target's own Hessian at `weights`, for a dense design.

        It comes from a systematic sample of the rows, in proportion to their variances. That costs a few passes.
        """
        variances = np.zeros(labels.shape[::-1], np.float32)
        for block, targets in self._in_use(labels):
            variances[targets, block.rows] = _terms(block.dense @ weights[:, targets], labels[block.rows, targets])[2].T
        size, inverses = _SAMPLED_PER_COLUMN * self.width + _SAMPLED_AT_LEAST, []
        for own, penalty in zip(variances, strengths.T, strict=True):
            running = own.cumsum(dtype=np.float64)
            share = running[-1] / size
            rows = np.unique(running.searchsorted((np.arange(size) + 0.5) * share))
            weighted = self._rows(rows) * np.sqrt(np.maximum(own[rows], np.float32(share)))[:, None]
            # A column that few rows have may be missing from the sample.
            hessian = weighted.T @ weighted + _SHARED_PART * running[-1] * self._moments
            # Inflating the diagonal by more than its rounding error keeps the matrix positive definite.
            inverses.append(np.linalg.inv(hessian + np.diag(1e-4 * np.diag(hessian) + penalty + 1e-6)))

        def apply(gradient: np.ndarray, curvature: np.ndarray, targets: np.ndarray) -> np.ndarray:
            steps = [inverses[target] @ column for target, column in zip(targets, gradient.T, strict=True)]
            return np.stack(steps, axis=1, dtype=np.float32)

        return apply

    def _blocks_of(self, dense: np.ndarray, features: Vectors | None, first: int) -> list["_Block"]:
        dense[:, 1:] -= self._centre
        size = _BLOCK_ROWS if self.is_dense else _SPARSE_ROWS
        cuts = (slice(start, min(start + size, len(dense))) for start in range(0, len(dense), size))
        return [
            _Block(
                slice(first + cut.start, first + cut.stop),
                dense[cut],
                None if self.is_dense or features is None else _SparseBlock.of(features[cut]),
            )
            for cut in cuts
        ]

    def _rows(self, rows: np.ndarray) -> np.ndarray:
        """Of the dense columns. `rows` are in order."""
        parts = np.split(rows, rows.searchsorted([block.rows.start for block in self._blocks[1:]]))
        return np.vstack([block.dense[own - block.rows.start] for block, own in zip(self._blocks, parts, strict=True)])

    def _in_use(self, labels: np.ndarray) -> Iterator[tuple["_Block", slice]]:
        """Each block, with the targets that have labels in it. Added rows have them for few."""
        for block in self._blocks:
            if block.rows.start < self._n_rows:
                yield block, slice(None)
            elif len(labelled := np.flatnonzero(np.bitwise_or.reduce(labels[block.rows] != 0))):
                yield block, slice(labelled[0], labelled[-1] + 1)

    def _variances(self, sums: np.ndarray) -> np.ndarray:
        return np.maximum(sums[1] / self._n_rows - (sums[0] / self._n_rows) ** 2, 0)


class _SparseBlock(NamedTuple):
    rows: sparse.csr_array
    columns: sparse.csr_array
    squares: sparse.csr_array

    @classmethod
    def of(cls, rows: sparse.csr_array) -> "_SparseBlock":
        rows = rows.astype(np.float32)
        return cls(rows, columns := rows.T.tocsr(), columns.power(2))


class _Block(NamedTuple):
    rows: slice
    dense: np.ndarray
    sparse: _SparseBlock | None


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


def _dense(columns: Columns) -> np.ndarray:
    parts = [part for part in columns if isinstance(part, np.ndarray)]
    return np.hstack([np.ones((len(columns.covariates), 1)), *parts], dtype=np.float32)


def _sums(features: Vectors) -> np.ndarray:
    """Of each column, and of its squares."""
    if isinstance(features, np.ndarray):
        return np.array([features.sum(axis=0, dtype=float), np.einsum("ij,ij->j", features, features, dtype=float)])
    exact = features.astype(np.float64)
    return np.array([exact.sum(axis=0), exact.power(2).sum(axis=0)])
