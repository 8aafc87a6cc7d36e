"""What of a model, and of all that was fitted on it, may go into a kit."""

import logging
from dataclasses import replace

import numpy as np

from phevec.analytics.disclosure import Disclosure, significant
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.tasks.to_score import SCORED_TASKS
from phevec.analytics.multisite.kit import Kit
from phevec.analytics.multisite.result import Result
from phevec.analytics.multisite.tables import PREDICTION, SUBTYPES, phecode_text
from phevec.analytics.subtypes import frozen
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.population import COHORT_PREFIX
from phevec.errors import InputError, NotReady
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.warehouse.manifest import Build

log = logging.getLogger(__name__)


def require_shareable(
    registry: Registry, version: ModelVersion, model: Model, build: Build, min_cell_size: int
) -> None:
    name = version.model_id
    if "kit" in registry.params(version):
        raise InputError(f"{name} came from a kit. Pass that kit on instead.")
    if model.method == "demographics":
        raise InputError("Every site fits its own demographics beside a kit's model. Export another model.")
    if (used := int(registry.params(version).get("min_cell_size", 1))) < min_cell_size:
        raise NotReady(
            f"{name} was trained with a min_cell_size of {used}, so it may name codes that fewer than "
            f"{min_cell_size} people have. Train it again."
        )
    if model.vocabulary.reads_map and model.build.phecode_map_hash != build.phecode_map_hash:
        raise NotReady(f"{name} reads the phecodes of another map than this build's. Train it again.")


def stored_probes(registry: Registry, version: ModelVersion, build: Build) -> dict[str, Probes]:
    """Without those of cohorts, which mean nothing at another site."""
    found = {}
    for task in SCORED_TASKS:
        if (content := registry.attachment(version, Probes.file_name(task))) is None:
            continue
        probes = Probes.from_bytes(content)
        if probes.origin.phecode_map_hash != build.phecode_map_hash:
            log.warning("The probes for %s are of another phecode map, and are left out", task)
        elif targets := tuple(target for target in probes.targets if not target.startswith("cohort-")):
            found[task] = probes.only(targets)
    return found


def stored_subtypes(registry: Registry, version: ModelVersion, model: Model, build: Build) -> dict[str, FrozenSubtypes]:
    found = {}
    for name in registry.attachments(version, frozen.FOLDER):
        phecode = frozen.phecode_of(name)
        content = registry.attachment(version, f"{frozen.FOLDER}/{name}") or b""
        subtypes = FrozenSubtypes.from_bytes(content, phecode, model.encoder.dimension)
        if subtypes.phecode_map_hash != build.phecode_map_hash:
            log.warning("The subtypes of %s are of another phecode map, and are left out", phecode)
        elif subtypes.verdict.outcome != "too-few-cases" and not phecode.startswith(COHORT_PREFIX):
            # An exact weight is a fraction, which gives back the numbers of cases above and below its line.
            found[phecode] = subtypes.model_copy(update={"weights": [significant(one, 2) for one in subtypes.weights]})
    return found


def shareable(kit: Kit, reference: Result, release: Disclosure) -> Kit:
    """Probes and subtypes may have been fitted under a lower minimum. `reference` shows which meet today's."""
    scored = reference[PREDICTION].groupby("task")["target"].agg(set)
    probes = {}
    for task, found in kit.probes.items():
        own = scored.get(task, ())
        if targets := tuple(target for target in found.targets if target in own or phecode_text(target) in own):
            probes[task] = found.only(targets)
    small = reference[SUBTYPES].query("n_cases.str.startswith('<')")["disease"].tolist()
    subtypes = {phecode: found for phecode, found in kit.subtypes.items() if phecode_text(phecode) not in small}
    return replace(kit, model=_coarsened(kit.model, release), probes=probes, subtypes=subtypes, reference=reference)


def _coarsened(model: Model, release: Disclosure) -> Model:
    vocabulary, reference = model.vocabulary, model.training_profile
    vocabulary = replace(
        vocabulary,
        people=[release.rounded_up(count) for count in vocabulary.people],
        # A site's map also lists the standard concepts of its patients, however few.
        groups={} if vocabulary.reads_map else vocabulary.groups,
    )
    if reference is not None:
        # The mean of a sparse column is a count of the people who have one code.
        step = release.unit / reference.sample
        mean = (
            (step * np.round(np.divide(reference.mean, step))).tolist() if model.encoder.is_sparse else reference.mean
        )
        sample = release.rounded_up(reference.sample)
        reference = replace(reference, mean=mean, sample=sample, unknown_share=round(reference.unknown_share, 2))
    return replace(model, vocabulary=vocabulary, training_profile=reference)
