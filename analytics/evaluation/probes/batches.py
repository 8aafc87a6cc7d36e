"""Work through targets in batches, on as many threads as the numerical libraries are allowed."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

# Fixed, so that a result does not depend on the number of cores.
_TARGETS_PER_BATCH = 64
_MAX_THREADS = 8


def in_batches(work: Callable[[np.ndarray], T], targets: np.ndarray) -> list[T]:
    """`work` is given the numbers of one batch's targets, and results come back in order."""
    batches = np.array_split(targets, -(-len(targets) // _TARGETS_PER_BATCH))
    libraries = _blas()
    threads = min(_MAX_THREADS, len(batches), max((found["num_threads"] for found in libraries.info()), default=1))
    with libraries.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, batches))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
