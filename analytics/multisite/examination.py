"""Measure a kit on one site's people. The site that made it and every other run this same code."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

from phevec.analytics.disclosure import significant
from phevec.analytics.evaluation.entrants import Encodings
from phevec.analytics.evaluation.probes.frozen import Origin, Probes
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.catalogue import task_named
from phevec.analytics.multisite import tables
from phevec.analytics.multisite.coding import Coding
from phevec.analytics.multisite.coverage import coverage_rows
from phevec.analytics.multisite.host import Host
from phevec.analytics.multisite.kit import Kit
from phevec.analytics.multisite.replication import subtype_rows
from phevec.analytics.multisite.result import About, Result, Row
from phevec.analytics.multisite.transfer import ExternalSettings, Transfer
from phevec.analytics.subtypes.analysis import analyse
from phevec.analytics.subtypes.encoded_cases import EncodedCases
from phevec.analytics.subtypes.selection import Request, select
from phevec.errors import SettingsError, Unsupported
from phevec.modeling.methods.counts import CountEncoder, CountSettings
from phevec.modeling.model import Model
from phevec.modeling.serving.self_check import self_check
from phevec.modeling.vocabulary import UNKNOWN_NAME, Vocabulary
from phevec.warehouse.table import Table

log = logging.getLogger(__name__)

TASKS = ("onset", "phenotyping", "outcomes")


def tasks_named(names: Sequence[str]) -> Sequence[str]:
    names = [names] if isinstance(names, str) else names
    if unknown := [name for name in names if name not in TASKS]:
        raise SettingsError(f"There is no task {unknown[0]!r} for a kit. Choose from {', '.join(TASKS)}.")
    return [task for task in TASKS if task in names or not names]


class SiteExamination:
    """At the kit's own site, probes and subtypes that are asked for and that it lacks are fitted, and join it."""

    def __init__(self, kit: Kit, host: Host, *, is_internal: bool) -> None:
        self._kit, self._host, self._is_internal = kit, host, is_internal
        self._coding = Coding.of(host.source, kit.model)
        self._model = self._coding.model
        self._rows: dict[Table, list[Row]] = defaultdict(list)
        self._notes: list[str] = []
        self._index_dates: dict[str, date] = {}
        self.probes, self.subtypes = dict(kit.probes), dict(kit.subtypes)

    def run(self, tasks: Sequence[str], phecodes: Sequence[str], index_date: date | None) -> Result:
        host, kit, release = self._host, self._kit, self._host.release
        if (n_people := host.count_people()) < release.minimum:
            raise Unsupported(f"Fewer than {release.minimum} people have a code here, so no result could be shared.")
        for kind in kit.require_events(host.site.cdm, self._coding.codes["code"]):
            self._notes.append(f"The model reads {kind}, and this site's build has none.")
        self._add(coverage_rows(self._coding.codes, release))
        shortfall = None if self._is_internal else self._coding.shortfall(host.site.multisite.min_coverage)
        drift = None
        if shortfall:
            self._notes.append(f"{shortfall} It was not scored.")
        else:
            drift = self._check_model()
            for task in tasks:
                self._transfer(task, index_date)
            if phecodes:
                self._replicate(phecodes)
        about = About(
            site=host.name,
            kit=kit.id,
            model_id=kit.description.model_id,
            build_id=host.build.build_id,
            synthetic=host.build.synthetic,
            is_internal=self._is_internal,
            people_compared=kit.description.population_sketch is not None,
            is_scored=not shortfall,
            min_cell_size=release.minimum,
            n_people=release.people(n_people),
            coverage=round(self._coding.coverage, 2),
            uses_stand_ins=bool(self._model.vocabulary.stand_ins),
            drift=drift,
            index_dates=self._index_dates,
            notes=tuple(self._notes),
        )
        return Result.of(about, self._rows, kit.reference)

    def _add(self, rows: Mapping[Table, list[Row]]) -> None:
        for table, found in rows.items():
            self._rows[table] += found

    def _check_model(self) -> float | None:
        """Adds the model's own figures, and returns the drift."""
        log.info("Measuring the model's own figures at %s", self._host.name)
        people, model = self._host.sample(test_only=self._is_internal), self._model
        if len(people) < self._host.release.minimum or model.training_profile is None:
            return None
        self._rows[tables.MODEL_FIGURES] += [
            {"figure": name, "value": round(value, 3), "value_se": significant(error, 2)}
            for name, value, error in self_check(model, people, self._host.release.minimum)
        ]
        return round(model.training_profile.drift(model.encode(people).mean(axis=0)), 2)

    def _transfer(self, task: str, index_date: date | None) -> None:
        host = self._host
        frozen = {name: probes for name, probes in self._kit.probes.items() if name.startswith(task)}
        settings = self._study_settings(task, list(frozen.values()))
        if frozen and self._is_internal:
            index_date = index_date or next(iter(frozen.values())).origin.index_date
        try:
            studies = task_named(task).prepare(host.source, index_date, settings)
        except Unsupported as reason:
            self._notes.append(f"No {task}: {reason}")
            return
        if not frozen and not self._is_internal:
            self._notes.append(f"The kit has no probes for {task}, so they were only refitted.")
        keep = host.source.keep if len(studies) > 1 else None
        vectors, counts = Encodings(self._model, keep), Encodings(self._counts(), keep)
        for prepared in studies:
            study = prepared.study
            log.info("Scoring %s targets of %s at %s", f"{len(study.labels.targets):,}", study.task, host.name)
            transfer = Transfer(study, frozen.get(study.task), settings, host.release, self._is_internal)
            transfer.run(vectors.vectors(prepared), counts.vectors(prepared))
            self._add(transfer.rows())
            self._index_dates[study.task] = study.index_date
            self._notes += [note for note in study.notes if note not in self._notes]
            if not transfer.can_refit:
                self._notes.append(f"No target of {study.task} has enough cases here to refit or recalibrate.")
            elif self._is_internal and not frozen:
                self.probes[study.task] = transfer.refitted(self._origin(study.task, study.index_date, settings))

    def _study_settings(self, task: str, frozen: Sequence[Probes]) -> EvaluateSettings:
        """The kit defines the study. The site sets the limits on its own memory, time and disclosure."""
        own, minimum = self._host.site.evaluate, self._host.release.minimum
        study = frozen[0].origin.settings if frozen else self._kit.description.evaluate
        values = study.model_dump() | {
            "protocol": "held-out",
            "min_train_cases": max(study.min_train_cases, minimum),
            "min_test_cases": max(study.min_test_cases, minimum),
            "max_people": own.max_people,
            "resamples": own.resamples,
            "outcomes": study.outcomes.model_dump() | {"cohorts": ()},
        }
        if frozen and task != "outcomes":
            values |= {"phecodes": sorted({one for probes in frozen for one in probes.targets}), "max_phecodes": None}
        return (ExternalSettings if frozen and not self._is_internal else EvaluateSettings).parse(values)

    def _origin(self, task: str, index_date: date, settings: EvaluateSettings) -> Origin:
        build = self._host.build
        return Origin(
            model_id=self._kit.description.model_id,
            analysis_id=self._kit.id or build.build_id,
            build_id=build.build_id,
            phecode_map_hash=build.phecode_map_hash,
            task=task,
            index_date=index_date,
            settings=settings,
        )

    def _counts(self) -> Model:
        """Of the site's own codes, so that the baseline loses nothing to the kit's vocabulary."""
        common = self._coding.codes[self._coding.codes["n_training"] >= self._host.release.minimum]
        vocabulary = Vocabulary((UNKNOWN_NAME, *common["code"]), (0, *common["n_training"]), {})
        settings = CountSettings.parse({})
        return Model("counts", settings, vocabulary, CountEncoder(vocabulary, settings.weighting), self._host.build)

    def _replicate(self, phecodes: Sequence[str]) -> None:
        host, kit, minimum = self._host, self._kit, self._host.release.minimum
        study, own = kit.description.subtypes, host.site.subtypes
        limits = {
            "max_cases": own.max_cases,
            "resamples": own.resamples,
            "min_cases": max(study.min_cases, minimum),
            "min_holders": max(study.min_holders, minimum),
        }
        settings = study.model_copy(update=limits)
        selection = select(host.source.db, Request(phecodes), settings.min_cases, read=host.source.read)
        landmarks = {phecode: (kit.subtypes.get(phecode) or study).landmark_years for phecode in selection.n_cases}
        encoded = EncodedCases(selection, self._model, landmarks, settings)
        markers = kit.reference[tables.SUBTYPE_ENRICHMENT] if kit.reference else None
        for disease, cases in encoded:
            assigned = analyse(
                disease, cases, selection.catalogue, settings, minimum, kit.subtypes.get(disease.phecode)
            )
            refitted = None if self._is_internal else analyse(disease, cases, selection.catalogue, settings, minimum)
            self._add(subtype_rows(assigned, refitted, markers, host.release, settings.follow_up_years))
            if disease.phecode not in kit.subtypes:
                self.subtypes[disease.phecode] = assigned.frozen(
                    kit.id or host.build.build_id, host.build.phecode_map_hash, settings.landmark_years
                )


def completed(kit: Kit, home: Host, tasks: Sequence[str], phecodes: Sequence[str], index_date: date | None) -> Kit:
    """With its reference figures, and with whatever was fitted to get them."""
    examination = SiteExamination(kit, home, is_internal=True)
    reference = examination.run(tasks, phecodes, index_date)
    return replace(kit, probes=examination.probes, subtypes=examination.subtypes, reference=reference)
