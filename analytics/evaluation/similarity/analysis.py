"""One run of `phevec evaluate similarity`: measure the models, stage the figures, and write the report."""

import logging
from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from pathlib import Path

import pandas as pd

from phevec.analytics.disclosure import significant
from phevec.analytics.evaluation.analysis import Evaluated, named_models, stage_analysis
from phevec.analytics.evaluation.comparison.figures import COLUMNS
from phevec.analytics.evaluation.comparison.tables import attrition_rows, typed_results
from phevec.analytics.evaluation.entrants import entrants
from phevec.analytics.evaluation.external import age_notes, study_data
from phevec.analytics.evaluation.similarity.comparison import Similarity
from phevec.analytics.evaluation.similarity.diseases import RAREST
from phevec.analytics.evaluation.similarity.findings import TF_IDF, SimilarityFindings
from phevec.analytics.settings import AnalyticsSettings
from phevec.modeling.serving.model_table import stage_models
from phevec.modeling.serving.registry import Registry
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.evaluation import ATTRITION, EVALUATION_RESULT

log = logging.getLogger(__name__)

_TEXT = ("level", "against", "verdict")


def evaluate_similarity(
    job: Publication, site: AnalyticsSettings, registry: Registry, references: Sequence[str], index_date: date | None
) -> Evaluated:
    models = named_models(job, registry, [name for name in references if name != TF_IDF])
    # A figure that rests on fewer people than a cell could not be shown, so it is not made.
    fewest = {"min_test_cases": max(site.evaluate.min_test_cases, site.min_cell_size)}
    data = study_data(job, models)
    similarity = Similarity(data, index_date, site.evaluate.model_copy(update=fewest))
    entered = entrants(job, site, registry, models, references, always=[TF_IDF])
    stage_models(job, registry, dict(entered.values()))
    draws, frames = {}, []
    for one, loaded in entered.items():
        log.info("Finding neighbours by %s", one.model_id)
        draws[one] = similarity.measure(loaded.model)
    *_, plain = entered
    for one, own in draws.items():
        rivals = (other for other in draws if other.method == one.method or (one.is_external and other != plain))
        versions = {other.yardstick: draws[other] for other in rivals if other != one}
        figures = similarity.figures(own, {} if one == plain else versions | {TF_IDF: draws[plain]})
        frame = pd.DataFrame(list(figures), columns=list(COLUMNS)).astype(dict.fromkeys(_TEXT, object))
        frames.append(frame.assign(**asdict(one), is_baseline=one.is_baseline or one == plain))
    study, figures_of_all = similarity.study, pd.concat(frames, ignore_index=True)
    findings = SimilarityFindings(
        similarity, list(entered), figures_of_all, [*age_notes(study, data, site.min_cell_size)]
    )
    page = findings.page(job.job_id, job.build, site.min_cell_size)
    rows = typed_results(figures_of_all.assign(task=study.task, protocol="held-out"))
    tables = {EVALUATION_RESULT: rows, ATTRITION: attrition_rows([study])}
    stage_analysis(job, site.evaluate, study.index_date, tables, external=findings.external)
    job.publish()
    file = job.warehouse.reports / f"{study.task}-{job.job_id}.html"
    file.write(page.encode())
    params = {"analysis_id": job.job_id, "build_id": job.build.build_id, "index_date": study.index_date}
    with registry.run(f"evaluate {study.task}", params | {"synthetic": job.build.synthetic}) as run:
        for one, own in draws.items():
            for target in study.labels.targets:
                run.figure(f"{study.task}/{one.model_id}/{target.id}", significant(own[target, None][0], 3))
    return Evaluated(
        job.job_id,
        study.index_date,
        Path(file.path) if file.is_local else str(file),
        findings.summary(job.build.synthetic),
        rows.to_pandas(),
        {one.model_id: own[RAREST, None] for one, own in draws.items()},
    )
