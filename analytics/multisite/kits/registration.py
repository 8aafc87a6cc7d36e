"""Import a kit: adapt its model to this site's coding, and register it with its probes and subtypes."""

import logging
from dataclasses import dataclass, replace

from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.validation.coverage import CodeCoverage, unread_numbers
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.errors import Unsupported
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.modeling.serving.vectors import Embedded
from phevec.modeling.training_profile import TrainingProfile

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Imported:
    kit_id: str
    model_id: str
    """Its name at this site."""
    embedded: Embedded
    studies: tuple[str, ...] = ()
    """Those that are ready, by their names at this site."""
    notes: tuple[str, ...] = ()
    """What became of each study."""

    def __str__(self) -> str:
        return "\n".join([f"The model of {self.kit_id} is {self.model_id} here.", str(self.embedded), *self.notes])


def register_kit(kit: Kit, site: ValidationSite, registry: Registry) -> ModelVersion:
    """A kit that was imported before keeps its version, and whatever this site has since fitted on it.

    Its studies are left to `StudyImport`.
    """
    earlier = (found for found in registry.versions(kit.model.method) if registry.params(found).get("kit") == kit.id)
    if (version := next(earlier, None)) is None:
        model = _adapted(kit, site, is_foreign=not site.made(kit))
        origin = {"kit": kit.id, "from": kit.description.model_dump(include={"site", "model_id"})}
        with registry.run(f"import {model.method}", origin) as run:
            version = registry.register(model, run)
    studies = set(map(Probes.file_name, kit.questions))
    for name, content in kit.attachments.items():
        if name not in studies and registry.attachment(version, name) is None:
            registry.attach(version, name, content)
    return version


def _adapted(kit: Kit, site: ValidationSite, *, is_foreign: bool) -> Model:
    coverage = CodeCoverage.of(site.data, (kit.at_another_site() if is_foreign else kit).model)
    kit.require_events(site.cdm, coverage.codes["code"])
    least = site.settings.multisite.min_coverage
    if shortfall := coverage.shortfall(least):
        raise Unsupported(f"{shortfall} `phevec validate` lists the codes that it lacks.")
    for note in coverage.unread_kinds(least, site.disclosure) + unread_numbers(
        site.data, coverage.model, site.disclosure
    ):
        log.warning("%s", note)
    if (people := site.sample(kit.model.vocabulary.ignored)) is None:
        raise Unsupported("Nobody in the sample has a code. Raise the setting multisite.sample_people.")
    # A refresh should stop when this site's data changes, not because it differs from the other site's.
    vocabulary = coverage.model.vocabulary
    unknown_share = float(vocabulary.unknown_events(people).sum() / len(people.token))
    profile = TrainingProfile.of(coverage.model.encoder, vocabulary, [people], unknown_share)
    return replace(coverage.model, training_profile=profile, is_foreign=is_foreign)
