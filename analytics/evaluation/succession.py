"""A candidate for champion: compared with the one that it would replace, and given the same duties."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.evaluation.comparison.compare import Comparison, Contender
from phevec.analytics.evaluation.entrants import Entrant
from phevec.analytics.evaluation.kept_probes import keep_as_latest, latest_probes, probes_behind
from phevec.analytics.evaluation.metrics.bootstrap import interval
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.risks import Scoring
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.catalogue import task_named
from phevec.analytics.evaluation.tasks.source import Source
from phevec.analytics.renewal import CANNOT_RENEW, stage_risks_again
from phevec.analytics.settings import AnalyticsSettings
from phevec.errors import InputError, Unsupported
from phevec.jobs.evaluate import compare_entrants, fitted_probes, source_of
from phevec.modeling.serving.model_table import is_fit_for, require_unseen_test_people, result_of
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.modeling.serving.vectors import stage_vectors
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Result
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import PERSON

log = logging.getLogger(__name__)

_TUNING_FOLDS = 8
_NO_FIGURES = {"protocol": "held-out", "few_labels": (), "headline_targets": 0}


class Succession:
    def __init__(self, job: Publication, site: AnalyticsSettings, registry: Registry, version: ModelVersion) -> None:
        self._job, self._site, self._registry = job, site, registry
        self._candidate = self._entrant(version)
        self._fitted: dict[tuple[str, str], dict[str, Probes]] = {}
        require_unseen_test_people(version.model_id, self._candidate.model, job.build)

    def compare(self, version: ModelVersion) -> tuple[bool, str]:
        """Whether the candidate is good enough, and why. Test people are never read."""
        candidate, champion, split = self._candidate, self._entrant(version), self._job.build.split
        if not is_fit_for(champion.model, self._job.build):
            return True, f"{version.model_id} was trained under another split, so it cannot be compared or served."
        for one in (candidate, champion):
            if not (one.model.is_foreign or one.model.build.split.holds_out(split, validation=True)):
                raise InputError(f"{one.version.model_id} was trained on people who now validate. Use --force.")
        own, task = self._site.evaluate, self._site.promote.task
        minimums = {
            "min_train_cases": own.min_train_cases * (_TUNING_FOLDS - 1) // _TUNING_FOLDS,
            "min_test_cases": max(round(own.min_test_cases * split.validation / split.test), 2),
        }
        try:
            settings = own.model_copy(update=_NO_FIGURES | minimums)
            decisive = self._run(task, _on_validation_people(source_of(self._job)), settings, candidate, champion)[-1]
        except Unsupported as reason:
            raise Unsupported(f"{reason} Compare on another task (setting promote.task), or use --force.") from None
        value, lower, upper = interval(
            decisive.mean_auroc(candidate.contender) - decisive.mean_auroc(champion.contender)
        )
        return value >= -self._site.promote.tolerance, (
            f"On validation people, mean {task} AUROC of {candidate.version.model_id} less that of {version.model_id}: "
            f"{value:+.4f} (95% interval {lower:+.4f} to {upper:+.4f})."
        )

    def stage(self, outgoing: ModelVersion | None, tasks: Sequence[str]) -> None:
        """The candidate's vectors, and every risk that it or `outgoing` gives. It also gets probes for `tasks`."""
        job, version, model = self._job, self._candidate.version, self._candidate.model
        vectors = job.manifest.vectors_of(version.model_id)
        if vectors is None or not job.manifest.is_current(vectors):
            stage_vectors(job, self._registry, {version: model}, reuse=True)
        scoring = Scoring(job, self._registry)
        for risks in self._duties(version):
            if not job.manifest.is_current(risks):
                try:
                    stage_risks_again(scoring, self._registry, version, model, risks)
                except CANNOT_RENEW as reason:
                    log.warning("The risks of %s were not renewed. %s", version.model_id, reason)
        for risks in self._duties(outgoing) if outgoing and outgoing.version != version.version else ():
            own = filter(job.manifest.is_current, job.manifest.displaced_by(self._handed_over(risks)))
            for missing in risks.without(target for result in own for target in result.subjects):
                self._take_over(scoring, self._registry.resolve(risks.model_id), missing)
        for task in set(tasks) - {"state"}:
            if latest_probes(self._registry, version, task) is None:
                try:
                    self._probes(task, self._site.evaluate)
                except Unsupported as reason:
                    log.warning("%s has no probes for %s. %s", version.model_id, task, reason)

    def _duties(self, version: ModelVersion) -> list[Result]:
        risks = self._job.manifest.of_kind("risks")
        own = (result for result in risks if result.model_id == version.model_id and result.is_scheduled)
        return sorted(own, key=lambda result: not result.follows_data)

    def _handed_over(self, risks: Result) -> Result:
        """The same question, put to the candidate and not yet answered."""
        blank = result_of("risks", self._candidate.version, self._candidate.model, self._job.build)
        question = {name: getattr(risks, name) for name in ("subjects", "task", "index_date", "follows_data")}
        return blank.model_copy(update=question | {"job_id": self._job.job_id})

    def _take_over(self, scoring: Scoring, outgoing: ModelVersion, risks: Result) -> None:
        """Probes are fitted with the settings of the outgoing ones, so that a target keeps its meaning."""
        job, candidate, task = self._job, self._candidate, str(risks.task)
        before = probes_behind(self._registry, outgoing, risks)
        scored: Sequence[str] = ()
        try:
            probes = self._probes(task, before.origin.settings if before else self._site.evaluate)
            if probes and (targets := [target for target in risks.subjects if target in probes.targets]):
                index_date = None if risks.follows_data else risks.index_date
                scored = scoring.stage(candidate.version, candidate.model, probes, targets, index_date)[0].subjects
        except CANNOT_RENEW as reason:
            log.warning("%s cannot give the risks of %s. %s", candidate.version.model_id, task, reason)
        for left in risks.without(scored):
            if not job.manifest.displaced_by(unanswered := self._handed_over(left)):
                job.manifest = job.manifest.with_result(unanswered)

    def _probes(self, task: str, settings: EvaluateSettings) -> Probes | None:
        """Fitted as `evaluate` does. No figure is kept."""
        version, key = self._candidate.version, (task.removesuffix("-hidden"), settings.model_dump_json())
        if key not in self._fitted:
            quick = settings.model_copy(update=_NO_FIGURES | {"resamples": 50})
            analysis_id = f"{self._job.job_id}-{len(self._fitted)}"
            self._fitted[key] = {}
            for comparison in self._run(key[0], source_of(self._job), quick, self._candidate):
                probes = fitted_probes(
                    replace(comparison, settings=settings), self._candidate, analysis_id, self._job.build
                )
                self._fitted[key][comparison.study.task] = probes
                latest = latest_probes(self._registry, version, comparison.study.task)
                if latest is None or latest.origin.phecode_map_hash != probes.origin.phecode_map_hash:
                    keep_as_latest(self._registry, version, probes)
        return self._fitted[key].get(task)

    def _run(self, task: str, source: Source, settings: EvaluateSettings, *entered: Entrant) -> list[Comparison]:
        studies = task_named(task).prepare(source, None, settings)
        return compare_entrants(self._job, studies, entered, settings, self._site.min_cell_size)

    def _entrant(self, version: ModelVersion) -> Entrant:
        model = self._registry.load(version)
        return Entrant(
            Contender(version.model_id, version.model_id, version.method, model.vocabulary.kind), version, model
        )


def _on_validation_people(source: Source) -> Source:
    """Validation people stand in for test people, and some training people choose the probes' penalties."""
    tunes = F.pmod(F.xxhash64("person_id"), F.lit(_TUNING_FOLDS)) == 0
    role = F.when(F.col("split") == "validation", "test").when(tunes, "validation").otherwise("train")
    people = source.read(PERSON).where(F.col("split") != "test").withColumn("split", role)

    def read(table: Table) -> DataFrame:
        return people if table is PERSON else source.read(table)

    return replace(source, read=read)
