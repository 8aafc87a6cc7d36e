"""An evaluation in a few lines and figures that may leave the warehouse, for the terminal and for MLflow."""

import re
from collections.abc import Sequence

from tabulate import tabulate

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.evaluation.comparison.compare import BASELINES, Comparison, Contender
from phevec.analytics.evaluation.report.findings import Row, StudyFindings
from phevec.analytics.evaluation.tasks.study import Target

_LOGGED = ("auroc", "average_precision", "brier", "calibration_slope", "calibration_intercept")


def summary_text(comparisons: Sequence[Comparison], synthetic: bool) -> str:
    return "\n\n".join(_one(StudyFindings(comparison), synthetic) for comparison in comparisons)


def metrics_of(comparison: Comparison, min_cell_size: int) -> dict[str, float]:
    """Means and medians over phecodes, or each outcome's own figures, as `MODEL_ID/NAME` or `MODEL_ID/OUTCOME/NAME`."""
    findings, cells = StudyFindings(comparison), Disclosure(min_cell_size)
    places: dict[str, tuple[str, Target | None]]
    if findings.is_by_outcome:
        # An outcome's id holds a name from the settings, and MLflow takes few characters.
        places = {
            f"{re.sub(r'[^A-Za-z0-9_-]', '_', target.id)}/{name}": (name, target)
            for target in comparison.study.labels.targets
            for name in _LOGGED
        }
    else:
        places = {f"{kind}_{name}": (f"{kind}_{name}", None) for name in _LOGGED for kind in ("mean", "median")}
    return {
        f"{one.model_id}/{key}": significant(row.value, 4)
        for one in comparison.trials
        for key, (name, target) in places.items()
        if (row := findings.shown(one, name, cells, target))
    }


def _one(findings: StudyFindings, synthetic: bool) -> str:
    study = findings.comparison.study
    heading = (
        f"{findings.title} at {study.index_date}{', on synthetic data' if synthetic else ''}: "
        f"{len(study.labels.targets):,} {findings.noun}s scored, {len(study.labels.skipped):,} skipped."
    )
    gains = [f"less {name}" for name in BASELINES]
    if findings.is_by_outcome:
        headers = ["outcome", "model", "AUROC (95% interval)", *gains]
        rows = [
            ["" if place else target.name, *_cells(findings, one, "target", "auroc", target=target.id)]
            for target in study.labels.targets
            for place, one in enumerate(findings.ranked)
        ]
        skipped = [f"Skipped: {target.name}, with {reason}." for target, reason in study.labels.skipped.items()]
    else:
        headers = ["model", "mean AUROC (95% interval)", *gains]
        rows, skipped = [_cells(findings, one, "summary", "mean_auroc") for one in findings.ranked], []
    table = tabulate(rows, headers, tablefmt="plain", disable_numparse=True)
    return "\n".join(
        [heading, *(f"  {line}" for line in table.splitlines()), *skipped, *study.differences, *study.notes]
    )


def _cells(findings: StudyFindings, one: Contender, kind: str, name: str, **place: str) -> list[str]:
    gains = (findings.get(one, "difference", name, against=baseline, **place) for baseline in BASELINES)
    own = with_interval(findings.get(one, kind, name, **place), ".3f")
    return [one.model_id, own, *(with_interval(gain, "+.3f") for gain in gains)]


def with_interval(row: Row, style: str) -> str:
    return "" if row is None else f"{row.value:{style}} ({row.lower:{style}} to {row.upper:{style}})"
