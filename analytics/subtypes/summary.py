"""An analysis in a few lines and figures that may leave the warehouse, for the terminal and for MLflow."""

import re
from dataclasses import dataclass

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.subtypes.analysis import Analysis
from phevec.analytics.subtypes.cases import Disease
from phevec.analytics.subtypes.enrichment import ALPHA
from phevec.analytics.subtypes.shown import Shown
from phevec.analytics.subtypes.verdict import Verdict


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


def finding_of(analysis: Analysis, min_cell_size: int) -> Finding:
    sizes = list(map(Disclosure(min_cell_size).span, analysis.profiles["n_cases"]))
    return Finding(analysis.disease, analysis.verdict, analysis.profiles["label"].tolist(), sizes)


def metrics_of(analysis: Analysis, min_cell_size: int) -> dict[str, float]:
    found = {"n_subtypes": analysis.mixture.count, "flagged": float(analysis.verdict.flagged)}
    shown = Shown(analysis, Disclosure(min_cell_size))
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
    return {f"{_prefix(analysis)}/{name}": float(value) for name, value in found.items()}


def words_of(analysis: Analysis) -> dict[str, str]:
    labels = {f"label_{row.subtype}": row.label for row in analysis.profiles.itertuples()}
    return {
        f"{_prefix(analysis)}/{name}": text for name, text in (labels | {"verdict": analysis.verdict.outcome}).items()
    }


def _prefix(analysis: Analysis) -> str:
    """MLflow takes few characters in a name, and none that reads as a path."""
    return re.sub(r"[^A-Za-z0-9_.-]|^\.", "_", analysis.disease.phecode)
