"""One run of `phevec evaluate`: compare the models, stage the figures, and keep the report and the probes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from phevec.analytics.evaluation.comparison.compare import ALL_BASELINES
from phevec.analytics.evaluation.comparison.protocols import HeldOut
from phevec.analytics.evaluation.comparison.tables import attrition_rows, prediction_rows, result_rows
from phevec.analytics.evaluation.entrants import compare_entrants, entrants, fitted_probes
from phevec.analytics.evaluation.external import prepare, study_data, with_differences
from phevec.analytics.evaluation.kept_probes import keep_as_latest
from phevec.analytics.evaluation.metrics.bootstrap import Interval, interval
from phevec.analytics.evaluation.report.page import report
from phevec.analytics.evaluation.report.summary import metrics_of, summary_text
from phevec.analytics.evaluation.settings import EvaluateSettings, StudySettings
from phevec.analytics.evaluation.tasks.task import Task
from phevec.analytics.settings import AnalyticsSettings
from phevec.modeling.serving.external import model_or_external
from phevec.modeling.serving.model_table import require_unseen_test_people, stage_models
from phevec.modeling.serving.registry import LoadedModel, Registry
from phevec.warehouse.external import caveat
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Scope
from phevec.warehouse.table import Table
from phevec.warehouse.tables.evaluation import ATTRITION, EVALUATION_PREDICTION, EVALUATION_RESULT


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
        """The paired difference in mean AUROC, with its 95% interval. For phenotyping, in the hidden form.

        For similarity, it is that in the share of neighbours with the rarest disease.
        """
        return interval(self._mean_auroc[model_id] - self._mean_auroc[other])

    def __str__(self) -> str:
        return f"{self.summary}\nReport: {self.report}"


def named_models(job: Publication, registry: Registry, references: Sequence[str]) -> list[LoadedModel]:
    """Without the baselines that have yet to be trained."""
    models = [
        model_or_external(job, registry, name)
        for name in references
        if name not in ALL_BASELINES or registry.find(name)
    ]
    for version, model in models:
        require_unseen_test_people(version.model_id, model, job.build)
    return models


def stage_analysis(
    job: Publication,
    settings: EvaluateSettings,
    index_date: date,
    tables: Mapping[Table, pa.Table],
    replace: Scope | None = None,
    external: Sequence[str] = (),
) -> None:
    """Add the columns that are the same throughout an analysis. By default it replaces no other's rows.

    `external` are the model_ids of the imported vectors that narrowed its population.
    """
    build_id, described = job.build.build_id, settings.model_dump_json()
    # A study's cohorts can change under the same build and settings.
    cohorts = job.manifest.cohorts if isinstance(settings, StudySettings) else ""
    population = f"{build_id} {index_date} {described}{cohorts}{sorted(external) or ''}"
    shared = {
        "analysis_id": job.job_id,
        "build_id": build_id,
        "index_date": index_date,
        "settings": described,
        "study_id": hashlib.sha256(population.encode()).hexdigest()[:16],
    }
    for table, rows in tables.items():
        added = ", ".join(f"{{{name}}} AS {name}" for name in shared if name not in rows.column_names)
        query = f"SELECT *, {added} FROM {{rows}}"
        job.stage(table, job.db.sql(query, rows=rows, **shared), replace=replace or {"analysis_id": [job.job_id]})


class Evaluation:
    def __init__(self, job: Publication, site: AnalyticsSettings, registry: Registry) -> None:
        self.job, self.site, self.registry = job, site, registry

    def stage(
        self, task: Task, references: Sequence[str], index_date: date | None, baselines: Sequence[str] = ()
    ) -> None:
        """Compare the models with the usual baselines and any others, and stage the tables."""
        job, site = self.job, self.site
        models = self._models(references)
        # First, so that no baseline is trained for a task that the data cannot support.
        studies = prepare(task, study_data(job, models), index_date, site.evaluate, site.min_cell_size)
        self.entered = entrants(job, site, self.registry, models, [*references, *baselines])
        stage_models(job, self.registry, dict(self.entered.values()))
        compared = compare_entrants(studies, self.entered, site.evaluate, site.min_cell_size)
        self.comparisons = list(map(with_differences, compared))
        # Before publishing, so that a report which fails leaves no figures without their page.
        self._files = self._report()
        self._stage_tables()

    def _models(self, references: Sequence[str]) -> list[LoadedModel]:
        return named_models(self.job, self.registry, references)

    def _report(self) -> dict[str, str]:
        """The page and then any further files, by their paths below the warehouse's reports."""
        job, task = self.job, self.comparisons[0].study.task
        return {f"{task}-{job.job_id}.html": report(self.comparisons, job.job_id, job.build, self.site.min_cell_size)}

    def _summary(self) -> str:
        return summary_text(self.comparisons, self.job.build.synthetic)

    def _stage_tables(self) -> None:
        comparisons = self.comparisons
        studies = {comparison.study.task: comparison.study for comparison in comparisons}
        index_date, settings = comparisons[0].study.index_date, self.site.evaluate
        figures = {EVALUATION_RESULT: result_rows(comparisons), ATTRITION: attrition_rows(list(studies.values()))}
        stage_analysis(self.job, settings, index_date, figures, external=comparisons[0].external)
        if (risks := prediction_rows(comparisons)) is not None:
            model_ids = [contender.model_id for contender in self.entered]
            same_day = {} if comparisons[0].study.survival else {"index_date": [str(index_date)]}
            same_risks = {"model_id": model_ids, "task": list(studies), **same_day}
            stage_analysis(
                self.job, settings, index_date, {EVALUATION_PREDICTION: risks}, same_risks, comparisons[0].external
            )

    def finish(self) -> Evaluated:
        """Once published: write the report, keep each model's probes with it, and log the run in MLflow."""
        job, comparisons = self.job, self.comparisons
        for path, text in self._files.items():
            (job.warehouse.reports / path).write(text.encode())
        file = job.warehouse.reports / next(iter(self._files))
        # Probes that were fitted only on people with an imported vector must not score everyone.
        for comparison in (one for one in comparisons if not one.external):
            for contender, (version, _) in self.entered.items() if comparison.protocol == HeldOut.protocol else ():
                keep_as_latest(self.registry, version, fitted_probes(comparison, contender, job.job_id, job.build))
        self._log_run()
        decisive = [comparison for comparison in comparisons if comparison.protocol == self.site.evaluate.protocol][-1]
        return Evaluated(
            job.job_id,
            decisive.study.index_date,
            Path(file.path) if file.is_local else str(file),
            f"{self._summary()}\n{caveat(decisive.external)}".rstrip(),
            result_rows(comparisons).to_pandas(),
            {contender.model_id: decisive.mean_auroc(contender) for contender in decisive.trials},
        )

    def _log_run(self) -> None:
        first, build = self.comparisons[0], self.job.build
        params = {
            "analysis_id": self.job.job_id,
            "build_id": build.build_id,
            "synthetic": build.synthetic,
            "index_date": first.study.index_date,
            "models": ", ".join(contender.model_id for contender in first.trials),
            "evaluate": first.settings.model_dump(mode="json", exclude={"phecodes"}),
        }
        with self.registry.run(f"{self.job.job} {first.study.task}", params) as run:
            for comparison in self.comparisons:
                protocol = "" if comparison.protocol == HeldOut.protocol else f"/{comparison.protocol}"
                for name, value in metrics_of(comparison, self.site.min_cell_size).items():
                    run.figure(f"{comparison.study.task}{protocol}/{name}", value)
