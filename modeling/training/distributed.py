"""Training on several processes: as one of those that torchrun started, or by starting them through Spark."""

import logging
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from pyspark.ml.torch.distributor import TorchDistributor
from pyspark.sql import SparkSession

from phevec.errors import NotReady, PhevecError, SettingsError, SetupError
from phevec.jobs.cli.failures import explain
from phevec.jobs.site import Site
from phevec.jobs.train import Trained, Training, snapshotted
from phevec.modeling.serving.registry import Registry
from phevec.modeling.training.process_group import joined
from phevec.spark import session
from phevec.warehouse.store import Warehouse

log = logging.getLogger(__name__)

_TASK_GPUS = "spark.task.resource.gpu.amount"


def train_as_member(site: Site, name: str, *, is_prepared: bool = False) -> Trained:
    """Every process returns the same. The first writes the snapshot, the checkpoints and all that goes to MLflow."""
    with joined() as team:
        if team.rank == 0 and not is_prepared:
            _prepare(site)
        team.total(0)
        # An executor would otherwise register the model in a new store on its own disk, where nobody looks.
        if team.total(site.mlflow.tracking_uri is None and not Path(site.mlflow.folder).exists()):
            raise SetupError(
                f"Some processes cannot see MLflow's store, {site.mlflow.folder}. "
                "Mount it on every host, or name a server in the setting mlflow.tracking_uri."
            )
        warehouse = Warehouse(site.warehouse)
        training = Training(site, name, warehouse, team.size)
        data = int(training.snapshot.digest[:12], 16)
        if team.total(team.leaders(data) != data):
            raise NotReady("The processes do not see the same build. Give all of them one warehouse, and train again.")
        # Read before the next collective call, after which the first process may register the model and delete it.
        earlier = training.finished.load()[1] if training.finished.exists() else None
        if team.total(earlier is not None) not in (0, team.size):
            raise NotReady("The processes do not see the same checkpoints. Give all of them one warehouse.")
        if team.rank == 0:
            trained = training.lead()
            team.total(trained.model.version)
            return trained
        journal = earlier or training.follow()
        registered = f"{name}/{team.total(0)}"
    return Trained(Registry(site.mlflow).resolve(registered), journal.figures, journal.notes, warehouse.build.synthetic)


def distribute(site: Site, name: str, processes: int) -> Trained:
    """On the driver's host under a local master, and otherwise on as many executors' task slots."""
    _prepare(site)
    with session(site.spark) as spark:
        is_local = str(spark.sparkContext.master).startswith("local")
        distributor = TorchDistributor(processes, local_mode=is_local, use_gpu=_assigns_gpus(spark, is_local))
        try:
            # It prints its processes' logs, and standard output is for results.
            with redirect_stdout(sys.stderr):
                outcome: Any = distributor.run(_member, site.model_dump(), name)
        except RuntimeError:
            raise PhevecError("A training process failed, and the others were stopped. Its message is above.") from None
    if isinstance(outcome, PhevecError):
        raise outcome
    return outcome


def _assigns_gpus(spark: SparkSession, is_local: bool) -> bool:
    """On one host, processes take its GPUs even if Spark assigns none."""
    if is_local:
        return bool(spark.conf.get("spark.driver.resource.gpu.amount", None))
    amount = spark.conf.get(_TASK_GPUS, None)
    if amount is None:
        log.warning("Training on the executors' CPUs. For their GPUs, set %s=1.", _TASK_GPUS)
    elif amount != "1":
        raise SettingsError(f"Each training process takes one GPU, and {_TASK_GPUS} is {amount}. Set it to 1.")
    return amount is not None


def _prepare(site: Site) -> None:
    """Write the snapshot and create the embedded store, once."""
    snapshotted(site)
    Registry(site.mlflow)


def _member(settings: dict[str, object], name: str) -> Trained | PhevecError:
    """No error is raised, since that would print a traceback that may quote a row."""
    rank, ours = int(os.environ["RANK"]), logging.getLogger("phevec")
    ours.addHandler(logging.StreamHandler())
    ours.setLevel(logging.WARNING if rank else logging.INFO)
    try:
        return train_as_member(Site.parse(settings), name, is_prepared=True)
    except PhevecError as error:
        # Spark hands back only what the first process returns.
        log.error("Process %d failed: %s", rank, error)
        return error
    except Exception as error:
        log.error("Process %d failed: %s", rank, explain(error)[1])
        # Only a failing exit stops the others, who may be waiting on their GPUs for this one.
        sys.exit(1)
