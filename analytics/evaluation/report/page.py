"""The evaluation report: one offline HTML page."""

from collections.abc import Sequence

from phevec.analytics.evaluation.comparison.compare import BASELINES, Comparison
from phevec.analytics.evaluation.report import plots
from phevec.analytics.evaluation.report.curves import packed_curves
from phevec.analytics.evaluation.report.findings import VERDICTS, StudyFindings
from phevec.analytics.pages.page import render
from phevec.warehouse.manifest import Build


def report(comparisons: Sequence[Comparison], analysis_id: str, build: Build, min_cell_size: int) -> str:
    first = comparisons[0]
    # A task's hidden form is the one that can tell methods apart, so it leads.
    ordered = sorted(comparisons, key=lambda comparison: not comparison.study.hidden)
    return render(
        "evaluation/report/report.html",
        title=StudyFindings(first).task.heading,
        synthetic=build.synthetic,
        external=first.external,
        min_cell_size=min_cell_size,
        scripts=["evaluation/report/report.js"],
        interactive=True,
        sections=[StudyFindings(comparison) for comparison in ordered],
        first=first,
        analysis_id=analysis_id,
        build=build,
        plots=plots,
        packed_curves=packed_curves,
        baselines=BASELINES,
        verdict_names=VERDICTS,
    )
