"""The processes that train one network together. Outside torchrun, the group is this process alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, distributed

from phevec.errors import SetupError
from phevec.modeling.training.devices import found_device

_PROCESS_GROUP_TIMEOUT = timedelta(hours=24)
"""For collective calls. Rank 0 may spend hours writing the snapshot."""


class ProcessGroup(NamedTuple):
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        return cls(distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else cls()

    def sum(self, number: int) -> int:
        """Over all ranks. It is reduced on the CPU, so no GPU is waited for."""
        return int(self.all_reduce(torch.tensor(number, dtype=torch.int64)))

    def barrier(self) -> None:
        self.sum(0)

    def broadcast_from_rank_zero(self, value: float) -> float:
        """Devices round differently, and all ranks must take the same decision."""
        return self.all_reduce(torch.tensor(0.0 if self.rank else value, dtype=torch.float64)).item()

    def all_reduce(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def rounds(self, batches: Iterable[Any]) -> Iterator[tuple[Any, int]]:
        """For each step, this rank's batch and the number of ranks that have one, until none has.

        Shards are unequal, so a rank that has run out goes on with None. No batch is dropped or repeated.
        """
        own = iter(batches)
        while active := self.sum((batch := next(own, None)) is not None):
            yield batch, active


@contextmanager
def joined() -> Iterator[ProcessGroup]:
    """Join the processes that torchrun started with this one, if it did. Each takes one of its host's GPUs."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield ProcessGroup.current()
        return
    device, fault = found_device(int(os.environ.get("LOCAL_RANK", 0)))
    # One process on a CPU would leave the others waiting for it on their GPUs.
    if fault:
        raise SetupError(f"{fault} To train on CPUs, set CUDA_VISIBLE_DEVICES to nothing.")
    if gpus := torch.cuda.device_count() if device.type == "cuda" else 0:
        torch.cuda.set_device(device)
    # NCCL refuses two processes on one GPU.
    has_own_gpu = gpus >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo", timeout=_PROCESS_GROUP_TIMEOUT)
    yield ProcessGroup.current()
    # Skipped after a failure, when it would block on an unfinished collective call.
    distributed.destroy_process_group()
