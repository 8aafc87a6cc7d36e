"""An analysis in a few lines and figures that may leave the warehouse, for the terminal and for MLflow."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.cases import Disease
from phevec.analytics.subtypes.enrichment import ALPHA
from phevec.analytics.subtypes.shown import ShownAnalysis
from phevec.analytics.subtypes.verdict import Verdict
from phevec.modeling.serving.run import Run

_MOST_LISTED = 10


@dataclass(frozen=True)
class Finding:
    disease: Disease
    verdict: Verdict
    labels: list[str]
    sizes: list[str]
    """Cases in each subtype, as they may be shown."""

    def __str__(self) -> str:
        lines = [f"  {self.disease.phecode} {self.disease.name}: {self.verdict.outcome}. {self.verdict.reason}"]
        if len(self.labels) > 1:
            lines += [
                f"    {number}. {label} ({size} cases)"
                for number, (label, size) in enumerate(zip(self.labels, self.sizes, strict=True), start=1)
            ]
        return "\n".join(lines)


@dataclass(frozen=True)
class Subtyped:
    model_id: str
    findings: dict[str, Finding]
    """By phecode."""
    explorer: Path | str
    """A path, or a URL where the warehouse is in an object store."""
    figures: Path | None
    synthetic: bool

    def __str__(self) -> str:
        lines = [f"Subtypes with {self.model_id}{', on synthetic data' if self.synthetic else ''}:"]
        if len(self.findings) <= _MOST_LISTED:
            lines += map(str, self.findings.values())
        else:
            verdicts = Counter(finding.verdict.outcome for finding in self.findings.values())
            lines += [f"  {verdict}: {count:,} diseases" for verdict, count in sorted(verdicts.items())]
        if self.figures:
            lines.append(f"Figures: {self.figures}")
        return "\n".join([*lines, f"Explorer: {self.explorer}"])


def finding_of(analysis: Analysis, min_cell_size: int) -> Finding:
    sizes = list(map(Disclosure(min_cell_size).span, analysis.profiles["n_cases"]))
    return Finding(analysis.disease, analysis.verdict, analysis.profiles["label"].tolist(), sizes)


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
