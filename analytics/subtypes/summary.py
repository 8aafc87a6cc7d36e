"""An analysis in a few lines and figures that may leave the warehouse, for the terminal and for MLflow."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.cases import Disease
from phevec.analytics.subtypes.enrichment import ALPHA
from phevec.analytics.subtypes.shown import OLDEST, ShownAnalysis, ShownGroups
from phevec.analytics.subtypes.verdict import Verdict
from phevec.modeling.serving.run import Run
from phevec.warehouse.external import caveat

_MOST_LISTED = 10


@dataclass(frozen=True)
class Finding:
    disease: Disease
    verdict: Verdict
    labels: list[str]
    sizes: list[str]
    """Cases in each subtype, as they may be shown."""
    description: Sequence[str] = ()
    """Lines on the groups, the strata and their outcomes."""

    def __str__(self) -> str:
        heading = f"  {self.disease.phecode} {self.disease.name}: {self.verdict.outcome}. {self.verdict.reason}"
        return "\n    ".join([heading, *self.description])


@dataclass(frozen=True)
class Subtyped:
    model_id: str
    findings: dict[str, Finding]
    """By phecode."""
    explorer: Path | str
    """A path, or a URL where the warehouse is in an object store."""
    figures: Path | None
    synthetic: bool
    is_external: bool = False

    def __str__(self) -> str:
        lines = [f"Subtypes with {self.model_id}{', on synthetic data' if self.synthetic else ''}:"]
        if len(self.findings) <= _MOST_LISTED:
            lines += map(str, self.findings.values())
        else:
            verdicts = Counter(finding.verdict.outcome for finding in self.findings.values())
            lines += [f"  {verdict}: {count:,} diseases" for verdict, count in sorted(verdicts.items())]
        if self.is_external:
            lines.append(caveat([self.model_id]))
        if self.figures:
            lines.append(f"Figures: {self.figures}")
        return "\n".join([*lines, f"Explorer: {self.explorer}"])


def finding_of(analysis: Analysis, min_cell_size: int, notes: Sequence[str] = ()) -> Finding:
    shown = ShownAnalysis(analysis, Disclosure(min_cell_size))
    labels, sizes = analysis.profiles["label"].tolist(), list(map(shown.cells.span, shown.sizes))
    lines = _group_lines(shown)
    if shown.axes:
        lines.append("Strata along the main axes. They are cuts through a continuum, not subtypes:")
    for strata in shown.axes:
        axis = strata.analysis
        lines.append(f"Axis {axis.number}, stability {axis.stability:.2f}. {axis.caution or ''}".rstrip())
        ends = {"low": axis.low_end, "high": axis.high_end}
        lines += [f"  Commoner at the {end} end: {names or 'no condition'}" for end, names in ends.items()]
        lines += [f"  {line}" for line in _group_lines(strata)]
    return Finding(analysis.disease, analysis.verdict, labels, sizes, [*notes, *lines])


def _group_lines(shown: ShownGroups) -> list[str]:
    groups = shown.analysis.profiles
    ages = {row.subtype: f", median age {min(OLDEST, row.onset_age_p50):.0f}" for row in shown.profiles.itertuples()}
    lines = [
        f"{row.subtype}. {row.label} ({shown.cells.span(row.n_cases)} cases{ages.get(row.subtype, '')})"
        for row in groups.itertuples()
        if len(groups) > 1
    ]
    for outcome in shown.outcomes:
        if outcome.risks:
            risks = ", ".join(outcome.risks.get(number, "unknown") for number in groups["subtype"])
            lines.append(f"{outcome.title}: {risks}. {outcome.statement * (len(groups) > 1)}".rstrip())
        elif isinstance(shown, ShownAnalysis):
            lines.append(f"{outcome.title}: {outcome.statement}")
    return lines


def metrics_of(analysis: Analysis, min_cell_size: int) -> dict[str, float]:
    found = {"n_subtypes": analysis.mixture.count, "flagged": float(analysis.verdict.flagged)}
    shown = ShownAnalysis(analysis, Disclosure(min_cell_size))
    if n_cases := shown.cells.total(shown.sizes):
        found["n_cases"] = n_cases
    if best := analysis.evidence.best:
        found |= {"components": best.components, "bic": best.bic}
    if division := analysis.evidence.division(analysis.mixture.count):
        found |= {"weakest_jaccard": min(division.jaccard), "adjusted_rand": division.adjusted_rand}
    found |= {f"explained_by_{row.factor}": row.explained for row in shown.associations.itertuples()}
    if len(analysis.enrichment):
        found["n_tests"] = len(analysis.enrichment)
        found["n_significant"] = (analysis.enrichment["p_bonferroni"] < ALPHA).sum()
    tests = shown.survival_tests.itertuples()
    found |= {f"{row.test}_p": row.p_value for row in tests if row.test in ("log-rank", "cox")}
    return found


def log_to(run: Run, analysis: Analysis, min_cell_size: int) -> None:
    # MLflow takes few characters in a name, and none that reads as a path.
    prefix = re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", analysis.disease.phecode)
    labels = {f"{prefix}/label_{row.subtype}": row.label for row in analysis.profiles.itertuples()}
    run.params(labels | {f"{prefix}/verdict": analysis.verdict.outcome})
    for name, value in metrics_of(analysis, min_cell_size).items():
        run.figure(f"{prefix}/{name}", float(value))
