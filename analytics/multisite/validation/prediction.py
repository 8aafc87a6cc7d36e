"""A kit's probes at one site: frozen, recalibrated and refitted, beside the site's own baselines."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import compress, repeat
from typing import ClassVar

import numpy as np

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.evaluation.comparison.compare import run_trials
from phevec.analytics.evaluation.comparison.examination import Examination, Measured
from phevec.analytics.evaluation.comparison.horizons import AtHorizons, measure_at_horizon, recalibrated
from phevec.analytics.evaluation.comparison.protocols import HeldOut
from phevec.analytics.evaluation.metrics.bootstrap import mean_of, standard_error
from phevec.analytics.evaluation.metrics.calibration import recalibration
from phevec.analytics.evaluation.probes.batches import in_batches
from phevec.analytics.evaluation.probes.changes import with_rows
from phevec.analytics.evaluation.probes.covariates import Covariates
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, NEITHER, Columns, Vectors
from phevec.analytics.evaluation.probes.frozen import Origin, Probes
from phevec.analytics.evaluation.probes.learners import learner_of
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.catalogue import form_named
from phevec.analytics.evaluation.tasks.study import Part, Study, Target
from phevec.analytics.multisite.results.site_result import Row
from phevec.analytics.multisite.results.tables import BASELINES, PREDICTION, PREDICTION_MEANS, PROBES, phecode_text
from phevec.histories import run_starts
from phevec.warehouse.table import Table

_WITH_ERRORS = ("auroc", "concordance", "calibration_slope", "calibration_intercept")
_LARGEST = 1000
Recalibration = Callable[[int, np.ndarray], np.ndarray]
"""From a target's number and everyone's frozen logits to test people's, as fitted on the other people."""


class ExternalSettings(EvaluateSettings):
    """For a study of frozen probes, to which everyone is new."""

    everyone_is_tested: ClassVar[bool] = True


class ProbeValidation:
    """Frozen probes are scored on everyone. The comparison with local ones is on test people, who fitted neither.

    At the site that trained the model only test people are scored, and there is nothing to recalibrate.
    """

    _protocol: ClassVar[type[HeldOut]] = HeldOut

    def __init__(
        self,
        study: Study,
        frozen: Probes | None,
        settings: EvaluateSettings,
        disclosure: Disclosure,
        is_internal: bool,
        method: str,
    ) -> None:
        self._study, self._frozen, self._disclosure, self._is_internal = study, frozen, disclosure, is_internal
        self._train, self._validation, self._test = (study.split(name) for name in ("train", "validation", "test"))
        targets = [target.id for target in study.labels.targets]
        self._wanted = np.isin(targets, frozen.targets) if frozen else np.ones(len(targets), bool)
        self._refittable = self._wanted & self._has(self._train, settings.min_train_cases)
        self._refittable &= self._has(self._test, settings.min_test_cases)
        self._covariates = Covariates.fit(study.rows.iloc[self._train], disclosure.minimum)
        self._rows = {"test": self._test} if self._refittable.any() else {}
        if frozen and not is_internal:
            self._rows["everyone"] = np.arange(len(study.rows))
        self._examinations = examinations = {
            people: Examination(study.rows.iloc[rows], settings, factors=()) for people, rows in self._rows.items()
        }
        self._measured: dict[tuple[str, str], dict[Target, Measured]] = defaultdict(dict)
        # Local probes are fitted as `phevec evaluate` fits them, but with no few-label curve.
        self._local, plain = _with_targets(study, self._refittable), settings.model_copy(update={"headline_targets": 0})
        self._new_trial = lambda method: self._protocol(
            self._local, examinations["test"], plain, learner_of(method, disclosure.minimum, study.person)
        )
        self._method = method
        self._trials: dict[str, HeldOut] = {}

    @property
    def can_refit(self) -> bool:
        return bool(self._refittable.any())

    def run(self, vectors: Iterable[Vectors], counts: Iterable[Vectors]) -> None:
        """Each gives the matrix of all rows, and then that of each hidden part's changed rows."""
        scored = self._scoring_frozen(iter(vectors))
        if not (self._is_internal and self._frozen):
            self._fit("frozen" if self._is_internal else "refitted", scored)
        deque(scored, maxlen=0)
        self._fit("demographics", repeat(None))
        self._fit("counts", iter(counts))
        self._measured |= {("test", probe): trial.results for probe, trial in self._trials.items()}

    def refitted(self, origin: Origin) -> Probes:
        """The probes that an internal validation has fitted, for a kit that had none."""
        trial = self._trials["frozen"]
        return Probes(origin, tuple(target.id for target in trial.results), self._covariates, trial.fitted)

    def rows(self) -> dict[Table, list[Row]]:
        by_target, means = [], []
        for people, probe in sorted(self._measured, key=lambda key: (key[0], PROBES.index(key[1]))):
            place = {"task": self._study.task, "people": people, "probe": probe}
            results = self._measured[people, probe]
            targets = [target for target in self._study.labels.targets if target in results]
            draws = [dict(self._draws(people, probe, target)) for target in targets]
            by_target += [
                place | self._describe(target, results[target]) | _figures(own)
                for target, own in zip(targets, draws, strict=True)
            ]
            means.append(place | _figures({name: _mean([own[name] for own in draws]) for name in draws[0]}))
        return {PREDICTION: by_target, PREDICTION_MEANS: means}

    def _has(self, rows: np.ndarray, fewest: int) -> np.ndarray:
        """In people, of whom one may have several entries."""
        labels, first = self._study.labels.values[rows], np.flatnonzero(run_starts(self._study.person[rows]))
        sides = (labels == side for side in (CASE, CONTROL))
        cases, controls = (np.logical_or.reduceat(side, first) if len(first) < len(rows) else side for side in sides)
        return np.minimum(cases.sum(axis=0), controls.sum(axis=0)) >= fewest

    def _scoring_frozen(self, matrices: Iterator[Vectors]) -> Iterator[Vectors]:
        """The same matrices, so that one encoding serves both the frozen probes and the local ones."""
        whole = next(matrices)
        yield whole
        for part in self._study.parts:
            if part.changed is None:
                self._score_frozen(part, whole)
                continue
            yield (changed := next(matrices))
            if self._frozen and self._wanted[part.columns].any():
                self._score_frozen(part, with_rows(whole, part.changed.index.to_numpy(), changed))

    def _score_frozen(self, part: Part, features: Vectors) -> None:
        frozen, study = self._frozen, self._study
        wanted = part.columns[self._wanted[part.columns]]
        if frozen is None or not len(wanted):
            return
        columns = Columns(frozen.covariates.matrix(study.rows_of(part)), features)
        recalibrate = self._recalibration(frozen, columns)

        def score(batch: np.ndarray) -> None:
            fitted = frozen.only(tuple(study.labels.targets[number].id for number in batch)).fitted
            for number, logits in zip(batch, fitted.logits(columns).T.copy(), strict=True):
                if not self._is_internal:
                    self._measure("everyone", "frozen", number, logits)
                if self._refittable[number]:
                    self._measure("test", "frozen", number, logits[self._test])
                if self._refittable[number] and not self._is_internal:
                    self._measure("test", "recalibrated", number, recalibrate(number, logits))

        in_batches(score, wanted)

    def _recalibration(self, frozen: Probes, columns: Columns) -> Recalibration:
        local, labels = np.concatenate([self._train, self._validation]), self._study.labels.values

        def recalibrate(number: int, logits: np.ndarray) -> np.ndarray:
            labelled = local[labels[local, number] != NEITHER]
            intercept, slope = recalibration(logits[labelled], labels[labelled, number] == CASE)
            return intercept + slope * logits[self._test]

        return recalibrate

    def _fit(self, probe: str, matrices: Iterator[Vectors | None]) -> None:
        if self.can_refit:
            self._trials[probe] = self._new_trial(probe if probe in BASELINES else self._method)
            run_trials(probe, self._local, self._covariates, [self._trials[probe]], matrices)

    def _measure(self, people: str, probe: str, number: int, logits: np.ndarray) -> None:
        target, labels = self._study.labels.targets[number], self._study.labels.values[self._rows[people], number]
        self._measured[people, probe][target] = self._examinations[people].measure(logits, labels)

    def _draws(self, people: str, probe: str, target: Target) -> Iterator[tuple[str, np.ndarray]]:
        own = self._measured[people, probe][target].draws
        yield from own.items()
        for baseline in BASELINES if people == "test" else ():
            if PROBES.index(probe) < PROBES.index(baseline):
                yield f"gain_over_{baseline}", own["auroc"] - self._measured[people, baseline][target].draws["auroc"]

    def _describe(self, target: Target, measured: Measured) -> Row:
        return {
            "target": phecode_text(target.id) if form_named(self._study.task).targets_are_phecodes else target.id,
            "target_name": target.name,
            **{name: self._disclosure.people(count) for name, count in measured.counts._asdict().items()},
        }


class StudyValidation(ProbeValidation):
    """The same for a study's hazards, under censoring."""

    _protocol = AtHorizons

    def _recalibration(self, frozen: Probes, columns: Columns) -> Recalibration:
        study, survival = _with_targets(self._study, self._refittable), self._study.survival
        assert survival
        is_local = (study.rows["split"] != "test").to_numpy()
        times = {name: own._replace(days=own.days * is_local) for name, own in survival.times.items()}
        hazards = recalibrated(frozen, replace(study, survival=survival._replace(times=times)), columns)
        logits = dict(zip(frozen.targets, hazards.logits(columns.take(self._test)).T, strict=True))
        return lambda number, _: logits[self._study.labels.targets[number].id]

    def _measure(self, people: str, probe: str, number: int, logits: np.ndarray) -> None:
        measured, _ = measure_at_horizon(self._study, self._examinations[people], self._rows[people], number, logits)
        self._measured[people, probe][self._study.labels.targets[number]] = measured

    def _describe(self, target: Target, measured: Measured) -> Row:
        """Risks come in steps of a cell's worth of people, since an exact one gives back the number of cases."""
        cells, risks = self._disclosure, {"predicted_risk": "mean_risk", "observed_risk": "incidence"}
        step = significant(cells.unit / cells.rounded_up(sum(measured.counts)), 1)
        return super()._describe(target, measured) | {
            column: min(significant(step * round(measured.draws[name][0] / step), 2), 1)
            for column, name in risks.items()
        }


def _with_targets(study: Study, keep: np.ndarray) -> Study:
    labels, survival = study.labels, study.survival
    labels = replace(labels, targets=list(compress(labels.targets, keep)), values=labels.values.compress(keep, 1))
    if survival:
        survival = survival._replace(measured=survival.measured[:, keep], weights=survival.weights[:, keep])
    numbers = np.cumsum(keep) - 1
    hidden = [part._replace(columns=numbers[part.columns[keep[part.columns]]]) for part in study.hidden]
    return replace(study, labels=labels, survival=survival, hidden=hidden)


def _mean(draws: list[np.ndarray]) -> np.ndarray:
    stacked = np.array(draws)
    return mean_of(stacked[np.isfinite(stacked[:, 0])])


def _figures(draws: Mapping[str, np.ndarray]) -> Row:
    """The prevalence would reveal counts. It is left out, and the two figures that track it keep two digits."""
    row = {name: significant(draws[name][0], 2) for name in ("average_precision", "brier")}
    for name, values in draws.items():
        # Where the scores all but separate the classes, the slope is as good as infinite.
        is_known = max(abs(values[0]), standard_error(values)) < _LARGEST
        if is_known and (name in _WITH_ERRORS or name.startswith("gain")):
            digits = 2 if name.startswith("calibration") else 3
            row |= {name: round(float(values[0]), digits), f"{name}_se": significant(standard_error(values), 2)}
    return row
