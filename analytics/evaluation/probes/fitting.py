"""The two ways to fit a probe: with a penalty chosen on validation people, or with a fixed one in folds."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np

from phevec.analytics.evaluation.probes.batches import TARGETS_PER_BATCH
from phevec.analytics.evaluation.probes.changes import Change, among_targets, changed_logits
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, NEITHER, Columns, Design, Penalty, total_loss
from phevec.analytics.evaluation.probes.solver import solve

COVARIATE_PENALTY = 0.1
"""Next to nothing beside a hundred cases. It keeps the weight of a level without cases finite."""
STRENGTHS = tuple(4.0**power for power in range(3, -7, -1))
"""Penalties tried, as multiples of the features' total variance, so that a vector's scale does not matter."""
FOLDS = 4

# Where the search starts, which is near what most targets choose.
_FIRST = STRENGTHS.index(4.0**-2)
# Validation loss falls and then rises as the penalty weakens. This far above its lowest, it has turned.
_CLEARLY_WORSE = 3.0
# A weaker penalty must gain this much validation log-likelihood to be preferred.
_NEGLIGIBLE = 0.01


class Scorer(Protocol):
    """The fitted probes of some targets."""

    def logits(self, columns: Columns) -> np.ndarray:
        """Rows by targets."""

    def only(self, targets: Sequence[int], /) -> Self: ...

    @classmethod
    def joined(cls, parts: Sequence[Self], /) -> Self:
        """Their targets, end to end."""

    def arrays(self) -> dict[str, np.ndarray]: ...

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], /) -> Self: ...


class Fitted(NamedTuple):
    """Linear probes."""

    weights: np.ndarray
    """One column per target, with rows for the intercept, the covariates and the vector."""
    strength: np.ndarray
    """The chosen one of `STRENGTHS`, or infinity where the covariates alone did best."""

    def logits(self, columns: Columns) -> np.ndarray:
        return columns.logits(self.weights)

    def only(self, targets: Sequence[int]) -> Self:
        return type(self)(self.weights.take(targets, axis=1), self.strength.take(targets))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(np.hstack([part.weights for part in parts]), np.hstack([part.strength for part in parts]))

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": np.ascontiguousarray(self.weights), "strength": self.strength}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        weights, strength = arrays["weights"], arrays["strength"]
        if strength.shape != weights.shape[1:] or not np.isfinite(weights).all():
            raise ValueError("the weights are not finite, or do not match their penalties")
        return cls(weights, strength)


class _Tried(NamedTuple):
    strength: float
    targets: np.ndarray
    weights: np.ndarray
    loss: np.ndarray


def _search(first: _Tried, tried: Callable[[float, np.ndarray, np.ndarray], _Tried], alone: np.ndarray) -> list[_Tried]:
    """The fits, strongest first. Each target goes both ways from `first`, until its validation loss has turned.

    A fit starts where the two before it point. `alone` is the loss of the covariates alone.
    """
    fits, lowest = [first], np.full(len(alone), np.inf)
    lowest[first.targets] = first.loss
    for strengths, ceiling in ((STRENGTHS[_FIRST + 1 :], alone), (STRENGTHS[:_FIRST][::-1], np.inf)):
        last, trend = first, np.zeros_like(first.weights)
        for strength in strengths:
            hopeful = last.loss < np.minimum(lowest, ceiling)[last.targets] + _CLEARLY_WORSE
            if not hopeful.any():
                break
            before = last.weights[:, hopeful]
            fits.append(last := tried(strength, last.targets[hopeful], before + trend[:, hopeful]))
            trend = last.weights - before
            lowest[last.targets] = np.minimum(lowest[last.targets], last.loss)
    return sorted(fits, key=lambda fit: -fit.strength)


class Tuner:
    """Fits on training rows and chooses each target's penalty by the log loss of validation rows."""

    targets_at_once = TARGETS_PER_BATCH

    def __init__(self, columns: Columns, train: np.ndarray, validation: np.ndarray) -> None:
        self._training = training = columns.take(train)
        self._train, self._validation = train, validation
        self._covariates, self._design = Design(training.covariates), Design(*training)
        self._held_out = columns.take(validation)

    def fit(self, labels: np.ndarray, *, refines: bool = False, changes: Sequence[Change] = ()) -> Fitted:
        """A target without a training case and control gets zero weights: it ranks nobody.

        With `refines`, exposures already hold a score, and weights stay zero unless validation rows gain by them.
        With `changes`, each target gets the probe that it would get on its own columns, in far fewer passes.
        """
        train, validation = labels[self._train], labels[self._validation]
        best = Fitted(np.zeros((self._design.width, labels.shape[1])), np.full(labels.shape[1], np.inf))
        active = np.flatnonzero((train > 0).any(axis=0) & (train < 0).any(axis=0))
        if not len(active):
            return best
        covariates, design, train, spreads = self._with(train, [one.among_rows(self._train) for one in changes])
        changes = [one.among_rows(self._validation) for one in changes]
        train = train.take(active, axis=1)
        alone = solve(covariates, train, Penalty(COVARIATE_PENALTY, 0))
        best.weights[: len(alone), active] = covariates.uncentred(alone)
        lowest = total_loss(changed_logits(self._held_out, changes, best.weights), validation)
        if refines:
            unrefined = total_loss(np.zeros(validation.shape), validation)
            best.weights[:, unrefined <= lowest] = 0

        def tried(strength: float, among: np.ndarray, start: np.ndarray) -> _Tried:
            targets = active[among]
            penalty = Penalty(COVARIATE_PENALTY, strength * spreads[targets])
            weights = solve(design, train.take(among, axis=1), penalty, start)
            logits = changed_logits(self._held_out, among_targets(changes, targets), design.uncentred(weights))
            return _Tried(strength, among, weights, total_loss(logits, validation.take(targets, axis=1)))

        if not len(varied := np.flatnonzero(spreads[active] > 0)):
            return best
        first = tried(STRENGTHS[_FIRST], varied, np.pad(alone[:, varied], ((0, design.n_features), (0, 0))))
        for strength, among, weights, loss in _search(first, tried, lowest[active]):
            targets = active[among]
            better = loss < lowest[targets] - _NEGLIGIBLE
            lowest[targets[better]] = loss[better]
            if refines:
                better &= loss < unrefined[targets]
            best.weights[:, targets[better]] = design.uncentred(weights[:, better])
            best.strength[targets[better]] = strength
        return best

    def _with(self, labels: np.ndarray, changes: Sequence[Change]) -> tuple[Design, Design, np.ndarray, np.ndarray]:
        """Both designs and the labels, with changed rows added below, and each target's total variance of features.

        A target has a label either on a training row or on its changed copy.
        """
        spreads, copied = np.full(labels.shape[1], self._design.spread), []
        for targets, rows, columns in changes:
            copied.append(np.zeros((len(rows), labels.shape[1]), labels.dtype))
            copied[-1][:, targets], labels[np.ix_(rows, targets)] = labels[np.ix_(rows, targets)], NEITHER
            if self._training.features is not None and columns.features is not None:
                spreads[targets] = self._design.spread_with(self._training.features[rows], columns.features)
        added = [change.columns for change in changes]
        covariates = self._covariates.extended([Columns(columns.covariates, None) for columns in added])
        return covariates, self._design.extended(added), np.vstack([labels, *copied]), spreads


class CrossValidator:
    """Four folds of people and a penalty of 1 on every column as it is, as in Beaney et al."""

    def __init__(self, columns: Columns, person: np.ndarray, seed: int) -> None:
        self._columns, self._design, self._person = columns, Design(*columns), person
        self._order = np.random.default_rng(seed).permutation(person.max() + 1)

    def logits(self, labels: np.ndarray) -> np.ndarray:
        """Each row's score from the probe that did not see its person."""
        folds = np.column_stack([self._folds(column) for column in labels.T])
        logits = np.zeros(labels.shape)
        for fold in range(FOLDS):
            weights = solve(self._design, np.where(folds == fold, np.int8(NEITHER), labels), Penalty(1, 1))
            np.copyto(logits, self._columns.logits(self._design.uncentred(weights)), where=folds == fold)
        return logits

    def _folds(self, labels: np.ndarray) -> np.ndarray:
        """Stratified: a fold with more cases would get lower scores, and the pooled AUROC would fall."""
        stratum = np.zeros(len(self._order), np.int8)
        stratum[self._person[labels == CASE]] += 1
        stratum[self._person[labels == CONTROL]] += 2
        dealt = self._order[np.argsort(stratum[self._order], kind="stable")]
        return (np.argsort(dealt) % FOLDS).astype(np.int8)[self._person]
