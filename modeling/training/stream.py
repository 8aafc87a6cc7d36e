"""Stream Parquet row groups through Petastorm's worker pool, in a seeded order.

Petastorm's own reader refuses ragged lists, unpickles dataset metadata and ignores the seed when it has several
workers, so the worker and the ordering are ours.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from phevec.errors import PhevecError
from phevec.modeling.method import WHOLE, Shard
from phevec.warehouse.location import Location

T = TypeVar("T")
RowGroup = tuple[Location, int]

_WORKERS = 2
_READ_AHEAD = 2
# Petastorm's waiting threads wake every millisecond, and each time take the interpreter and a core from the network.
_POLL_SECONDS = 0.05


def row_groups(files: Sequence[Location]) -> list[RowGroup]:
    return [
        (file, number)
        for file in files
        for number in range(pq.read_metadata(file.path, filesystem=file.filesystem).num_row_groups)
    ]


def read_row_group(group: RowGroup) -> pa.Table:
    file, number = group
    with pq.ParquetFile(file.path, filesystem=file.filesystem) as parquet:
        return parquet.read_row_group(number, use_threads=False)


def stream(
    groups: Sequence[RowGroup],
    prepare: Callable[[pa.Table], T],
    shuffle: tuple[int, ...] | None = None,
    shard: Shard = WHOLE,
) -> Iterator[T]:
    """`prepare` of each row group, computed ahead on worker threads. `shuffle` seeds the order."""
    order = range(len(groups)) if shuffle is None else np.random.default_rng(shuffle).permutation(len(groups))
    own = order[shard[0] :: shard[1]]
    items = [{"position": position, "group": groups[number]} for position, number in enumerate(own)]
    if not items:
        return
    petastorm = _petastorm()
    pool = petastorm.ThreadPool(_WORKERS, results_queue_size=_READ_AHEAD)
    ventilator = petastorm.Ventilator(
        pool.ventilate, items, max_ventilation_queue_size=_WORKERS + _READ_AHEAD, ventilation_interval=_POLL_SECONDS
    )
    pool.start(petastorm.Worker, prepare, ventilator)
    try:
        arrived: dict[int, T | Exception] = {}
        for position in range(len(items)):
            while position not in arrived:
                arrived.update([_next_result(pool)])
            result = arrived.pop(position)
            if isinstance(result, Exception):
                raise result
            yield result
    finally:
        pool.stop()
        pool.join()


def _next_result(pool: Any) -> tuple[int, Any]:
    # The pool can report that it is empty just as the last items are handed out. Only a second report is final.
    for _ in range(2):
        try:
            return pool.get_results()
        except _petastorm().EmptyResultError:
            continue
    raise PhevecError("Part of the training snapshot never arrived from Petastorm. Run the job again.")


@cache
def _petastorm() -> SimpleNamespace:
    # Petastorm's import reads two modules that pyarrow has dropped. Nothing that we call uses them.
    stand_ins = {"pyarrow.hdfs": "HadoopFileSystem", "pyarrow.filesystem": "LocalFileSystem"}
    for name, attribute in stand_ins.items():
        module = sys.modules[name] = ModuleType(name)
        setattr(module, attribute, type(attribute, (), {}))
        setattr(pa, name.removeprefix("pyarrow."), module)
    try:
        with warnings.catch_warnings(action="ignore"):
            from petastorm.workers_pool import EmptyResultError, thread_pool
            from petastorm.workers_pool.ventilator import ConcurrentVentilator
            from petastorm.workers_pool.worker_base import WorkerBase
    finally:
        for name in stand_ins:
            del sys.modules[name]
            delattr(pa, name.removeprefix("pyarrow."))
    thread_pool.IO_TIMEOUT_INTERVAL_S = _POLL_SECONDS

    class RowGroupWorker(WorkerBase):
        def process(self, position: int, group: RowGroup) -> None:
            try:
                result = self.args(read_row_group(group))
            except Exception as error:  # Raised by the consumer instead: the pool would print it.
                result = error
            self.publish_func((position, result))

    return SimpleNamespace(
        ThreadPool=thread_pool.ThreadPool,
        Ventilator=ConcurrentVentilator,
        Worker=RowGroupWorker,
        EmptyResultError=EmptyResultError,
    )
