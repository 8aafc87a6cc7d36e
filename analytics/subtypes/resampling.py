"""Whether groups come back when they are fitted on other cases."""

from collections.abc import Iterator

import numpy as np

from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.progress import tracked

RESAMPLED_SHARE = 2 / 3


def resamples(cases: int, settings: SubtypeSettings) -> Iterator[list[np.ndarray]]:
    """The cases that each refit sees, and the others, on which it is judged."""
    rng = np.random.default_rng(settings.seed)
    for _ in tracked(range(settings.resamples), "Refitting on resamples"):
        yield np.split(rng.permutation(cases), [round(RESAMPLED_SHARE * cases)])


def overlaps(ours: np.ndarray, theirs: np.ndarray, count: int) -> np.ndarray:
    """Each of our `count` groups' Jaccard index with the most similar of theirs (Hennig, 2007)."""
    shared = np.zeros((count, theirs.max()))
    np.add.at(shared, (ours - 1, theirs - 1), 1)
    either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
    return (shared / np.maximum(either, 1)).max(axis=1)
