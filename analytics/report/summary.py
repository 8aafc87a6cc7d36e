"""The few lines that `phevec evaluate` prints."""

from collections.abc import Sequence

from tabulate import tabulate

from phevec.analytics.comparison.compare import BASELINES, Comparison
from phevec.analytics.report.findings import Findings, Row


def summary_text(comparisons: Sequence[Comparison], synthetic: bool) -> str:
    return "\n\n".join(_one(Findings(comparison), synthetic) for comparison in comparisons)


def _one(findings: Findings, synthetic: bool) -> str:
    study = findings.comparison.study
    heading = (
        f"{findings.title} at {study.index_date}{', on synthetic data' if synthetic else ''}: "
        f"{len(study.labels.targets):,} {findings.noun}s scored, {len(study.labels.skipped):,} skipped."
    )
    rows = [
        [
            one.model_id,
            _with_interval(findings.get(one, "summary", "mean_auroc"), ".3f"),
            *(
                _with_interval(findings.get(one, "difference", "mean_auroc", against=name), "+z.3f")
                for name in BASELINES
            ),
        ]
        for one in findings.ranked
    ]
    headers = ["model", "mean AUROC (95% interval)", *(f"less {name}" for name in BASELINES)]
    table = tabulate(rows, headers, tablefmt="plain", disable_numparse=True)
    return "\n".join([heading, *(f"  {line}" for line in table.splitlines()), *study.notes])


def _with_interval(row: Row, style: str) -> str:
    return "" if row is None else f"{row.value:{style}} ({row.lower:{style}} to {row.upper:{style}})"
