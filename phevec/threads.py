"""Work side by side, on as many threads as the numerical libraries are allowed."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
T = TypeVar("T")

_MAX_THREADS = 8


def side_by_side(work: Callable[[Item], T], items: Iterable[Item]) -> Generator[T, None, None]:
    """Results in order. `items` may be a stream, which is read only a little ahead of the results that are taken.

    BLAS and PyTorch gain little by splitting such small products, so their own threads are taken away meanwhile.
    """
    libraries = _blas()
    threads = min(_MAX_THREADS, max((found["num_threads"] for found in libraries.info()), default=1))
    pending: deque[Future[T]] = deque()
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, cores := torch.get_num_threads())
            torch.set_num_threads(max(cores // threads, 1))
        stack.enter_context(libraries.limit(limits=1))
        pool = stack.enter_context(ThreadPoolExecutor(threads))
        stack.callback(pool.shutdown, cancel_futures=True)
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
