"""Make a kit: what of a model, and of all that was fitted on it, may leave the site."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.evaluation.kept_probes import latest_probes, refit
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.risks import require_same_question
from phevec.analytics.evaluation.settings import StudySettings
from phevec.analytics.evaluation.tasks.catalogue import is_study, scored_tasks
from phevec.analytics.evaluation.tasks.cohort_study import question_of
from phevec.analytics.multisite.kits.archive import pack
from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.kits.model_card import model_card
from phevec.analytics.multisite.kits.studies import LocalCohorts
from phevec.analytics.multisite.results.site_result import SiteResult
from phevec.analytics.multisite.results.tables import PREDICTION, SUBTYPES, phecode_text
from phevec.analytics.multisite.validation.run import KitValidation, ValidationPlan, kit_tasks
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.selection import COHORT_PREFIX
from phevec.analytics.subtypes.stored import StoredSubtypes
from phevec.errors import InputError, NotReady
from phevec.modeling.model import Model
from phevec.modeling.serving.model_table import require_unseen_test_people
from phevec.modeling.serving.registry import LoadedModel, Registry
from phevec.warehouse.location import Location
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication

log = logging.getLogger(__name__)

_CARD = "MODEL_CARD.md"


@dataclass(frozen=True)
class Exported:
    kit: Path
    kit_id: str
    model_id: str
    tasks: tuple[str, ...]
    """Those that it has probes for."""
    phecodes: tuple[str, ...]
    """Those that it has subtypes of."""
    studies: tuple[str, ...] = ()
    cohorts: tuple[str, ...] = ()
    """The id and the description of each cohort of the studies."""

    def __str__(self) -> str:
        return "\n".join(
            [
                f"Wrote {self.kit}: {self.model_id}, as {self.kit_id}.",
                f"  Probes: {', '.join(self.tasks) or 'none. `phevec evaluate` fits them'}.",
                f"  Subtypes: {', '.join(self.phecodes) or 'none. `phevec subtypes` fits them'}.",
                f"  Studies: {', '.join(self.studies) or 'none. `phevec study` fits them'}.",
                *(f"    Cohort {cohort}" for cohort in self.cohorts),
                f"{_CARD} inside it says what it holds. Other sites run `phevec validate {self.kit.name} --out DIR`.",
            ]
        )


def export_kit(job: Publication, site: ValidationSite, registry: Registry, loaded: LoadedModel, file: Path) -> Exported:
    """The kit's reference figures are those of validating it here."""
    _require_shareable(site, registry, loaded)
    probes, subtypes = _stored_probes(registry, loaded, site.build), _stored_subtypes(registry, loaded, site.build)
    studies = _stored_studies(job, registry, loaded, site.disclosure)
    questions = [question_of(study.origin.settings) for study in studies.values()]
    whole = Kit(site.describe_kit(loaded.model_id, questions), loaded.model, probes | studies, subtypes)
    tasks, cohorts = (
        [task for task in kit_tasks() if whole.probes_of(task)],
        LocalCohorts.own(whole.description.cohorts),
    )
    plan = ValidationPlan(tasks, list(subtypes), studies=questions, cohorts=cohorts)
    reference = KitValidation(whole, site, is_internal=True).run(plan)
    kit = shareable(whole, reference, site.disclosure)
    for name in studies.keys() - kit.probes.keys():
        log.warning("The study %s is left out: its cohorts no longer have enough cases to test it", name)
    kit_id, content = pack(kit.to_files() | {_CARD: model_card(kit, reference).encode()})
    Location.plain(file).write(content)
    packed = tuple(task for task in kit.probes if not is_study(task))
    described = tuple(f"{number}: {cohort}" for number, cohort in kit.description.cohorts.items())
    return Exported(file, kit_id, loaded.model_id, packed, tuple(kit.subtypes), tuple(kit.questions), described)


def _require_shareable(site: ValidationSite, registry: Registry, loaded: LoadedModel) -> None:
    name, model, params = loaded.model_id, loaded.model, registry.params(loaded.version)
    if "kit" in params:
        raise InputError(f"{name} came from a kit. Pass that kit on instead.")
    if model.method == "demographics":
        raise InputError("Every site fits its own demographics beside a kit's model. Export another model.")
    if (used := int(params.get("min_cell_size", 1))) < site.disclosure.minimum:
        raise NotReady(
            f"{name} was trained with a min_cell_size of {used}, so it may name codes that fewer than "
            f"{site.disclosure.minimum} people have. Train it again."
        )
    if model.vocabulary.reads_map and model.build.phecode_map_hash != site.build.phecode_map_hash:
        raise NotReady(f"{name} reads the phecodes of another map than this build's. Train it again.")
    require_unseen_test_people(name, model, site.build)


def _stored_probes(registry: Registry, loaded: LoadedModel, build: Build) -> dict[str, Probes]:
    """Without those of cohorts, which mean nothing at another site."""
    found = {}
    for task in scored_tasks():
        if (probes := latest_probes(registry, loaded.version, task)) is None:
            continue
        if probes.origin.phecode_map_hash != build.phecode_map_hash:
            log.warning("The probes for %s are of another phecode map, and are left out", task)
        elif targets := tuple(target for target in probes.targets if not target.startswith("cohort-")):
            found[task] = probes.only(targets)
    return found


def _stored_studies(job: Publication, registry: Registry, loaded: LoadedModel, cells: Disclosure) -> dict[str, Probes]:
    found = {}
    for name in (Path(file).stem for file in registry.attachments(loaded.version, "probes")):
        probes = latest_probes(registry, loaded.version, name)
        if probes is None or not isinstance(probes.origin.settings, StudySettings):
            continue
        try:
            require_same_question(job, loaded.version, probes)
            if min(probes.origin.settings.min_cell_size, probes.origin.settings.min_train_cases) < cells.minimum:
                raise NotReady(
                    f"It was fitted with min_cell_size or evaluate.min_train_cases under {cells.minimum}. Raise "
                    f"that, and run `{refit(loaded.model_id, name)}`."
                )
        except NotReady as reason:
            log.warning("The study %s is left out. %s", name, reason)
        else:
            found[name] = _for_other_sites(probes)
    return found


def _for_other_sites(study: Probes) -> Probes:
    """Without the outcomes that it skipped, and its index date, which is the month of one person's entry."""
    settings, fitted = study.origin.settings, dict.fromkeys(target.partition("@")[0] for target in study.targets)
    question = question_of(settings).model_copy(update={"outcomes": tuple(fitted)})
    changes = {"index_date": None, "settings": settings.model_copy(update={"question": question})}
    return replace(study, origin=study.origin.model_copy(update=changes))


def _stored_subtypes(registry: Registry, loaded: LoadedModel, build: Build) -> dict[str, FrozenSubtypes]:
    stored, found = StoredSubtypes(registry, loaded), {}
    for phecode in stored.phecodes():
        subtypes = stored.latest(phecode)
        if subtypes.phecode_map_hash != build.phecode_map_hash:
            log.warning("The subtypes of %s are of another phecode map, and are left out", phecode)
        elif subtypes.verdict.outcome != "too-few-cases" and not phecode.startswith(COHORT_PREFIX):
            # An exact weight is a ratio of two counts of cases, and would reveal both.
            found[phecode] = subtypes.model_copy(update={"weights": [significant(one, 2) for one in subtypes.weights]})
    return found


def shareable(kit: Kit, reference: SiteResult, disclosure: Disclosure) -> Kit:
    """Drop the probes and subtypes that `reference` shows to rest on too few people, and round the model's counts."""
    scored = reference[PREDICTION].groupby("task")["target"].agg(set)
    probes = {}
    for task, found in kit.probes.items():
        own = scored.get(task, ())
        if targets := tuple(target for target in found.targets if target in own or phecode_text(target) in own):
            probes[task] = found.only(targets)
    small = reference[SUBTYPES].query("n_cases.str.startswith('<')")["disease"].tolist()
    subtypes = {phecode: found for phecode, found in kit.subtypes.items() if phecode_text(phecode) not in small}
    kit = replace(kit, model=_coarsened(kit.model, disclosure), probes=probes, subtypes=subtypes, reference=reference)
    used = {number for question in kit.questions.values() for number in question.cohorts}
    cohorts = {number: cohort for number, cohort in kit.description.cohorts.items() if number in used}
    return replace(kit, description=kit.description.model_copy(update={"cohorts": cohorts}))


def _coarsened(model: Model, disclosure: Disclosure) -> Model:
    vocabulary, profile = model.vocabulary, model.training_profile
    vocabulary = replace(
        vocabulary,
        people=[disclosure.rounded_up(count) for count in vocabulary.people],
        # A site's map also lists the standard concepts of its patients, however few.
        groups={} if vocabulary.reads_map else vocabulary.groups,
    )
    if profile is not None:
        # The mean of a sparse column is a count of the people who have one code.
        step = disclosure.unit / profile.sample
        mean = (step * np.round(np.divide(profile.mean, step))).tolist() if model.encoder.is_sparse else profile.mean
        sample = disclosure.rounded_up(profile.sample)
        profile = replace(profile, mean=mean, sample=sample, unknown_share=round(profile.unknown_share, 2))
    return replace(model, vocabulary=vocabulary, training_profile=profile)
