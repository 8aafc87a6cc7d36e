"""`phevec import`: register a kit's model here, and write its vectors."""

from dataclasses import dataclass, replace
from pathlib import Path

from phevec.analytics.multisite.coding import Coding
from phevec.analytics.multisite.home import is_at_home
from phevec.analytics.multisite.host import Host, built_for, name_of
from phevec.analytics.multisite.kit import Kit
from phevec.errors import Unsupported
from phevec.jobs.context import Context
from phevec.jobs.embed import Embedded, embed
from phevec.jobs.evaluate import source_of
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import Registry
from phevec.modeling.training_profile import TrainingProfile
from phevec.warehouse.store import Warehouse

ARGUMENTS = {"kit": {"metavar": "KIT"}}


@dataclass(frozen=True)
class Imported:
    kit_id: str
    model_id: str
    """Its name at this site."""
    embedded: Embedded

    def __str__(self) -> str:
        return f"The model of {self.kit_id} is {self.model_id} here.\n{self.embedded}"


def import_kit(site: SiteLike = "site.toml", kit: str | Path = "kit.zip") -> Imported:
    """Register a kit's model with its probes and subtypes, once however often this is run, and embed with it."""
    site, opened = load_site(site), Kit.open(kit)
    warehouse = built_for(opened, site)
    registry = Registry(site.mlflow)
    earlier = (
        found for found in registry.versions(opened.model.method) if registry.params(found).get("kit") == opened.id
    )
    if (version := next(earlier, None)) is None:
        model = _adapted(opened, site, warehouse)
        origin = {"kit": opened.id, "from": opened.description.model_dump(include={"site", "model_id"})}
        with registry.run(f"import {model.method}", origin) as run:
            version = registry.register(model, run)
    for name, content in opened.attachments.items():
        # What this site has fitted since an earlier import stays.
        if registry.attachment(version, name) is None:
            registry.attach(version, name, content)
    return Imported(str(opened.id), version.model_id, embed(site, version.model_id))


def _adapted(kit: Kit, site: Site, warehouse: Warehouse) -> Model:
    with Context(site).publishing("import") as job:
        host = Host(site, name_of(site), source_of(job), warehouse.build)
        is_foreign = not is_at_home(kit, host, warehouse.manifest)
        coding = Coding.of(host.source, (kit.away_from_home() if is_foreign else kit).model)
        kit.require_events(site.cdm, coding.codes["code"])
        if shortfall := coding.shortfall(site.multisite.min_coverage):
            raise Unsupported(f"{shortfall} `phevec validate` lists the codes that it lacks.")
        # A refresh should stop when this site's data changes, not because it differs from the other site's.
        reference = TrainingProfile.of(coding.model.encoder, coding.model.vocabulary, [host.sample()])
        return replace(coding.model, training_profile=reference, is_foreign=is_foreign)
