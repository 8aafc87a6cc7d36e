"""A candidate for champion: compared with the one that it would replace, and given the same duties."""

import logging
from dataclasses import dataclass, replace

from phevec.analytics.evaluation.comparison.compare import Comparison
from phevec.analytics.evaluation.entrants import compare_entrants, contender_of, fitted_probes
from phevec.analytics.evaluation.kept_probes import keep_as_latest, latest_probes, probes_behind
from phevec.analytics.evaluation.metrics.bootstrap import interval
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.risks import CANNOT_RENEW, Scoring, in_scoring_order
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.catalogue import scored_tasks, task_named, task_that_fits
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.evaluation.tasks.task import Task
from phevec.analytics.settings import AnalyticsSettings
from phevec.errors import InputError, Unsupported
from phevec.modeling.methods import METHODS
from phevec.modeling.serving.entry_vectors import stage_missing_entries
from phevec.modeling.serving.model_table import is_fit_for, require_unseen_test_people, result_of, stage_models
from phevec.modeling.serving.registry import LoadedModel, ModelVersion, Registry
from phevec.modeling.serving.vectors import stage_vectors
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.out_of_date import OutOfDate, out_of_date, stale_listing
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Result

log = logging.getLogger(__name__)

_TUNING_FOLDS = 8
_NO_FIGURES = {"protocol": "held-out", "few_labels": (), "headline_targets": 0}


@dataclass(frozen=True)
class Promotion:
    champion: str
    """The method's champion now."""
    moved: bool
    reason: str
    stale: tuple[OutOfDate, ...] = ()

    def __str__(self) -> str:
        verdict = f"{self.reason}\n{self.champion} {'is now' if self.moved else 'stays'} the champion."
        return "\n\n".join(filter(None, [verdict, stale_listing(self.stale)]))


def candidate_named(registry: Registry, reference: str) -> ModelVersion:
    """A method's bare name means its latest version."""
    versions = registry.versions(reference) if reference in METHODS else []
    return versions[-1] if versions else registry.resolve(reference)


def stage_champion(
    job: Publication, site: AnalyticsSettings, registry: Registry, champion: ModelVersion
) -> tuple[OutOfDate, ...]:
    """Point the views at the aliases as they now are, and return the champion's results that are out of date.

    Results are published first, then the alias moves, then the views: after a kill at any step, they are complete.
    """
    stage_models(job, registry, {})
    if champion.method == site.method:
        job.serve(champion.model_id)
    return tuple(one for one in out_of_date(job.manifest) if one.result.model_id == champion.model_id)


class Succession:
    def __init__(self, job: Publication, site: AnalyticsSettings, registry: Registry, version: ModelVersion) -> None:
        self._job, self._site, self._registry, self._data = job, site, registry, StudyData.of(job)
        self._candidate = LoadedModel(version, registry.load(version))
        self._fitted: dict[tuple[str, str], dict[str, Probes]] = {}
        require_unseen_test_people(version.model_id, self._candidate.model, job.build)

    def compare(self, version: ModelVersion) -> tuple[bool, str]:
        """Whether the candidate is good enough, and why. Test people are never read."""
        candidate, champion = self._candidate, LoadedModel(version, self._registry.load(version))
        split = self._job.build.split
        if not is_fit_for(champion.model, self._job.build):
            return True, f"{version.model_id} was trained under another split, so it cannot be compared or served."
        for one in (candidate, champion):
            if not (one.model.is_foreign or one.model.build.split.holds_out(split, validation=True)):
                raise InputError(f"{one.model_id} was trained on people who now validate. Use --force.")
        own, task = self._site.evaluate, task_named(self._site.promote.task)
        minimums = {
            "min_train_cases": own.min_train_cases * (_TUNING_FOLDS - 1) // _TUNING_FOLDS,
            "min_test_cases": max(round(own.min_test_cases * split.validation / split.test), 2),
        }
        try:
            settings = own.model_copy(update=_NO_FIGURES | minimums)
            decisive = self._run(task, _on_validation_people(self._data), settings, candidate, champion)[-1]
        except Unsupported as reason:
            raise Unsupported(f"{reason} Compare on another task (setting promote.task), or use --force.") from None
        own_auroc, other_auroc = map(decisive.mean_auroc, decisive.trials)
        value, lower, upper = interval(own_auroc - other_auroc)
        return value >= -self._site.promote.tolerance, (
            f"On validation people, mean {task.name} AUROC of {candidate.model_id} less that of "
            f"{version.model_id}: {value:+.4f} (95% interval {lower:+.4f} to {upper:+.4f})."
        )

    def stage(self, outgoing: ModelVersion | None, *, with_probes: bool = False) -> None:
        """The candidate's vectors, and every risk that it or `outgoing` gives. `with_probes`, those of promote.task."""
        job, (version, model) = self._job, self._candidate
        vectors = job.manifest.vectors_of(version.model_id)
        if vectors is None or not job.manifest.is_current(vectors):
            stage_vectors(job, self._registry, {version: model}, reuse=True)
        if version.method == self._site.method:
            stage_missing_entries(job, version.model_id, model)
        scoring = Scoring(job, self._registry)
        for risks in self._duties(version):
            if not job.manifest.is_current(risks):
                try:
                    scoring.renew(self._candidate, risks)
                except CANNOT_RENEW as reason:
                    log.warning("The risks of %s were not renewed. %s", version.model_id, reason)
        for risks in self._duties(outgoing) if outgoing and outgoing.version != version.version else ():
            own = filter(job.manifest.is_current, job.manifest.displaced_by(self._handed_over(risks)))
            for missing in risks.without(target for result in own for target in result.subjects):
                self._take_over(scoring, self._registry.resolve(risks.model_id), missing)
        task = self._site.promote.task
        if with_probes and task in scored_tasks() and latest_probes(self._registry, version, task) is None:
            try:
                self._probes(task, self._site.evaluate)
            except Unsupported as reason:
                log.warning("%s has no probes for %s. %s", version.model_id, task, reason)

    def _duties(self, version: ModelVersion) -> list[Result]:
        risks = self._job.manifest.of_kind("risks")
        return in_scoring_order(one for one in risks if one.model_id == version.model_id and one.is_scheduled)

    def _handed_over(self, risks: Result) -> Result:
        """The same question, put to the candidate and not yet answered."""
        blank = result_of("risks", *self._candidate, self._job.build)
        question = {
            name: getattr(risks, name) for name in ("subjects", "task", "index_date", "follows_data", "cohorts")
        }
        return blank.model_copy(update=question | {"job_id": self._job.job_id})

    def _take_over(self, scoring: Scoring, outgoing: ModelVersion, risks: Result) -> None:
        """Probes are fitted with the settings of the outgoing ones, so that a target keeps its meaning."""
        job, candidate, task = self._job, self._candidate, str(risks.task)
        before = probes_behind(self._registry, outgoing, risks)
        scored: tuple[str, ...] = ()
        try:
            probes = self._probes(task, before.origin.settings if before else self._site.evaluate)
            scored = scoring.answer(self._candidate, probes, risks).targets
        except CANNOT_RENEW as reason:
            log.warning("%s cannot give the risks of %s. %s", candidate.model_id, task, reason)
        for left in risks.without(scored):
            if not job.manifest.displaced_by(unanswered := self._handed_over(left)):
                job.manifest = job.manifest.with_result(unanswered)

    def _probes(self, task: str, settings: EvaluateSettings) -> Probes | None:
        """Fitted as `evaluate` does. No figure is kept."""
        version, key = self._candidate.version, (task_that_fits(task).name, settings.model_dump_json())
        if key not in self._fitted:
            quick = settings.model_copy(update=_NO_FIGURES | {"resamples": 50})
            analysis_id = f"{self._job.job_id}-{len(self._fitted)}"
            self._fitted[key] = {}
            for comparison in self._run(task_that_fits(task), self._data, quick, self._candidate):
                (contender,) = comparison.trials
                probes = fitted_probes(replace(comparison, settings=settings), contender, analysis_id, self._job.build)
                self._fitted[key][comparison.study.task] = probes
                latest = latest_probes(self._registry, version, comparison.study.task)
                if latest is None or latest.origin.phecode_map_hash != probes.origin.phecode_map_hash:
                    keep_as_latest(self._registry, version, probes)
        return self._fitted[key].get(task)

    def _run(self, task: Task, data: StudyData, settings: EvaluateSettings, *models: LoadedModel) -> list[Comparison]:
        entered = {contender_of(loaded): loaded for loaded in models}
        return compare_entrants(task.prepare(data, None, settings), entered, settings, self._site.min_cell_size)


def _on_validation_people(data: StudyData) -> StudyData:
    """Validation people stand in for test people, and some training people choose the probes' penalties."""
    define_xxhash64(data.db)
    people = data.sql(
        """SELECT * REPLACE (
          CASE WHEN split = 'validation' THEN 'test' WHEN xxhash64(person_id) % {folds} = 0 THEN 'validation'
          ELSE 'train' END AS split
        ) FROM {person} WHERE split <> 'test'""",
        folds=_TUNING_FOLDS,
    )
    return data.with_tables(person=data.db.keep(people))
