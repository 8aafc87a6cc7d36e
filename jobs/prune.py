"""`phevec prune`: free the space of old versions and snapshots."""

import time
from dataclasses import dataclass

from phevec.errors import SettingsError
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike
from phevec.modeling.serving.registry import Registry
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.embeddings import CODE_EMBEDDING

ARGUMENTS = {
    "--keep-days": {"type": "int", "metavar": "N", "help": "keep what was replaced since then; default: 7"},
    "--models": {"action": "store_true", "help": "also drop the vectors of models with no alias"},
}

MAX_KEEP_DAYS = 36_500


@dataclass(frozen=True)
class Pruned:
    bytes_freed: int
    models: tuple[str, ...]
    """Those whose vectors and out-of-date results were dropped."""

    def __str__(self) -> str:
        dropped = f" Dropped the vectors of {', '.join(self.models)}." if self.models else ""
        return f"Freed {self.bytes_freed / 1e6:,.1f} MB.{dropped}"


def prune(site: SiteLike = "site.toml", *, keep_days: int = 7, models: bool = False) -> Pruned:
    """Remove table versions, snapshots and checkpoints that were replaced or last written over `keep_days` ago.

    With `models`, also drop the vectors and the out-of-date results of every model that has no alias and is not served.
    """
    if not 0 <= keep_days <= MAX_KEEP_DAYS:
        raise SettingsError(f"--keep-days must lie between 0 and {MAX_KEEP_DAYS}.")
    context = Context(site)
    site, warehouse = context.site, context.warehouse
    with context.publishing("prune") as job:
        before = warehouse.location.size()
        current = Snapshot.of(warehouse).location.name
        for folder in (*warehouse.snapshots.children(), *warehouse.checkpoints.children()):
            last_written = max((file.modified() for file in folder.children()), default=0)
            if folder.name != current and last_written <= time.time() - keep_days * 86_400:
                folder.remove()
        dropped = _drop_retired(job, site) if models else []
        for name in warehouse.manifest.versions:
            warehouse.log(name).vacuum(warehouse.manifest.versions[name], keep_days * 24)
    return Pruned(max(before - warehouse.location.size(), 0), tuple(dropped))


def _drop_retired(job: Publication, site: Site) -> list[str]:
    registry, manifest = Registry(site.mlflow), job.manifest
    dropped = [
        result
        for result in manifest.results
        if (result.kind == "vectors" or not manifest.is_current(result)) and result.model_id != manifest.served_model
        # A model that the registry does not know could never be embedded again.
        if (found := registry.find(result.model_id)) and not found.aliases
    ]
    for result in dropped:
        for table in TABLES.values():
            if table.holds == result.kind or (table is CODE_EMBEDDING and result.kind == "vectors"):
                job.drop(table, result.scope)
    if dropped:
        job.manifest = manifest.with_results(result for result in manifest.results if result not in dropped)
        job.publish()
    return list(dict.fromkeys(result.model_id for result in dropped))
