"""`phevec export`: write a model, its probes, studies and subtypes as a kit for other sites."""

from pathlib import Path

from phevec.analytics.multisite.kits.archive import is_kit
from phevec.analytics.multisite.kits.export import Exported, export_kit
from phevec.analytics.multisite.output import output_file
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike

ARGUMENTS: dict[str, dict] = {"kit": {"metavar": "KIT", "help": "the zip file to write"}, "--model": {}}


def export(site: SiteLike = "site.toml", kit: str | Path = "kit.zip", *, model: str | None = None) -> Exported:
    """Write a model, its probes, studies and subtypes, and its figures on this site's test people, as one zip file."""
    context = Context(site)
    loaded, file = context.model(model), output_file(kit, is_kit, "kit")
    with context.publishing("export") as job:
        return export_kit(job, ValidationSite.of(job, context.site, context.site.cdm), context.registry, loaded, file)
