"""Work on batches of targets, side by side."""

from collections.abc import Callable, Iterable, Sized
from typing import TypeVar

import numpy as np

from phevec.progress import progress
from phevec.threads import side_by_side

Item = TypeVar("Item")
T = TypeVar("T")

# Fixed, so that a result does not depend on the number of cores.
TARGETS_PER_BATCH = 64


def in_batches(work: Callable[[np.ndarray], T], targets: np.ndarray, size: int = TARGETS_PER_BATCH) -> list[T]:
    """`work` is given the numbers of one batch's targets, and results come back in order."""
    return on_threads(work, np.array_split(targets, -(-len(targets) // size)))


def on_threads(work: Callable[[Item], T], items: Iterable[Item], name: str = "Fitting and scoring probes") -> list[T]:
    """The results of `side_by_side`, with their progress shown."""
    results = []
    with progress(name, len(items) if isinstance(items, Sized) else None) as advance:
        for result in side_by_side(work, items):
            results.append(result)
            advance()
    return results
