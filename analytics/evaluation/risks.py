"""Stage a model's risks, or withdraw them."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from phevec.analytics.evaluation.kept_probes import pin, probes_behind, refit
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.scoring import score
from phevec.analytics.evaluation.settings import StudySettings
from phevec.analytics.evaluation.tasks.catalogue import scoring_rule
from phevec.analytics.evaluation.tasks.index_date import Coverage
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import InputError, NotReady, SettingsError
from phevec.modeling.serving.model_table import result_of
from phevec.modeling.serving.registry import LoadedModel, ModelVersion, Registry
from phevec.warehouse.database import Relation
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Result
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.evaluation import PREDICTION

log = logging.getLogger(__name__)

MAX_RISKS = 50_000_000
"""People times targets, where no target is named."""
CANNOT_RENEW = (InputError, NotReady, SettingsError)
"""The data or the model no longer supports the result, which then stays out of date."""


@dataclass(frozen=True)
class Predicted:
    model_id: str
    index_date: date | None
    """None where the risks were withdrawn."""
    targets: tuple[str, ...]
    rows: int
    follows_data: bool = False
    is_study: bool = False

    def __str__(self) -> str:
        if self.index_date is None:
            return f"Withdrew the risks of {len(self.targets):,} targets from {self.model_id}."
        if self.is_study and not self.rows:
            return (
                f"Nobody is in the study's target on {self.index_date}, or still within its horizons, so there are no "
                "risks. Store the cohort again with its latest entries, or give an earlier --index-date."
            )
        when, view = f"at {self.index_date}", "the view prediction"
        if self.is_study:
            when, view = f"for the members on {self.index_date}, each from their own entry", "the view study_risk"
        return (
            f"Wrote {self.rows:,} risks of {len(self.targets):,} targets {when}, from {self.model_id}, to {view}. "
            + ("`refresh` moves that date with the data." if self.follows_data else "`refresh` keeps to that date.")
        )


class Scoring:
    """The risks of one job."""

    def __init__(self, job: Publication, registry: Registry) -> None:
        self._job, self._registry, self._data = job, registry, StudyData.of(job)

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage.read(self._data)

    def renew(self, loaded: LoadedModel, risks: Result) -> None:
        """Score stored risks again, with the probes that gave them."""
        self.answer(loaded, probes_behind(self._registry, loaded.version, risks), risks)

    def answer(self, loaded: LoadedModel, probes: Probes | None, risks: Result) -> Predicted:
        """Score those targets of `risks` that `probes` has, at the date that `risks` asks for."""
        targets = [target for target in risks.subjects if probes and target in probes.targets]
        if probes is None or not targets:
            raise NotReady(f"It has no probes for those targets of {risks.task}.")
        return self.stage(loaded, probes, targets, None if risks.follows_data else risks.index_date)

    def stage(self, loaded: LoadedModel, probes: Probes, targets: Sequence[str], index_date: date | None) -> Predicted:
        """Score `targets`, or all that `probes` has, at `index_date` or at the end of the data."""
        version, model = loaded
        job, origin = self._job, probes.origin
        day = self._coverage.history_index(index_date) if index_date else self._coverage.end
        risks = result_of("risks", version, model, job.build).model_copy(
            update={
                "subjects": self._targets(version, probes, targets),
                "task": origin.task,
                "index_date": day,
                "follows_data": index_date is None,
                "fitted_by": origin.analysis_id,
                "cohorts": _cohorts(probes),
            }
        )
        displaced = job.manifest.displaced_by(risks)
        if any(old.job_id == job.job_id for old in displaced):
            raise NotReady("The risks at the end of the data are now for the same day, and take their place.")
        log.info("Scoring %s with %s", origin.task, version.model_id)
        to_score = scoring_rule(origin.task)
        people, ruled_out = to_score(self._data, risks.subjects, day, origin.settings)
        if not targets and (count := len(people) * len(risks.subjects)) > MAX_RISKS:
            raise InputError(
                f"Every target for everyone makes {count:,} risks, and the limit is {MAX_RISKS:,}. "
                "Name those that you need with --target."
            )
        shared = {"model_id": version.model_id, "build_id": job.build.build_id, "analysis_id": origin.analysis_id}
        rows = score(job, model, probes.only(risks.subjects), people, ruled_out, shared | {"task": origin.task})
        staged = job.stage(PREDICTION, rows, replace=risks.scope)
        count = len(staged) if isinstance(staged, Relation) else staged.count()
        for old in displaced:
            job.drop(PREDICTION, old.scope)
        pin(self._registry, version, probes)
        job.record(risks)
        return Predicted(version.model_id, day, risks.subjects, count, risks.follows_data, bool(risks.cohorts))

    def _targets(self, version: ModelVersion, probes: Probes, asked: Sequence[str]) -> tuple[str, ...]:
        remedy = f"Run `{refit(version.model_id, probes.origin.task)}`."
        require_same_question(self._job, version, probes)
        replaced = self._job.manifest.cohorts_replaced_since(probes.origin.analysis_id)
        targets = tuple(dict.fromkeys(asked or (target for target in probes.targets if target not in replaced)))
        if outdated := replaced.intersection(targets or probes.targets):
            raise NotReady(f"The probe of {', '.join(sorted(outdated))} was fitted on other members. {remedy}")
        return targets


def require_same_question(job: Publication | Warehouse, version: ModelVersion, probes: Probes) -> None:
    """Probes hold only while their phecodes, and a study's cohorts, mean what they did."""
    origin = probes.origin
    remedy = f"Run `{refit(version.model_id, origin.task)}`."
    if origin.phecode_map_hash != job.build.phecode_map_hash:
        raise NotReady(f"The probes of {version.model_id} are for another phecode map. {remedy}")
    for number in job.manifest.redefined_since(origin.analysis_id, _cohorts(probes)):
        raise NotReady(f"Cohort {number} has been replaced by other people since {origin.task} was fitted. {remedy}")


def _cohorts(probes: Probes) -> tuple[int, ...]:
    settings = probes.origin.settings
    return settings.question.cohorts if isinstance(settings, StudySettings) else ()


def in_scoring_order(results: Iterable[Result]) -> list[Result]:
    """Those that follow the data come first, since they displace any with a fixed date that they have reached."""
    return sorted(results, key=lambda result: not result.follows_data)


def withdraw_risks(
    job: Publication, model_id: str, task: str, targets: Sequence[str], index_date: date | None
) -> Predicted:
    scoring_rule(task)  # Refuses a task that gives no risks.
    kept, gone = [], []
    for result in job.manifest.results:
        # Earlier versions' too, which would otherwise be owed again.
        is_own = model_id in (result.model_id, job.manifest.successor_of(result))
        is_meant = is_own and result.task == task and index_date in (None, result.index_date)
        gone += result.only(targets or result.subjects) if is_meant else []
        kept += result.without(targets or result.subjects) if is_meant else [result]
    if not gone:
        raise NotReady(
            f"There are no such risks of {task} from {model_id}. `phevec status` lists those that there are."
        )
    for result in gone:
        job.drop(PREDICTION, result.scope)
    job.manifest = job.manifest.with_results(kept)
    return Predicted(model_id, None, tuple(dict.fromkeys(target for result in gone for target in result.subjects)), 0)
