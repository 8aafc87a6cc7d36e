"""`phevec prune`: free the space of old versions and snapshots."""

from phevec.errors import SettingsError
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.pruning import Pruned, drop_retired, remove_training_files

ARGUMENTS: dict[str, dict] = {
    "--keep-days": {"type": "int", "metavar": "N", "help": "keep what was replaced since then; default: 7"},
    "--models": {
        "action": "store_true",
        "help": "also drop the vectors of models with no alias, and superseded imports",
    },
}

MAX_KEEP_DAYS = 36_500


def prune(site: SiteLike = "site.toml", *, keep_days: int = 7, models: bool = False) -> Pruned:
    """Remove table versions, snapshots and checkpoints that were replaced or last written over `keep_days` ago.

    With `models`, also drop the vectors and the out-of-date results of every model that has no alias and is not served.
    """
    if not 0 <= keep_days <= MAX_KEEP_DAYS:
        raise SettingsError(f"--keep-days must lie between 0 and {MAX_KEEP_DAYS}.")
    context = Context(site)
    warehouse = context.warehouse
    with context.publishing("prune") as job:
        before = warehouse.location.size()
        remove_training_files(job, keep_days)
        dropped = drop_retired(job, context.registry) if models else []
        for name in warehouse.manifest.versions:
            warehouse.log(name).vacuum(warehouse.manifest.versions[name], keep_days * 24)
    return Pruned(max(before - warehouse.location.size(), 0), tuple(dropped))
