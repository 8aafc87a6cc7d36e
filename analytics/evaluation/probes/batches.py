"""Work side by side, on as many threads as the numerical libraries are allowed."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from phevec.progress import progress

Item = TypeVar("Item")
T = TypeVar("T")

# Fixed, so that a result does not depend on the number of cores.
TARGETS_PER_BATCH = 64
_MAX_THREADS = 8


def in_batches(work: Callable[[np.ndarray], T], targets: np.ndarray, size: int = TARGETS_PER_BATCH) -> list[T]:
    """`work` is given the numbers of one batch's targets, and results come back in order."""
    return on_threads(work, np.array_split(targets, -(-len(targets) // size)))


def on_threads(work: Callable[[Item], T], items: Iterable[Item], name: str = "Fitting and scoring probes") -> list[T]:
    """Results in order. `items` may be a stream, which is read only a little ahead of the work.

    BLAS and PyTorch gain little by splitting such small products, so their own threads are taken away meanwhile.
    """
    libraries, results = _blas(), []
    threads = min(_MAX_THREADS, max((found["num_threads"] for found in libraries.info()), default=1))
    pending: deque[Future[T]] = deque()
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, cores := torch.get_num_threads())
            torch.set_num_threads(max(cores // threads, 1))
        advance = stack.enter_context(progress(name, len(items) if isinstance(items, Sized) else None))
        stack.enter_context(libraries.limit(limits=1))
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        stack.callback(pool.shutdown, cancel_futures=True)
        for item in items:
            pending.append(pool.submit(work, item))
            pending[-1].add_done_callback(lambda _: advance())
            if len(pending) > 2 * threads:
                results.append(pending.popleft().result())
        return results + [future.result() for future in pending]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
