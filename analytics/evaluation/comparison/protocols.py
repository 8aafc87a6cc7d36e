"""Fit one representation's probes under a protocol, and measure them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import expit

from phevec.analytics.evaluation.comparison.examination import Examination, Measured
from phevec.analytics.evaluation.comparison.few_labels import FewLabelCurve
from phevec.analytics.evaluation.comparison.figures import Figure, by_target, calibration_curve, summaries
from phevec.analytics.evaluation.probes.batches import in_batches
from phevec.analytics.evaluation.probes.changes import Change, among_targets, changed_logits
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, Columns
from phevec.analytics.evaluation.probes.fitting import CrossValidator, Scorer, Tuner
from phevec.analytics.evaluation.probes.hazards import Hazards
from phevec.analytics.evaluation.probes.learners import NewLearner
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.study import Study, Target


class Trial(ABC):
    """One representation under one protocol. It is given each part of the study in turn."""

    protocol: str
    compared: tuple[str, ...] = ("auroc", "average_precision")
    """The metrics that get paired differences."""

    def __init__(self, study: Study, examination: Examination, settings: EvaluateSettings, learner: NewLearner) -> None:
        self._study, self._examination, self._settings = study, examination, settings
        self._learner = learner
        self._measured: dict[int, Measured] = {}

    @abstractmethod
    def run(self, columns: Columns, targets: np.ndarray) -> None:
        """Fit and measure the targets with these numbers."""

    def run_changed(self, whole: Columns, changes: Sequence[Change]) -> None:
        """The same for the targets of these changes, which differ for each."""
        for change in changes:
            self.run(change.applied_to(whole), change.targets)

    @property
    def results(self) -> dict[Target, Measured]:
        return {target: self._measured[number] for number, target in enumerate(self._study.labels.targets)}

    def figures(self) -> Iterator[Figure]:
        for describe in (by_target, summaries, calibration_curve):
            yield from describe(self.results)

    def _measure(self, targets: np.ndarray, logits: np.ndarray, labels: np.ndarray) -> None:
        for target, scores, truth in zip(targets, logits.T.copy(), labels.T.copy(), strict=True):
            self._measured[target] = self._examination.measure(scores, truth)


class HeldOut(Trial):
    """Fit on training people, choose the penalty on validation people, and measure on test people."""

    protocol = "held-out"

    def __init__(self, study: Study, examination: Examination, settings: EvaluateSettings, learner: NewLearner) -> None:
        super().__init__(study, examination, settings, learner)
        self._headline = _commonest(study, settings.headline_targets)
        self._curve = FewLabelCurve(study, examination, settings, learner)
        self._fits: dict[int, Scorer] = {}
        self.risks: dict[int, np.ndarray] = {}
        """Of the test rows, by the number of each headline target."""

    def run(self, columns: Columns, targets: np.ndarray) -> None:
        study, test = self._study, self._study.split("test")
        tuner, tested = self._learner(columns, study.split("train"), study.split("validation")), columns.take(test)

        def fit(batch: np.ndarray) -> None:
            labels = study.labels.values.take(batch, axis=1)
            fitted = tuner.fit(labels)
            self._keep(batch, fitted, fitted.logits(tested), labels[test])

        in_batches(fit, targets, tuner.targets_at_once)
        if len(headline := np.intersect1d(targets, self._headline)):
            self._curve.add(columns, study.labels.values.take(headline, axis=1))

    def run_changed(self, whole: Columns, changes: Sequence[Change]) -> None:
        """Linear probes share their passes over the rows that are the same for all."""
        if self._learner is not Tuner:
            super().run_changed(whole, changes)
            return
        study, test = self._study, self._study.split("test")
        tuner, tested = Tuner(whole, study.split("train"), study.split("validation")), whole.take(test)

        def fit(batch: np.ndarray) -> None:
            labels, own = study.labels.values.take(batch, axis=1), among_targets(changes, batch)
            fitted = tuner.fit(labels, changes=own)
            logits = changed_logits(tested, [change.among_rows(test) for change in own], fitted.weights)
            self._keep(batch, fitted, logits, labels[test])

        in_batches(fit, np.concatenate([change.targets for change in changes]))
        for change in changes:
            if len(headline := np.intersect1d(change.targets, self._headline)):
                self._curve.add(change.applied_to(whole), study.labels.values.take(headline, axis=1))

    def _keep(self, targets: np.ndarray, fitted: Scorer, logits: np.ndarray, labels: np.ndarray) -> None:
        self._measure(targets, logits, labels)
        for column, target in enumerate(targets):
            self._fits[target] = fitted.only([column])
            if target in self._headline:
                self.risks[target] = expit(logits[:, column])

    @property
    def fitted(self) -> Scorer | Hazards:
        parts = [self._fits[target] for target in sorted(self._fits)]
        return parts[0].joined(parts)

    def figures(self) -> Iterator[Figure]:
        yield from super().figures()
        yield from self._curve.figures([self._measured[target].draws["auroc"] for target in self._headline])


class CrossValidation(Trial):
    """The study holds only test people, and each is scored by a probe fitted on the other folds."""

    protocol = "cross-validation"

    def run(self, columns: Columns, targets: np.ndarray) -> None:
        validator = CrossValidator(columns, self._study.person, self._settings.seed)

        def fit(batch: np.ndarray) -> None:
            labels = self._study.labels.values.take(batch, axis=1)
            self._measure(batch, validator.logits(labels), labels)

        in_batches(fit, targets)


class CrossValidationAlone(CrossValidation):
    """The same without covariates. `demographics` has nothing else, and keeps them."""

    protocol = "cross-validation-no-covariates"

    def run(self, columns: Columns, targets: np.ndarray) -> None:
        alone = columns if columns.features is None else columns._replace(covariates=columns.covariates[:, :0])
        super().run(alone, targets)


PROTOCOLS: dict[str, tuple[type[Trial], ...]] = {
    "held-out": (HeldOut,),
    "cross-validation": (CrossValidation, CrossValidationAlone),
}


def _commonest(study: Study, count: int) -> np.ndarray:
    """By the size of the smaller class among training rows."""
    labels = study.labels.values[study.split("train")]
    rarer = np.minimum(np.count_nonzero(labels == CASE, axis=0), np.count_nonzero(labels == CONTROL, axis=0))
    return np.sort(np.argsort(-rarer, kind="stable")[:count])
