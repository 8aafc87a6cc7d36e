"""One run of `phevec study`: an evaluation of the study's own task, beside all three baselines."""

from collections.abc import Sequence

from phevec.analytics.evaluation.analysis import Evaluation
from phevec.analytics.evaluation.comparison.compare import ALL_BASELINES
from phevec.analytics.evaluation.settings import Question
from phevec.analytics.evaluation.studies.page import study_report
from phevec.analytics.evaluation.studies.question import study_settings
from phevec.analytics.evaluation.studies.verdict import summary
from phevec.analytics.evaluation.tasks.catalogue import form_named
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.settings import AnalyticsSettings
from phevec.errors import InputError, NotReady
from phevec.modeling.serving.registry import LoadedModel, Registry
from phevec.warehouse.publish import Publication


class StudyRun(Evaluation):
    def __init__(self, job: Publication, site: AnalyticsSettings, registry: Registry, question: Question) -> None:
        super().__init__(job, site.model_copy(update={"evaluate": study_settings(site, question)}), registry)
        self._question = question

    def stage_study(self, references: Sequence[str]) -> None:
        self.stage(form_named(self._question.name), references, None, ALL_BASELINES)

    def _models(self, references: Sequence[str]) -> list[LoadedModel]:
        try:
            models, day = super()._models(references), self._question.test_after
        except NotReady:
            # Nobody should be sent to train a model for a question that the cohort cannot answer.
            form_named(self._question.name).prepare(StudyData.of(self.job), None, self.site.evaluate)
            raise
        # The baselines learn only which codes exist.
        for version, model in (one for one in models if one.version.method not in ALL_BASELINES):
            if day and model.build.last_day > day and not self.job.manifest.is_external(version.model_id):
                raise InputError(
                    f"{version.model_id} was trained on records up to {model.build.last_day}, so it has seen the years "
                    f"after {day}. Train one that has not: `phevec build --as-of {day}`, `phevec train "
                    f"{version.method}` and `phevec build`. Then name that version with --model."
                )
        return models

    def _report(self) -> dict[str, str]:
        job, stem = self.job, f"study-{self._question.name}-{self.job.job_id}"
        return study_report(
            self.comparisons[0], StudyData.of(job), stem, job.job_id, job.build, self.site.min_cell_size
        )

    def _summary(self) -> str:
        text, name = (
            summary(self.comparisons[0], self.job.build.synthetic, self.site.min_cell_size),
            self._question.name,
        )
        if not any(risks.task == name for risks in self.job.manifest.of_kind("risks")):
            return text
        return (
            f"{text}\nThe view study_risk, and `refresh`, keep to the earlier fit and its question. `phevec predict "
            f"{name}` replaces the risks of these outcomes and horizons, and --withdraw removes others."
        )
