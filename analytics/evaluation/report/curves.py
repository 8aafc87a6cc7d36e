"""Each target's curves as they may be shown, for `report.js`."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.evaluation.comparison.compare import Contender
from phevec.analytics.evaluation.comparison.examination import Measured
from phevec.analytics.evaluation.metrics.curves import SENSITIVITIES
from phevec.analytics.evaluation.report.findings import StudyFindings
from phevec.analytics.evaluation.tasks.study import Target
from phevec.analytics.pages.page import interval, number, packed
from phevec.analytics.pages.plots import as_json

_STEPS = (20, 15, 12, 10, 6, 5, 4, 3, 2, 1)
"""Each divides `SENSITIVITIES` evenly."""
_FEWEST_JOINED = 5
_MOST_RISK_GROUPS = 10
_FITTED_AT = np.array([0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98])
_FIGURES = {"auroc": 3, "average_precision": 3, "calibration_slope": 2, "calibration_intercept": 2}


def packed_curves(findings: StudyFindings, cells: Disclosure) -> str:
    """A target with a small number of test cases or controls has a name and no methods."""
    cells, charted = findings.scored(cells), findings.charted
    results = {one: findings.comparison.trials[one].results for one in charted}
    targets = {}
    for target, measured in results[charted[0]].items():
        targets[target.id] = {"name": target.name, "cases": cells.span(measured.counts.n_cases)} | (
            {
                "prevalence": prevalence(measured, cells),
                "methods": [
                    curves_of(results[one][target], cells) | {"figures": _figures(findings, one, target)}
                    for one in charted
                ],
            }
            if cells.describes(min(measured.counts))
            else {}
        )
    methods = [{"label": one.label, "colour": findings.colour(one)} for one in charted]
    return packed(as_json({"study": findings.title, "methods": methods, "targets": targets}))


def prevalence(measured: Measured, cells: Disclosure) -> float:
    """As if each count were in the middle of its band. The true one would tell a phecode's few from its child's."""
    share = measured.draws["prevalence"][0]
    sides = zip((share, 1 - share), measured.counts, strict=True)
    cases, controls = (side * cells.middle(count) / count for side, count in sides)
    return significant(cases / (cases + controls), 3)


def curves_of(measured: Measured, cells: Disclosure) -> dict[str, Any]:
    """Points at equal steps of sensitivity, with enough cases and controls between any two."""
    (n_cases, n_controls), (rates, risks) = measured.counts, measured.operating_points
    steps = next(steps for steps in _STEPS if steps <= cells.band(n_cases).low // cells.minimum)
    candidates = np.arange(0, len(SENSITIVITIES), (len(SENSITIVITIES) - 1) // steps)
    false = np.floor(rates * n_controls + 1e-6)
    kept = candidates[cells.spaced(false[candidates])]
    sensitivity, share = SENSITIVITIES[kept], prevalence(measured, cells)
    rate = np.array([cells.middle(count) for count in false[kept]]) / cells.middle(n_controls)
    ends = np.unique(np.linspace(0, len(kept) - 1, min(len(kept), _MOST_RISK_GROUPS + 1)).round().astype(int))
    true_share = measured.draws["prevalence"][0]
    flagged = true_share * sensitivity + (1 - true_share) * rates[kept]
    found = {
        "measured": _ranked(sensitivity[1:], rate[1:], share),
        "predicted": _digits(np.diff(risks[kept][ends]) / np.diff(flagged[ends]), 2),
        "observed": _precision(np.diff(sensitivity[ends]), np.diff(rate[ends]), share),
    }
    if len(kept) <= _FEWEST_JOINED:
        found["fitted"] = _ranked(np.append(_FITTED_AT, 1), np.append(_binormal(measured), 1), share)
    return found


def _binormal(measured: Measured) -> np.ndarray:
    """False positive rates of the binormal curve that has the measured AUROC, and the spread of the cases' ranks."""
    half_a_control = 0.5 / measured.counts.n_controls
    rates = np.clip(measured.operating_points.false_positive_rate[1:-1], half_a_control, 1 - half_a_control)
    slope = np.clip(round(ndtri(rates).std() / ndtri(SENSITIVITIES[1:-1]).std(), 1), 0.3, 3)
    auroc = np.clip(round(measured.draws["auroc"][0], 3), 0.001, 0.999)
    return ndtr(slope * ndtri(_FITTED_AT) - ndtri(auroc) * np.hypot(1, slope))


def _ranked(sensitivity: np.ndarray, rate: np.ndarray, share: float) -> dict[str, list[float]]:
    return {
        "sensitivity": _digits(sensitivity, 3),
        "rate": _digits(rate, 3),
        "precision": _precision(sensitivity, rate, share),
    }


def _precision(sensitivity: np.ndarray, rate: np.ndarray, share: float) -> list[float]:
    return _digits(share * sensitivity / (share * sensitivity + (1 - share) * rate), 2)


def _digits(values: np.ndarray, digits: int) -> list[float]:
    return [significant(value, digits) for value in values]


def _figures(findings: StudyFindings, contender: Contender, target: Target) -> list[tuple[str, str]]:
    rows = ((findings.get(contender, "target", name, target=target.id), digits) for name, digits in _FIGURES.items())
    return [
        (number(row.value, digits), interval(row.lower, row.upper, digits)) if row else (number(None), "")
        for row, digits in rows
    ]
