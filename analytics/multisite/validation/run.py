"""Validate a kit on one site's people. Its maker runs the same code to get the reference figures."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from phevec.analytics.disclosure import significant
from phevec.analytics.evaluation.encoding import vectors_and_changes
from phevec.analytics.evaluation.probes.frozen import Origin, Probes
from phevec.analytics.evaluation.probes.learners import BOOSTING
from phevec.analytics.evaluation.settings import EvaluateSettings, Question, StudySettings
from phevec.analytics.evaluation.studies.check import NewPeopleSettings
from phevec.analytics.evaluation.tasks.catalogue import TASKS, form_named
from phevec.analytics.evaluation.tasks.task import PreparedStudy, Task
from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.kits.studies import LocalCohorts, in_words
from phevec.analytics.multisite.results import tables
from phevec.analytics.multisite.results.files import LISTING
from phevec.analytics.multisite.results.site_result import ResultDescription, Row, SiteResult
from phevec.analytics.multisite.results.summary import site_summary
from phevec.analytics.multisite.validation.coverage import CodeCoverage, unread_numbers
from phevec.analytics.multisite.validation.prediction import ExternalSettings, ProbeValidation, StudyValidation
from phevec.analytics.multisite.validation.replication import subtype_rows
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.analytics.subtypes.analysis import analyse
from phevec.analytics.subtypes.encoded_cases import EncodedCases
from phevec.analytics.subtypes.selection import Request, select
from phevec.errors import SettingsError, Unsupported
from phevec.modeling.methods.counts import CountEncoder, CountSettings
from phevec.modeling.model import Model
from phevec.modeling.serving.model_table import require_unseen_test_people
from phevec.modeling.serving.self_check import self_check
from phevec.modeling.vocabulary import UNKNOWN_NAME, Vocabulary
from phevec.warehouse.table import Table

log = logging.getLogger(__name__)


class ValidationPlan(NamedTuple):
    tasks: Sequence[Task]
    phecodes: Sequence[str]
    """The diseases whose subtypes are replicated."""
    index_date: date | None = None
    studies: Sequence[Question] = ()
    cohorts: LocalCohorts = LocalCohorts({}, {})
    notes: Sequence[str] = ()
    """What the plan leaves out, and why."""


@dataclass(frozen=True)
class Validated:
    folder: Path
    result: SiteResult = field(repr=False)

    @property
    def ok(self) -> bool:
        """False if the model can represent too little of the site's coding to be scored."""
        return self.result.about.is_scored

    @property
    def problems(self) -> tuple[str, ...]:
        return () if self.ok else self.result.about.notes

    def __str__(self) -> str:
        closing = f"Send {self.folder} and nothing else. {LISTING} in it lists every figure, for review."
        return "\n".join([*site_summary(self.result), closing])


def kit_tasks(names: Sequence[str] = (), studies: Collection[str] = ()) -> list[Task]:
    """Those named, or else all whose probes a kit can carry. A name may also be one of `studies`."""
    names, known = [names] if isinstance(names, str) else names, {task.name: task for task in TASKS if task.to_score}
    if unknown := [name for name in names if name not in known and name not in studies]:
        raise SettingsError(f"There is no task {unknown[0]!r} for a kit. Choose from {', '.join([*known, *studies])}.")
    return [task for name, task in known.items() if name in names or not names]


def plan_for(kit: Kit, names: Sequence[str], index_date: date | None, cohorts: LocalCohorts) -> ValidationPlan:
    """With `names`, only those tasks and studies, and any study whose cohorts are given.

    Without, all of them, except that boosted trees are not fitted to a task for which the kit has none.
    """
    names = [names] if isinstance(names, str) else names
    studies = [one for name, one in kit.questions.items() if not names or name in names or cohorts.covers(one)]
    tasks = kit_tasks(names, kit.questions)
    skipped = [task.name for task in tasks if kit.model.method == BOOSTING and not (names or kit.probes_of(task))]
    notes = [f"No {name}: the kit has no trees for it. `--task {name}` fits this site's own." for name in skipped]
    tasks = [task for task in tasks if task.name not in skipped]
    return ValidationPlan(tasks, list(kit.subtypes), index_date, studies, cohorts, notes)


def validate_kit(kit: Kit, site: ValidationSite, plan: ValidationPlan) -> SiteResult:
    """Externally, unless the kit turns out to be this site's own."""
    plan.cohorts.require_members(site.data)
    if is_internal := site.made(kit):
        require_unseen_test_people(kit.description.model_id, kit.model, site.build)
    return KitValidation(kit if is_internal else kit.at_another_site(), site, is_internal=is_internal).run(plan)


class KitValidation:
    """An internal validation also fits the probes and subtypes that the plan names and the kit lacks."""

    def __init__(self, kit: Kit, site: ValidationSite, *, is_internal: bool) -> None:
        self._kit, self._site, self._is_internal = kit, site, is_internal
        self._minimum = site.disclosure.minimum
        self._coverage = CodeCoverage.of(site.data, kit.model)
        self._model = self._coverage.model
        self._rows: dict[Table, list[Row]] = defaultdict(list)
        self._notes: list[str] = []
        self._index_dates: dict[str, date] = {}
        self._studies: dict[str, str] = {}
        self.probes, self.subtypes = dict(kit.probes), dict(kit.subtypes)

    def run(self, plan: ValidationPlan) -> SiteResult:
        site, kit = self._site, self._kit
        if site.n_people < self._minimum:
            raise Unsupported(f"Fewer than {self._minimum} people have a code here, so no result could be shared.")
        for kind in kit.require_events(site.cdm, self._coverage.codes["code"]):
            self._notes.append(f"The model reads {kind}, and this site's build has none.")
        least = site.settings.multisite.min_coverage
        self._notes += [] if self._is_internal else self._coverage.unread_kinds(least, site.disclosure)
        self._notes += unread_numbers(site.data, self._model, site.disclosure)
        self._add(self._coverage.rows(site.disclosure))
        shortfall = None if self._is_internal else self._coverage.shortfall(least)
        drift = None
        if shortfall:
            self._notes.append(f"{shortfall} It was not scored.")
        else:
            drift = self._check_model()
            self._notes += plan.notes
            for task in plan.tasks:
                self._validate_probes(task, plan.index_date)
            for question in plan.studies:
                self._validate_study(question, plan.cohorts)
            if plan.phecodes:
                self._replicate_subtypes(plan.phecodes)
        about = ResultDescription(
            site=site.name,
            kit=kit.id,
            model_id=kit.description.model_id,
            build_id=site.build.build_id,
            synthetic=site.build.synthetic,
            is_internal=self._is_internal,
            people_compared=kit.description.population_sketch is not None,
            is_scored=not shortfall,
            min_cell_size=self._minimum,
            n_people=site.disclosure.people(site.n_people),
            coverage=round(self._coverage.share, 2),
            uses_stand_ins=bool(self._model.vocabulary.stand_ins),
            drift=drift,
            index_dates=self._index_dates,
            studies=self._studies,
            notes=tuple(dict.fromkeys(self._notes)),
        )
        return SiteResult.of(about, self._rows, kit.reference)

    def _add(self, rows: Mapping[Table, list[Row]]) -> None:
        for table, found in rows.items():
            self._rows[table] += found

    def _check_model(self) -> float | None:
        """Adds the model's own figures, and returns the drift."""
        log.info("Measuring the model's own figures at %s", self._site.name)
        model = self._model
        people = self._site.sample(model.vocabulary.ignored, test_only=self._is_internal)
        if people is None or len(people) < self._minimum or model.training_profile is None:
            return None
        self._rows[tables.MODEL_FIGURES] += [
            {"figure": name, "value": round(value, 3), "value_se": significant(error, 2)}
            for name, value, error in self_check(model, people, self._minimum)
        ]
        return round(model.training_profile.drift(model.encode(people).mean(axis=0)), 2)

    def _validate_probes(self, task: Task, index_date: date | None) -> None:
        site, frozen = self._site, self._kit.probes_of(task)
        settings = self._task_settings(task, frozen)
        if frozen and self._is_internal:
            index_date = index_date or frozen[0].origin.index_date
        try:
            studies = task.prepare(site.data, index_date, settings)
        except Unsupported as reason:
            self._notes.append(f"No {task.name}: {reason}")
            return
        if not frozen and not self._is_internal:
            self._notes.append(f"The kit has no probes for {task.name}, so they were only refitted.")
        for prepared in studies:
            self._score(prepared, settings, fits=not frozen)
            self._index_dates[prepared.study.task] = prepared.study.index_date

    def _validate_study(self, question: Question, cohorts: LocalCohorts) -> None:
        if not cohorts.covers(question):
            self._notes.append(cohorts.request(question))
            return
        name, data = question.name, self._site.data
        frozen = self._kit.probes.get(name)
        # `test_after` is about the years that the study saw at its own site.
        asked = question if self._is_internal else question.model_copy(update={"test_after": None})
        own = {"question": asked, "min_cell_size": self._minimum}
        kind = NewPeopleSettings if frozen and not self._is_internal else StudySettings
        settings = kind.parse(self._setting_values([frozen] if frozen else []) | own)
        self._notes += cohorts.differences(data, question)
        try:
            (prepared,) = form_named(name).prepare(cohorts.as_the_kits(data), None, settings)
        except (Unsupported, SettingsError) as reason:
            self._notes.append(f"No study {name}: {reason}")
            return
        self._score(prepared, settings, fits=not frozen)
        self._studies[name] = in_words(question, cohorts.theirs)
        self._notes += [
            f"Not scored in {name}: {target.name}, with {reason}."
            for target, reason in prepared.study.labels.skipped.items()
            if not frozen or target.id in frozen.targets
        ]

    def _score(self, prepared: PreparedStudy, settings: EvaluateSettings, *, fits: bool) -> None:
        """With `fits`, an internal validation keeps the probes that it fitted."""
        study, site = prepared.study, self._site
        log.info("Scoring %s targets of %s at %s", f"{len(study.labels.targets):,}", study.task, site.name)
        kind = StudyValidation if study.survival else ProbeValidation
        frozen = self._kit.probes.get(study.task)
        found = kind(study, frozen, settings, site.disclosure, self._is_internal, self._model.method)
        found.run(*(vectors_and_changes(model, [prepared]) for model in (self._model, self._counts_baseline())))
        self._add(found.rows())
        self._notes += study.notes
        if not found.can_refit:
            self._notes.append(f"No target of {study.task} has enough cases here to refit or recalibrate.")
        elif self._is_internal and fits:
            self.probes[study.task] = found.refitted(self._origin(study.task, study.index_date, settings))

    def _task_settings(self, task: Task, frozen: Sequence[Probes]) -> EvaluateSettings:
        values = self._setting_values(frozen)
        if frozen and task.targets_are_phecodes:
            values |= {"phecodes": sorted({one for probes in frozen for one in probes.targets}), "max_phecodes": None}
        return (ExternalSettings if frozen and not self._is_internal else EvaluateSettings).parse(values)

    def _setting_values(self, frozen: Sequence[Probes]) -> dict[str, Any]:
        """The kit defines the study. The site sets the limits on its own memory, time and disclosure."""
        study = frozen[0].origin.settings if frozen else self._kit.description.evaluate
        return study.model_dump() | {
            "protocol": "held-out",
            "min_train_cases": max(study.min_train_cases, self._minimum),
            "min_test_cases": max(study.min_test_cases, self._minimum),
            "outcomes": study.outcomes.model_dump() | {"cohorts": ()},
            **self._site.settings.evaluate.model_dump(include={"max_people", "resamples"}),
        }

    def _origin(self, task: str, index_date: date, settings: EvaluateSettings) -> Origin:
        build = self._site.build
        return Origin(
            model_id=self._kit.description.model_id,
            analysis_id=self._kit.id or build.build_id,
            build_id=build.build_id,
            phecode_map_hash=build.phecode_map_hash,
            task=task,
            index_date=index_date,
            settings=settings,
        )

    def _counts_baseline(self) -> Model:
        """Of the site's own codes, so that the baseline loses nothing to the kit's vocabulary."""
        common = self._coverage.codes[self._coverage.codes["n_training"] >= self._minimum]
        vocabulary = Vocabulary((UNKNOWN_NAME, *common["code"]), (0, *common["n_training"]), {})
        settings = CountSettings.parse({})
        return Model("counts", settings, vocabulary, CountEncoder(vocabulary, settings.weighting), self._site.build)

    def _replicate_subtypes(self, phecodes: Sequence[str]) -> None:
        site, kit, minimum, study = self._site, self._kit, self._minimum, self._kit.description.subtypes
        limits = site.settings.subtypes.model_dump(include={"max_cases", "resamples"})
        floors = {"min_cases": max(study.min_cases, minimum), "min_holders": max(study.min_holders, minimum)}
        settings = study.model_copy(update=limits | floors)
        selection = select(site.data.db, Request(phecodes), settings.min_cases, read=site.data.read)
        landmarks = {phecode: (kit.subtypes.get(phecode) or study).landmark_years for phecode in selection.n_cases}
        markers = kit.reference[tables.SUBTYPE_ENRICHMENT] if kit.reference else None
        for disease, cases in EncodedCases(selection, self._model, landmarks, settings):
            frozen = kit.subtypes.get(disease.phecode)
            assigned = analyse(disease, cases, selection.catalogue, settings, minimum, frozen)
            refitted = None if self._is_internal else analyse(disease, cases, selection.catalogue, settings, minimum)
            self._add(subtype_rows(assigned, refitted, markers, site.disclosure, settings.follow_up_years))
            if frozen is None:
                self.subtypes[disease.phecode] = assigned.frozen(
                    kit.id or site.build.build_id, site.build.phecode_map_hash
                )
