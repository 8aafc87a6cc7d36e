"""`phevec prune`: free the space of old versions and snapshots."""

import time
from dataclasses import dataclass

import pyarrow as pa

from phevec.errors import SettingsError
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.registry import Registry
from phevec.modeling.snapshot import Snapshot
from phevec.spark import session
from phevec.warehouse.publish import Publication, publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.embeddings import VECTOR_TABLES
from phevec.warehouse.vacuum import vacuum

MAX_KEEP_DAYS = 36_500


@dataclass(frozen=True)
class Pruned:
    bytes_freed: int
    models: tuple[str, ...]
    """Those whose vectors were dropped."""

    def __str__(self) -> str:
        dropped = f" Dropped the vectors of {', '.join(self.models)}." if self.models else ""
        return f"Freed {self.bytes_freed / 1e6:,.1f} MB.{dropped}"


def prune(site: SiteLike = "site.toml", *, keep_days: int = 7, models: bool = False) -> Pruned:
    """Remove table versions, snapshots and checkpoints that were replaced or last written over `keep_days` ago.

    With `models`, also drop the vectors of every model that has no alias and is not served. `embed` restores them.
    """
    if not 0 <= keep_days <= MAX_KEEP_DAYS:
        raise SettingsError(f"--keep-days must lie between 0 and {MAX_KEEP_DAYS}.")
    site = load_site(site)
    warehouse = Warehouse(site.warehouse)
    warehouse.require_build()
    with session(site.spark) as spark, publication(spark, warehouse, "prune") as job:
        before = warehouse.location.size()
        current = Snapshot.of(warehouse).location.name
        for folder in (*warehouse.snapshots.children(), *warehouse.checkpoints.children()):
            last_written = max((file.modified() for file in folder.children()), default=0)
            if folder.name != current and last_written <= time.time() - keep_days * 86_400:
                folder.remove()
        dropped = _drop_retired_vectors(job, site) if models else []
        vacuum(job, TABLES, keep_days * 24)
    return Pruned(max(before - warehouse.location.size(), 0), tuple(dropped))


def _drop_retired_vectors(job: Publication, site: Site) -> list[str]:
    registry = Registry(site.mlflow)
    manifest = job.warehouse.manifest
    retired = [
        model_id
        for model_id in manifest.embedded
        # A model that the registry does not know could never be embedded again.
        if model_id != manifest.served_model and (found := registry.find(model_id)) and not found.aliases
    ]
    if retired:
        for table in filter(job.warehouse.has, VECTOR_TABLES):
            job.stage(table, pa.table({}), replace={"model_id": retired})
        job.publish(embedded={name: build for name, build in manifest.embedded.items() if name not in retired})
    return retired
