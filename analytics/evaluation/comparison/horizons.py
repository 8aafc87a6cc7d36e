"""A study's risks at each horizon: fitted from hazards, and measured under censoring."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from phevec.analytics.evaluation.comparison.examination import Examination, Measured
from phevec.analytics.evaluation.comparison.figures import Figure, by_target, figure, summaries
from phevec.analytics.evaluation.comparison.protocols import HeldOut
from phevec.analytics.evaluation.metrics.bootstrap import totals
from phevec.analytics.evaluation.metrics.concordance import concordance
from phevec.analytics.evaluation.metrics.decision import net_benefit, thresholds
from phevec.analytics.evaluation.probes.batches import on_threads
from phevec.analytics.evaluation.probes.design import CASE, NEITHER, Columns
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.probes.hazards import Followed, Hazards, fit_hazards
from phevec.analytics.evaluation.settings import StudySettings
from phevec.analytics.evaluation.tasks.outcome import COMPETING, EVENT, TimeToEvent
from phevec.analytics.evaluation.tasks.study import Study

_CASES_PER_BAND = 20
_MOST_BANDS = 10
_NEW_PEOPLE_PRIOR = (1.0, 0.5)
"""Wide, since another year or site may really differ."""


class AtHorizons(HeldOut):
    """The held-out protocol, for a study with censoring."""

    compared = ("auroc", "concordance", "brier", "net_benefit")

    def run(self, columns: Columns, targets: np.ndarray) -> None:
        study, test = self._study, self._study.split("test")
        train, validation = study.split("train"), study.split("validation")
        fewest = self._settings.min_cell_size if isinstance(self._settings, StudySettings) else 1
        self._hazards = fit_hazards(self._learner, columns, train, validation, *_causes(study, fewest), fewest)
        logits = self._hazards.logits(columns.take(test))
        found = on_threads(
            lambda n: measure_at_horizon(study, self._examination, test, n, logits[:, n]), targets, "Bootstrap"
        )
        self._measured = {number: measured for number, (measured, _) in zip(targets, found, strict=True)}
        self._curves = [point for _, curves in found for point in curves]
        self.risks = {number: expit(logits[:, number]) for number in targets}

    @property
    def fitted(self) -> Hazards:
        return self._hazards

    def figures(self) -> Iterator[Figure]:
        yield from (*by_target(self.results), *summaries(self.results), *self._curves)


def measure_at_horizon(
    study: Study, examination: Examination, rows: np.ndarray, number: int, logits: np.ndarray
) -> tuple[Measured, list[Figure]]:
    """One target on the examination's `rows`, with the points of its calibration and decision curves."""
    assert study.survival
    target, labels = study.labels.targets[number], study.labels.values[rows, number]
    weight, samples = study.survival.weights[rows, number], examination.samples
    measured = examination.measure(logits, labels, weight)
    inside = study.survival.measured[rows, number]
    days = np.minimum(study.survival.times[target.outcome].days[rows], target.days)
    order = concordance(logits[inside], days[inside], labels[inside] == CASE, examination.person[inside], samples)

    known = labels != NEITHER
    risk, is_case, weight, person = (
        expit(logits[known]),
        labels[known] == CASE,
        weight[known],
        examination.person[known],
    )
    incidence = measured.draws.pop("prevalence")
    at = thresholds(incidence[0])
    benefit = net_benefit(risk, is_case, weight, person, samples, at)
    predicted = totals(np.zeros(inside.sum(), int), 1, expit(logits[inside]), examination.person[inside], samples)[0]
    counted = totals(np.zeros(inside.sum(), int), 1, np.ones(inside.sum()), examination.person[inside], samples)[0]
    measured.draws.update(
        incidence=incidence,
        mean_risk=predicted.astype(np.float64) / counted,
        concordance=order,
        net_benefit=benefit[np.abs(at - incidence[0]).argmin()],
    )
    points = [
        figure("decision", name, draws, min(measured.counts), factor="threshold", level=f"{threshold:g}")
        for threshold, own in zip(at, benefit, strict=True)
        for name, draws in (
            ("net_benefit", own),
            ("act_on_all", incidence - (1 - incidence) * threshold / (1 - threshold)),
        )
    ]
    points += _calibration_curve(risk, is_case, weight, person, samples)
    return measured, [point | {"target": target.id} for point in points]


def recalibrated(probes: Probes, study: Study, columns: Columns) -> Hazards:
    """Frozen hazards, fitted in level and slope to the study's rows, for each outcome that both can score."""
    assert study.survival
    hazards = probes.fitted
    assert isinstance(hazards, Hazards)
    shared = (target for target in study.labels.targets if target.id in probes.targets)
    outcomes = {int(hazards.windows[probes.targets.index(target.id), 0]): target.outcome for target in shared}
    times = {number: followed(study.survival.times[name]) for number, name in outcomes.items()}
    return hazards.recalibrated(columns, times, _NEW_PEOPLE_PRIOR)


def followed(times: TimeToEvent) -> Followed:
    is_in = times.days > 0
    return Followed(times.days, is_in & (times.status == EVENT), is_in & (times.status == COMPETING))


def _causes(study: Study, fewest: int) -> tuple[list[Followed], np.ndarray, int | None]:
    """Arguments of `fit_hazards`. A few deaths compete alike for everyone, since a score would describe them."""
    assert study.survival
    times, targets = study.survival.times, study.labels.targets
    names = list(dict.fromkeys(target.outcome for target in targets))
    dies = followed(times["death"]).has_outcome & (times["death"].days <= max(one.days for one in targets))
    n_deaths = len(np.unique(study.person[dies & (study.rows["split"] == "train").to_numpy()]))
    competes = n_deaths >= fewest and any(followed(times[name]).dies_first.any() for name in names)
    names += ["death"] * (competes and "death" not in names)
    windows = np.array([(names.index(one.outcome), study.survival.start_day - 1, one.days) for one in targets])
    return [followed(times[name]) for name in names], windows, names.index("death") if competes else None


def _calibration_curve(
    risk: np.ndarray, is_case: np.ndarray, weight: np.ndarray, person: np.ndarray, samples: np.ndarray
) -> Iterator[Figure]:
    """In bands of risk that each expect about as many cases."""
    count, ordered = np.clip(is_case.sum() // _CASES_PER_BAND, 2, _MOST_BANDS), np.argsort(risk)
    expected = np.cumsum((risk * weight)[ordered])
    cuts = risk[ordered][np.searchsorted(expected, expected[-1] * np.arange(1, count) / count)]
    band = np.unique(np.searchsorted(cuts, risk), return_inverse=True)[1]
    cases, everyone = (totals(band, band.max() + 1, own, person, samples) for own in (weight * is_case, weight))
    for number, inside in enumerate(band == np.arange(band.max() + 1)[:, None]):
        n_cases, n_controls = (len(np.unique(person[inside & side])) for side in (is_case, ~is_case))
        place = {"factor": "risk", "level": str(number + 1), "n_cases": n_cases, "n_controls": n_controls}
        yield {
            "kind": "calibration",
            "name": "predicted",
            "value": np.average(risk[inside], weights=weight[inside]),
            **place,
        }
        with np.errstate(invalid="ignore"):
            observed = np.clip(cases[number].astype(np.float64) / everyone[number], 0, 1)
        yield figure("calibration", "observed", observed, max(min(n_cases, n_controls), 2), **place)
