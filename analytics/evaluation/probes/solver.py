"""Ridge logistic or Poisson regression for a batch of targets: one preconditioned L-BFGS each, sharing every pass."""

import logging
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from phevec.analytics.evaluation.probes.design import Design, Pass, Penalty, Preconditioner, is_exposure

log = logging.getLogger(__name__)

TOLERANCE = 1e-3
"""Stop when the next step would gain less log-likelihood than this: a twentieth of a standard error."""

# A diagonal cannot see the flat directions of a sparse design, so its steps promise less than there is to gain.
_SPARSE_CAUTION = 4
_MEMORY = 12
_MAX_STEPS = 1000
_STEPS_PER_HESSIAN = 12
_MAX_RETREATS = 30
_ROUNDING = 2e-6


class _Objective(NamedTuple):
    design: Design
    labels: np.ndarray
    strengths: np.ndarray

    def at(self, weights: np.ndarray) -> Pass:
        loss, gradient, curvature = self.design.evaluate(weights, self.labels)
        pull = self.strengths * weights
        return Pass(loss + _dot(pull, weights) / 2, gradient + pull, curvature)

    def only(self, targets: np.ndarray) -> "_Objective":
        return _Objective(self.design, *_only(targets, (self.labels, self.strengths)))


class _CurvaturePair(NamedTuple):
    """A step, and the change of gradient along it."""

    step: np.ndarray
    change: np.ndarray
    inverse: np.ndarray


def solve(
    design: Design, labels: np.ndarray, penalty: Penalty, start: np.ndarray | None = None, tolerance: float = TOLERANCE
) -> np.ndarray:
    """Weights of the centred design, one column per target. Every target needs a case and a control."""
    objective = _Objective(design, labels, design.strengths(penalty, labels.shape[1]))
    weights = _intercepts(design, labels) if start is None else start.astype(np.float32)
    active, steps = np.arange(labels.shape[1]), _STEPS_PER_HESSIAN if design.is_dense else _MAX_STEPS
    tolerance = tolerance if design.is_dense else tolerance / _SPARSE_CAUTION
    for _ in range(0, _MAX_STEPS, steps):
        precondition = (
            design.own_preconditioner(objective.strengths, weights[:, active], objective.labels)
            if design.is_dense
            else design.shared_preconditioner(penalty, len(active))
        )
        weights[:, active], unsettled = _descend(
            objective, precondition, weights.take(active, axis=1), steps, tolerance
        )
        if not len(unsettled):
            return weights
        active, objective = active[unsettled], objective.only(np.isin(np.arange(len(active)), unsettled))
    log.warning("%d probes had not converged after %d steps, so their figures may be low", len(active), _MAX_STEPS)
    return weights


def _descend(
    objective: _Objective, precondition: Preconditioner, weights: np.ndarray, steps: int, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The weights after at most `steps`, and the targets that have not converged. The others leave the batch."""
    solution, active = weights.copy(), np.arange(weights.shape[1])
    current = objective.at(weights)
    pairs: deque[_CurvaturePair] = deque(maxlen=_MEMORY)
    for _ in range(steps):
        direction = _direction(current, pairs, precondition, active)
        unsettled = -_dot(direction, current.gradient) / 2 > tolerance
        if not unsettled.all():
            solution[:, active] = weights
            active, weights, direction = _only(unsettled, (active, weights, direction))
            if not len(active):
                break
            objective, current = objective.only(unsettled), Pass(*_only(unsettled, current))
            pairs = deque((_CurvaturePair(*_only(unsettled, pair)) for pair in pairs), maxlen=_MEMORY)
        step, reached = _line_search(objective, weights, direction, current)
        change = reached.gradient - current.gradient
        bend = _dot(step, change)
        pairs.append(_CurvaturePair(step, change, np.divide(1, bend, out=np.zeros_like(bend), where=bend > 1e-20)))
        weights, current = weights + step, reached
    solution[:, active] = weights
    return solution, active


def _intercepts(design: Design, labels: np.ndarray) -> np.ndarray:
    weights = np.zeros((design.width, labels.shape[1]), np.float32)
    weights[0] = np.log((labels > 0).sum(axis=0) / (np.abs(labels) if is_exposure(labels) else labels < 0).sum(axis=0))
    return weights


def _direction(
    current: Pass, pairs: deque[_CurvaturePair], precondition: Preconditioner, targets: np.ndarray
) -> np.ndarray:
    """The two-loop recursion of L-BFGS."""
    direction, shares = -current.gradient, []
    for pair in reversed(pairs):
        shares.append(pair.inverse * _dot(pair.step, direction))
        direction -= shares[-1] * pair.change
    direction = precondition(direction, current.curvature, targets)
    if pairs and current.is_sparse:
        # A diagonal overshoots where columns go together, and the last step shows by how much.
        last = pairs[-1]
        overshoot = last.inverse * _dot(last.change, precondition(last.change, current.curvature, targets))
        direction /= np.maximum(overshoot, 1)
    for pair, share in zip(pairs, reversed(shares), strict=True):
        direction += (share - pair.inverse * _dot(pair.change, direction)) * pair.step
    return direction


def _line_search(
    objective: _Objective, weights: np.ndarray, step: np.ndarray, current: Pass
) -> tuple[np.ndarray, Pass]:
    """Take the whole step, and shorten it for the targets whose loss does not fall."""
    reached = objective.at(weights + step)
    for _ in range(_MAX_RETREATS):
        slope = _dot(step, current.gradient)
        rise = reached.loss - current.loss
        failed = ~(rise <= 1e-4 * slope + _ROUNDING * (np.abs(current.loss) + 1))
        if not failed.any():
            break
        to_minimum_of_parabola = -slope[failed] / (2 * (rise - slope)[failed])
        step[:, failed] *= np.clip(np.nan_to_num(to_minimum_of_parabola), 0.1, 0.5)
        for whole, part in zip(reached, objective.only(failed).at((weights + step)[:, failed]), strict=True):
            whole[..., failed] = part
    return step, reached


def _only(targets: np.ndarray, arrays: Iterable[np.ndarray]) -> list[np.ndarray]:
    return [array.compress(targets, axis=-1) for array in arrays]


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", left, right)
