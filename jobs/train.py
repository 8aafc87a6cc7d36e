"""`phevec train`: train and register a model."""

import logging
import os

from phevec.errors import SettingsError
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.training.fitting import Trained, Training
from phevec.modeling.training.parent import require_adaptable
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT, PERSON

ARGUMENTS: dict[str, dict] = {
    "method": {"nargs": "?", "metavar": "METHOD", "help": "default: the site's method"},
    "--from": {"dest": "parent", "metavar": "MODEL", "help": "go on from this timeline model, such as an imported one"},
    "--preset": {},
    "--processes": {"type": "int", "metavar": "N", "help": "train data-parallel, on Spark; one per GPU"},
}

log = logging.getLogger(__name__)

_MAX_PROCESSES = 256


def train(
    site: SiteLike = "site.toml",
    method: str | None = None,
    *,
    parent: str | None = None,
    preset: str | None = None,
    processes: int = 1,
) -> Trained:
    """Train and register a model, going on from where an interrupted run on the same data and settings stopped.

    With a `parent`, training starts from that model's weights, and adds this site's codes and tests to its own.
    Spark starts only to write the training snapshot of a large build, or to start several `processes`. Under torchrun,
    the processes that it started train together.
    """
    site = load_site(site, {"preset": preset} if preset else None)
    site.method_settings(name := method or site.method)
    if not 1 <= processes <= _MAX_PROCESSES:
        raise SettingsError(f"Training takes from 1 to {_MAX_PROCESSES} processes.")
    context = Context(site)
    if parent is not None:
        loaded = context.registry.loaded(parent)
        name, parent = method or loaded.model.method, loaded.model_id
        require_adaptable(loaded, name, site, context.warehouse.build)
    if processes == 1 and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return Training(site, name, snapshotted(site, name), parent=parent).fit_and_register(context.registry)
    # It imports PyTorch, which the baselines do without.
    from phevec.modeling.training.distributed import distribute, train_in_process_group

    if processes == 1:
        return train_in_process_group(site, name, parent, write_snapshot=lambda: snapshotted(site, name))
    with context.spark() as spark:
        snapshotted(site, name)
        return distribute(spark, site, name, processes, parent)


def snapshotted(site: Site, method: str | None = None) -> Warehouse:
    """The warehouse, once its build has a training snapshot for the method."""
    context = Context(site)
    context.warehouse.require_unedited([PERSON, CODE_EVENT])
    if not Snapshot.of(context.warehouse, method).exists():
        log.info("Writing the training snapshot")
        with context.publishing("train") as job:
            if not (snapshot := Snapshot.of(job.warehouse, method)).exists():
                snapshot.write(job)
    return context.warehouse
