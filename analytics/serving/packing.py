"""Gather what is kept with a model, and register it all as one version that can be served."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from phevec.analytics.evaluation.kept_probes import kept_probes, latest_probes, probes_behind
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.risks import in_scoring_order, require_same_question
from phevec.analytics.evaluation.settings import StudySettings
from phevec.analytics.evaluation.tasks.catalogue import form_named
from phevec.analytics.evaluation.tasks.cohort_study import in_words
from phevec.analytics.serving.package import TABLES, Description, Package
from phevec.analytics.serving.signature import COLUMNS, PARAMS, outputs
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.selection import COHORT_PREFIX
from phevec.analytics.subtypes.stored import StoredSubtypes
from phevec.code_spelling import DRUGS, LABS
from phevec.errors import InputError, NotReady
from phevec.modeling.serving.registry import CHAMPION, LoadedModel, Registry
from phevec.modeling.serving.request import EXAMPLE
from phevec.modeling.serving.servable import Servable
from phevec.warehouse.database import Database
from phevec.warehouse.store import Warehouse

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Packaged:
    uri: str
    """For `mlflow models serve` and `load_model`."""
    model_id: str
    targets: dict[str, int]
    """How many each task or study has."""
    diseases: tuple[str, ...]
    """Those that it gives subtypes of."""
    is_new: bool
    is_champion: bool

    def __str__(self) -> str:
        risks = ", ".join(f"{task} ({count:,} target{'s' * (count != 1)})" for task, count in self.targets.items())
        alias = f" It is now {self.uri.rpartition('/')[0]}@{CHAMPION}." if self.is_champion else ""
        return "\n".join(
            [
                f"{self.model_id} is {'now' if self.is_new else 'already'} packaged as {self.uri}.{alias}",
                f"  Risks: {risks or 'none. `phevec evaluate` and `phevec study` fit them'}.",
                f"  Subtypes: {', '.join(self.diseases) or 'none. `phevec subtypes` fits them'}.",
            ]
        )


def register_package(warehouse: Warehouse, registry: Registry, loaded: LoadedModel, tasks: Sequence[str]) -> Packaged:
    """A package that is like an earlier one keeps that one's version. The champion's becomes the champion."""
    package = _gathered(warehouse, registry, loaded, tasks)
    servable = Servable(
        loaded.model,
        "phevec.analytics.serving.pyfunc",
        COLUMNS,
        ("codes", "dates"),
        outputs(loaded.model),
        PARAMS,
        EXAMPLE,
        package.to_files(),
    )
    name, digest = f"{loaded.version.method}-scoring", servable.digest
    earlier = (found for found in reversed(registry.versions(name)) if registry.params(found).get("digest") == digest)
    version = same = next(earlier, None)
    if version is None:
        with registry.run(f"package {loaded.version.method}", {"model_id": loaded.model_id, "digest": digest}) as run:
            version = registry.add_version(name, servable, run)
    if (is_champion := CHAMPION in loaded.version.aliases) and CHAMPION not in version.aliases:
        registry.set_alias(version, CHAMPION)
    counts: dict[str, int] = {}
    for probes in package.probes:
        counts[probes.origin.task] = counts.get(probes.origin.task, 0) + len(probes.targets)
    uri = f"models:/{registry.store.settings.registered_name(name)}/{version.version}"
    return Packaged(uri, loaded.model_id, counts, tuple(package.subtypes), same is None, is_champion)


def _gathered(warehouse: Warehouse, registry: Registry, loaded: LoadedModel, tasks: Sequence[str]) -> Package:
    for task in tasks:
        require_same_question(warehouse, loaded.version, kept_probes(registry, loaded.version, task))
    kept = (Path(file).stem for file in registry.attachments(loaded.version, "probes"))
    chosen = sorted(set(tasks) or filter(lambda task: form_named(task).to_score, kept))
    probes = [one for task in chosen for one in _probes(warehouse, registry, loaded, task)]
    subtypes = dict(_subtypes(warehouse, registry, loaded))
    with warehouse.connect() as db:
        tables = {table.name: db.read(table).order(", ".join(table.key)).to_arrow_table() for table in TABLES}
        built = {name for (name,) in db.sql("SELECT DISTINCT vocabulary_id FROM {code_event}").fetchall()}
        names = _names(db)
    settings = (one.origin.settings for one in probes)
    targets = [own.question.target for own in settings if isinstance(own, StudySettings)]
    named = [*(target for one in probes for target in one.targets), *subtypes]
    description = Description(
        model_id=loaded.model_id,
        names={one: _in_words(one, names) for one in named},
        cohorts={number: _in_words(f"{COHORT_PREFIX}{number}", names) for number in targets},
        unbuilt=tuple(name for name in (DRUGS, LABS) if name not in built),
        n_probes=len(probes),
        diseases=tuple(subtypes),
    )
    return Package(description, probes, subtypes, {name: rows.combine_chunks() for name, rows in tables.items()})


def _probes(warehouse: Warehouse, registry: Registry, loaded: LoadedModel, task: str) -> Iterator[Probes]:
    """For each target, the probe behind the warehouse's risks, or else the latest."""
    manifest, version, taken = warehouse.manifest, loaded.version, set[str]()
    served = (one for one in manifest.of_kind("risks") if (one.model_id, one.task) == (loaded.model_id, task))
    current = in_scoring_order(one for one in served if manifest.is_current(one) and one.is_scheduled)
    found = [(probes_behind(registry, version, risks), risks.subjects) for risks in current]
    for probes, subjects in (*found, (latest_probes(registry, version, task), None)):
        if probes is None:
            continue
        try:
            require_same_question(warehouse, version, probes)
        except NotReady as reason:
            log.warning("%s is left out. %s", task, reason)
            continue
        wanted = set(subjects or probes.targets) - taken - manifest.cohorts_replaced_since(probes.origin.analysis_id)
        if targets := tuple(target for target in probes.targets if target in wanted):
            taken.update(targets)
            yield probes.only(targets)


def _subtypes(warehouse: Warehouse, registry: Registry, loaded: LoadedModel) -> Iterator[tuple[str, FrozenSubtypes]]:
    """For each disease, the fit behind the warehouse's subtypes, or else the latest."""
    stored, manifest = StoredSubtypes(registry, loaded), warehouse.manifest
    served = (one for one in manifest.of_kind("subtypes") if one.model_id == loaded.model_id)
    pins = {disease: one.fitted_by for one in served if manifest.is_current(one) for disease in one.subjects}
    for disease in sorted({*stored.phecodes(), *pins}):
        try:
            found = stored.to_assign([disease], warehouse.build, pins.get(disease))[disease]
        except (InputError, NotReady) as reason:
            log.warning("%s is left out. %s", disease, reason)
            continue
        if disease in pins or disease not in manifest.cohorts_replaced_since(found.analysis_id):
            yield disease, found


def _names(db: Database) -> dict[str, str]:
    names = dict(db.sql("SELECT phecode, name FROM {phecode}").fetchall())
    cohorts = db.sql("SELECT cohort_definition_id, cohort_definition_name FROM {cohort_definition}").fetchall()
    return names | {f"cohort{mark}{number}": name for number, name in cohorts for mark in ":-"}


def _in_words(target: str, names: dict[str, str]) -> str:
    outcome, _, days = target.partition("@")
    name = names.get(outcome.removeprefix("phecode:")) or outcome.replace("-", " ").capitalize()
    return f"{name} within {in_words(int(days))}" if days.isdecimal() else name
