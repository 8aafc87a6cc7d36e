"""`phevec import`: register a kit's model here, and write its vectors."""

from pathlib import Path

import phevec
from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.kits.registration import Imported, register_kit
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.etl.phecodes.kit_map import require_kit_map
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike, load_site

ARGUMENTS: dict[str, dict] = {"kit": {"metavar": "KIT"}}


def import_kit(site: SiteLike = "site.toml", kit: str | Path = "kit.zip") -> Imported:
    """Register a kit's model with its probes and subtypes, once however often this is run, and embed with it."""
    site, opened = load_site(site), Kit.open(kit)
    if unbuilt := require_kit_map(site, opened.description.phecodes, opened.description.phecode_map_hash):
        opened.require_events(site.cdm, ())
        phevec.build(unbuilt)
    context = Context(site)
    with context.publishing("import") as job:
        version = register_kit(opened, ValidationSite.of(job, site, site.cdm), context.registry)
    return Imported(str(opened.id), version.model_id, phevec.embed(site, version.model_id))
