"""The evaluation report: one offline HTML page."""

from collections.abc import Sequence

from phevec.analytics.evaluation.comparison.compare import BASELINES, Comparison
from phevec.analytics.evaluation.report import plots
from phevec.analytics.evaluation.report.findings import VERDICTS, Findings
from phevec.analytics.pages.page import render
from phevec.warehouse.manifest import Build

_TITLES = {
    "onset": "Predicting next year's new diagnoses",
    "phenotyping": "Recognising who has a disease",
    "state": "Telling years before onset from years after",
    "outcomes": "Predicting next year's outcomes",
}


def report(comparisons: Sequence[Comparison], analysis_id: str, build: Build, min_cell_size: int) -> str:
    first = comparisons[0]
    # The hidden form of phenotyping is the one that can tell methods apart, so it leads.
    ordered = sorted(comparisons, key=lambda comparison: not comparison.study.hidden)
    return render(
        "evaluation/report/report.html",
        title=_TITLES[first.study.task],
        synthetic=build.synthetic,
        min_cell_size=min_cell_size,
        sections=[Findings(comparison) for comparison in ordered],
        first=first,
        analysis_id=analysis_id,
        build=build,
        plots=plots,
        baselines=BASELINES,
        verdict_names=VERDICTS,
    )
