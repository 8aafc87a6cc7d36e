"""Data-parallel training: as one of the processes that torchrun started, or by starting them through Spark."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from phevec.errors import NotReady, PhevecError, SettingsError, SetupError
from phevec.failures import explain
from phevec.modeling.serving.registry import Registry
from phevec.modeling.settings import ModelingSettings
from phevec.modeling.training.fitting import Trained, Training
from phevec.modeling.training.process_group import joined
from phevec.warehouse.store import Warehouse

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger(__name__)

_TASK_GPUS = "spark.task.resource.gpu.amount"
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


def train_in_process_group(
    site: ModelingSettings, name: str, parent: str | None = None, write_snapshot: Callable[[], object] | None = None
) -> Trained:
    """Every rank returns the same. Rank 0 writes the snapshot, the checkpoints and all that goes to MLflow."""
    with joined() as group:
        if group.rank == 0 and write_snapshot:
            write_snapshot()
            Registry(site.mlflow).connect()
        group.barrier()
        # An executor would otherwise register the model in a new store on its own disk, where nobody looks.
        if group.sum(site.mlflow.tracking_uri is None and not Path(site.mlflow.folder).exists()):
            raise SetupError(
                f"Some processes cannot see MLflow's store, {site.mlflow.folder}. "
                "Mount it on every host, or name a server in the setting mlflow.tracking_uri."
            )
        warehouse = Warehouse(site.warehouse)
        training = Training(site, name, warehouse, group.size, parent=parent)
        data = int(training.snapshot.digest[:12], 16)
        if group.sum(group.broadcast_from_rank_zero(data) != data):
            raise NotReady("The processes do not see the same build. Give all of them one warehouse, and train again.")
        # Read before the next collective call, after which rank 0 may register the model and delete it.
        earlier = training.finished.load()[1] if training.finished.exists() else None
        if group.sum(earlier is not None) not in (0, group.size):
            raise NotReady("The processes do not see the same checkpoints. Give all of them one warehouse.")
        if group.rank == 0:
            trained = training.fit_and_register(Registry(site.mlflow))
            group.broadcast_from_rank_zero(trained.model.version)
            return trained
        journal = earlier or training.fit_beside_rank_zero()
        registered = f"{name}/{int(group.broadcast_from_rank_zero(0))}"
    return Trained(Registry(site.mlflow).resolve(registered), journal.figures, journal.notes, warehouse.build.synthetic)


def distribute(
    spark: "SparkSession", site: ModelingSettings, name: str, processes: int, parent: str | None = None
) -> Trained:
    """On the driver's host under a local master, and otherwise on as many executors' task slots."""
    from pyspark.ml.torch.distributor import TorchDistributor

    from phevec.spark_conf import is_embedded

    Registry(site.mlflow).connect()
    is_local = is_embedded(spark)
    distributor = TorchDistributor(processes, local_mode=is_local, use_gpu=_assigns_gpus(spark, is_local))
    try:
        # It prints its processes' logs, and standard output is for results.
        with redirect_stdout(sys.stderr):
            outcome: Any = distributor.run(
                _train_rank, site.model_dump(include={*ModelingSettings.model_fields}), name, parent, _TaskGpu()
            )
    except RuntimeError:
        raise PhevecError("A training process failed, and the others were stopped. Its message is above.") from None
    if isinstance(outcome, PhevecError):
        raise outcome
    return outcome


def _assigns_gpus(spark: "SparkSession", is_local: bool) -> bool:
    """On one host, processes take its GPUs even if Spark assigns none."""
    from phevec.spark_conf import property_of

    if is_local:
        return bool(property_of(spark, "spark.driver.resource.gpu.amount"))
    amount = property_of(spark, _TASK_GPUS)
    if amount is None:
        log.warning("Training on the executors' CPUs. For their GPUs, set %s=1.", _TASK_GPUS)
    elif amount != "1":
        raise SettingsError(f"Each training process takes one GPU, and {_TASK_GPUS} is {amount}. Set it to 1.")
    return amount is not None


class _TaskGpu:
    """Reaches a rank as the name of the GPU that Spark gave its task, if Spark gave one.

    The distributor passes that GPU on only where CUDA_VISIBLE_DEVICES is unset, and each rank is the first of its own
    torchrun, so otherwise all of a host's ranks would take the same one. A rank cannot ask Spark. But its arguments are
    pickled once more inside the task, which can.
    """

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        from pyspark import TaskContext

        if not (task := TaskContext.get()) or not (given := task.resources().get("gpu")):
            return _TaskGpu, ()
        # As the process started: a reused worker's os.environ still names the GPU of its earlier task.
        visible, address = psutil.Process().environ().get(_VISIBLE_GPUS, ""), given.addresses[0]
        # Spark counts among the visible ones.
        by_position = {str(position): gpu for position, gpu in enumerate(visible.split(",")) if gpu}
        return str, (by_position.get(address, address),)


def _train_rank(
    settings: dict[str, object], name: str, parent: str | None, gpu: str | _TaskGpu
) -> Trained | PhevecError:
    """No error is raised, since that would print a traceback that may quote a row."""
    if isinstance(gpu, str):
        os.environ[_VISIBLE_GPUS] = gpu
    rank, logger = int(os.environ["RANK"]), logging.getLogger("phevec")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.WARNING if rank else logging.INFO)
    try:
        return train_in_process_group(ModelingSettings.parse(settings), name, parent)
    except PhevecError as error:
        # Spark hands back only what rank 0 returns.
        log.error("Process %d failed: %s", rank, error)
        return error
    except Exception as error:
        log.error("Process %d failed: %s", rank, explain(error)[1])
        # Only a failing exit stops the other ranks, which may be blocked in a collective call.
        sys.exit(1)
