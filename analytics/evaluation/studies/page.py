"""The report of a study: one offline page, and each of its figures as an SVG file."""

import re

import phevec
from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.comparison.compare import Comparison
from phevec.analytics.evaluation.report.findings import StudyFindings
from phevec.analytics.evaluation.studies import people, plots
from phevec.analytics.evaluation.studies.verdict import share, verdicts
from phevec.analytics.evaluation.tasks.censoring import MIN_CHANCE
from phevec.analytics.evaluation.tasks.cohort_study import in_words, question_of
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.pages.page import render
from phevec.warehouse.manifest import Build


def study_report(
    comparison: Comparison, data: StudyData, stem: str, analysis_id: str, build: Build, min_cell_size: int
) -> dict[str, str]:
    """The page and then its figures, by their paths below the warehouse's reports."""
    findings, cells, study = StudyFindings(comparison), Disclosure(min_cell_size), comparison.study
    figures, paths = {f"{stem}/flow.svg": plots.flow(study, cells)}, {}
    for target in study.labels.targets:
        if findings.shown(findings.ranked[0], "brier", cells, target):
            for draw in (plots.calibration, plots.decision):
                path = f"{stem}/{draw.__name__}-{re.sub(r'[^A-Za-z0-9.]+', '-', target.id)}.svg"
                figures[path] = draw(findings, target, cells)
                paths[target, draw.__name__] = path
    years = study.rows["index_date"].map(lambda day: day.year).sort_values().to_numpy()
    edge = min(min_cell_size, len(years)) - 1
    page = render(
        "evaluation/studies/report.html",
        title=findings.title,
        synthetic=build.synthetic,
        external=comparison.external,
        min_cell_size=min_cell_size,
        findings=findings,
        study=study,
        settings=comparison.settings,
        question=question_of(comparison.settings),
        verdicts=verdicts(findings, cells),
        characteristics=list(people.characteristics(study, data, cells)),
        people=people,
        figures=figures,
        paths=paths,
        stem=stem,
        years=(years[edge], years[-1 - edge]),
        share=share,
        in_words=in_words,
        min_chance=MIN_CHANCE,
        analysis_id=analysis_id,
        build=build,
        version=phevec.__version__,
    )
    return {f"{stem}.html": page, **figures}
