"""What a job on one model needs before it starts Spark, so that a wrong name fails at once."""

from typing import NamedTuple

from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.warehouse.store import Warehouse


class Opened(NamedTuple):
    site: Site
    warehouse: Warehouse
    registry: Registry
    version: ModelVersion
    model: Model


def open_model(site: SiteLike, model: str | None) -> Opened:
    """`model` defaults to the champion of the default method. The warehouse has a build."""
    site = load_site(site)
    warehouse = Warehouse(site.warehouse)
    warehouse.require_build()
    registry = Registry(site.mlflow)
    version = registry.resolve(model or site.method)
    return Opened(site, warehouse, registry, version, registry.load(version))
