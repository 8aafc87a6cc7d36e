"""`phevec upgrade-map`: move to the latest edition of the phecode map: rebuild, retrain and promote."""

from dataclasses import dataclass, replace

from phevec.errors import SettingsError
from phevec.etl.build.built import Built
from phevec.etl.phecodes.editions import LATEST
from phevec.etl.phecodes.maps import load_map
from phevec.jobs.build import build
from phevec.jobs.promote import Promotion, promote
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.jobs.train import train
from phevec.modeling.serving.champions import on_another_map
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.warehouse.store import Warehouse


@dataclass(frozen=True)
class MapUpgraded:
    built: Built | None
    """None if the build had that edition already."""
    promotions: tuple[Promotion, ...]

    def __str__(self) -> str:
        closing = (
            f"The site now keeps to edition {LATEST} of its phecode map. `phevec status` names what is left to renew."
        )
        return "\n\n".join(map(str, filter(None, [self.built, *self.promotions, closing])))


def upgrade_map(site: SiteLike = "site.toml") -> MapUpgraded:
    """Build with the latest edition, then replace the champion of the site's method, and each that has vectors.

    It is safe to repeat.
    """
    site = load_site(site)
    if site.phecodes.edition not in (None, LATEST):
        raise SettingsError("The setting phecodes.edition holds this site to its edition. Remove it first.")
    site = load_site(site, {"phecodes.edition": LATEST})
    warehouse, latest = Warehouse(site.warehouse), load_map(site.phecodes, site.cdm.icd10)
    before = warehouse.require_build()
    if latest.edition is None:
        raise SettingsError("The setting phecodes.map names files, which have no editions. Name 1.2, X or X-WHO.")
    registry = Registry(site.mlflow)
    outdated = on_another_map(registry, warehouse.manifest, site.method, latest.hash)
    built = None if before.phecode_map_hash == latest.hash else build(site, as_of=before.as_of)
    promotions = tuple(_retrained(site, registry, champion) for champion in outdated)
    # What the build left out of date, the promotions have since replaced.
    return MapUpgraded(built and replace(built, stale=()), promotions)


def _retrained(site: Site, registry: Registry, champion: ModelVersion) -> Promotion:
    """With the champion's own settings, which may have come from the command line."""
    settings = registry.load(champion).settings.model_dump(mode="json")
    params = registry.params(champion)
    as_before = {"preset": params["preset"], "tokens": params["tokens"], f"methods.{champion.method}": settings}
    successor = train(load_site(site, as_before), champion.method).model
    # The two would be compared on different labels.
    return promote(site, successor.model_id, force=True)
