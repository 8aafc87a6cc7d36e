"""`phevec evaluate`: compare models with counts and demographics."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

from phevec.analytics.evaluation.comparison.compare import Comparison, compare
from phevec.analytics.evaluation.comparison.protocols import HeldOut
from phevec.analytics.evaluation.comparison.tables import attrition_rows, prediction_rows, result_rows
from phevec.analytics.evaluation.entrants import Encodings, Entrant, entrants, named_models
from phevec.analytics.evaluation.kept_probes import keep_as_latest
from phevec.analytics.evaluation.metrics.bootstrap import Interval, interval
from phevec.analytics.evaluation.probes.frozen import Origin, Probes
from phevec.analytics.evaluation.report.page import report
from phevec.analytics.evaluation.report.summary import metrics_of, summary_text
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.catalogue import task_named
from phevec.analytics.evaluation.tasks.source import Prepared, Source
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.serving.model_table import require_unseen_test_people, stage_models
from phevec.modeling.serving.registry import Registry
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, PERSON_PHECODE
from phevec.warehouse.tables.evaluation import ATTRITION, EVALUATION_PREDICTION, EVALUATION_RESULT

ARGUMENTS = {
    "task": {"choices": ["onset", "phenotyping", "outcomes", "state"]},
    "--model": {"dest": "models", "action": "append"},
    "--index-date": {},
}


@dataclass(frozen=True)
class Evaluated:
    analysis_id: str
    index_date: date
    report: Path | str
    """The page's path, or its URL when the warehouse is on an object store."""
    summary: str
    figures: pd.DataFrame = field(repr=False, compare=False)
    """This analysis's rows of `evaluation_result`."""
    _mean_auroc: dict[str, np.ndarray] = field(repr=False, compare=False)

    def difference(self, model_id: str, other: str) -> Interval:
        """The paired difference in mean AUROC, with its 95% interval. For phenotyping, in the hidden form."""
        return interval(self._mean_auroc[model_id] - self._mean_auroc[other])

    def __str__(self) -> str:
        return f"{self.summary}\nReport: {self.report}"


def evaluate(
    site: SiteLike = "site.toml", task: str = "onset", *, models: Sequence[str] = (), index_date: date | None = None
) -> Evaluated:
    """Fit and test a probe for every target and model. `models` defaults to the champion of the default method."""
    site = load_site(site)
    chosen = task_named(task)
    warehouse = Warehouse(site.warehouse)
    build = warehouse.require_build()
    registry = Registry(site.mlflow)
    named = named_models(registry, build, models or [site.method])
    with Context(site).publishing("evaluate") as job:
        for version, model in named.items():
            # Another job may have built with a new split before this one got the lock.
            require_unseen_test_people(version.model_id, model, job.build)
        # First, so that no baseline is trained for a task that the data cannot support.
        studies = chosen.prepare(source_of(job), index_date, site.evaluate)
        entered = entrants(job, site, registry, named)
        stage_models(job, registry, {entrant.version: entrant.model for entrant in entered})
        comparisons = compare_entrants(job, studies, entered, site.evaluate, site.min_cell_size)
        results = result_rows(comparisons)
        page = report(comparisons, job.job_id, warehouse.build, site.min_cell_size)
        _stage(job, site, comparisons, results)
        job.publish()
        file = warehouse.reports / f"{task}-{job.job_id}.html"
        file.write(page.encode())
        for comparison in comparisons:
            for entrant in entered if comparison.protocol == HeldOut.protocol else ():
                keep_as_latest(registry, entrant.version, fitted_probes(comparison, entrant, job.job_id, job.build))
        _log_run(registry, job, task, comparisons, site.min_cell_size)
    decisive = [comparison for comparison in comparisons if comparison.protocol == site.evaluate.protocol][-1]
    return Evaluated(
        job.job_id,
        decisive.study.index_date,
        Path(file.path) if file.is_local else str(file),
        summary_text(comparisons, warehouse.build.synthetic),
        results.to_pandas(),
        {contender.model_id: decisive.mean_auroc(contender) for contender in decisive.trials},
    )


def source_of(job: Publication) -> Source:
    job.require_unedited([PERSON, CODE_EVENT, PERSON_PHECODE])
    return Source(cache(job.read), job.scratch, job.build.as_of)


def compare_entrants(
    job: Publication,
    studies: Sequence[Prepared],
    entered: Sequence[Entrant],
    settings: EvaluateSettings,
    min_cell_size: int,
) -> list[Comparison]:
    keep = job.scratch if len(studies) > 1 else None
    encodings = {entrant.contender: Encodings(entrant.model, keep) for entrant in entered}
    comparisons = []
    for prepared in studies:
        vectors = {contender: encoded.vectors(prepared) for contender, encoded in encodings.items()}
        comparisons += compare(prepared.study, list(vectors), vectors.__getitem__, settings, min_cell_size)
    return comparisons


def _stage(job: Publication, site: Site, comparisons: Sequence[Comparison], results: pa.Table) -> None:
    studies = {comparison.study.task: comparison.study for comparison in comparisons}
    index_date, build_id = comparisons[0].study.index_date, job.warehouse.build.build_id
    settings = site.evaluate.model_dump_json()
    shared = {
        "analysis_id": F.lit(job.job_id),
        "build_id": F.lit(build_id),
        "index_date": F.lit(index_date),
        "settings": F.lit(settings),
        "study_id": F.lit(hashlib.sha256(f"{build_id} {index_date} {settings}".encode()).hexdigest()[:16]),
    }

    def stage(table: Table, rows: pa.Table, **replace: list[str]) -> None:
        job.stage(table, job.spark.createDataFrame(rows).coalesce(1).withColumns(shared), replace=replace)

    stage(EVALUATION_RESULT, results, analysis_id=[job.job_id])
    stage(ATTRITION, attrition_rows(list(studies.values())), analysis_id=[job.job_id])
    if (risks := prediction_rows(comparisons)) is not None:
        model_ids = [contender.model_id for contender in comparisons[0].trials]
        stage(EVALUATION_PREDICTION, risks, model_id=model_ids, task=list(studies), index_date=[str(index_date)])


def fitted_probes(comparison: Comparison, entrant: Entrant, analysis_id: str, build: Build) -> Probes:
    """Of a comparison under the held-out protocol."""
    study, trial = comparison.study, comparison.trials[entrant.contender]
    assert isinstance(trial, HeldOut)
    origin = Origin(
        model_id=entrant.version.model_id,
        analysis_id=analysis_id,
        build_id=build.build_id,
        phecode_map_hash=build.phecode_map_hash,
        task=study.task,
        index_date=study.index_date,
        settings=comparison.settings,
    )
    return Probes(origin, tuple(target.id for target in study.labels.targets), comparison.covariates, *trial.fitted)


def _log_run(
    registry: Registry, job: Publication, task: str, comparisons: Sequence[Comparison], min_cell_size: int
) -> None:
    first = comparisons[0]
    params = {
        "analysis_id": job.job_id,
        "build_id": job.warehouse.build.build_id,
        "synthetic": job.warehouse.build.synthetic,
        "index_date": first.study.index_date,
        "models": ", ".join(contender.model_id for contender in first.trials),
        "evaluate": first.settings.model_dump(mode="json", exclude={"phecodes"}),
    }
    with registry.run(f"evaluate {task}", params) as run:
        for comparison in comparisons:
            prefix = comparison.study.task + ("" if comparison.protocol == "held-out" else f"/{comparison.protocol}")
            for name, value in metrics_of(comparison, min_cell_size).items():
                run.figure(f"{prefix}/{name}", value)
