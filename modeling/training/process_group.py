"""The processes that train one network together. Outside torchrun, the team is this process alone."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, distributed

# The others wait this long while the first writes a snapshot.
_PATIENCE = timedelta(hours=24)


class Team(NamedTuple):
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        return cls(distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else cls()

    def total(self, number: int) -> int:
        """The sum over the team. It passes between hosts, so no device is waited for."""
        return int(self.summed(torch.tensor(number, dtype=torch.int64)))

    def leaders(self, value: float) -> float:
        """The first process's value. Devices round differently, and all must take the same decision."""
        return self.summed(torch.tensor(0.0 if self.rank else value, dtype=torch.float64)).item()

    def summed(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def rounds(self, batches: Iterable[Any]) -> Iterator[tuple[Any, int]]:
        """This process's batch, and how many have one, until none has.

        Shards are unequal, so a process that has run out goes on with None. No batch is dropped or repeated.
        """
        own = iter(batches)
        while active := self.total((batch := next(own, None)) is not None):
            yield batch, active


@contextmanager
def joined() -> Iterator[Team]:
    """Join the processes that torchrun started with this one, if it did. Each takes one of its host's GPUs."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        yield Team.current()
        return
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if gpus:
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % gpus)
    # NCCL refuses two processes on one GPU.
    has_own_gpu = gpus >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo", timeout=_PATIENCE)
    yield Team.current()
    # Not after a failure, when it would wait for an exchange that never ends.
    distributed.destroy_process_group()
