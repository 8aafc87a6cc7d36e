"""A model's own training figures on new people, with standard errors."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from phevec.histories import Histories
from phevec.modeling.model import Model
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal

_FEWEST_GROUPS = 20
_SAMPLE_SIZES = ("_years", "_people", "_pairs", "/guesses")


class Estimate(NamedTuple):
    name: str
    value: float
    standard_error: float


def self_check(model: Model, people: Histories, min_people: int) -> list[Estimate]:
    """The mean of each figure over separate groups of `people`, who are in random order.

    A figure is kept only if `min_people` groups have it, so it rests on at least that many people.
    """
    count = min(max(_FEWEST_GROUPS, 2 * min_people), len(people))
    found: dict[str, list[float]] = defaultdict(list)
    for members in np.array_split(np.arange(len(people)), count):
        journal = MemoryJournal()
        model.encoder.report(MemoryCorpus({"test": [people.take(members)]}, vocabulary=model.vocabulary), journal)
        for name, value in journal.figures.items():
            if np.isfinite(value) and not name.endswith(_SAMPLE_SIZES):
                found[name].append(value)
    return [
        Estimate(name, float(np.mean(values)), float(np.std(values, ddof=1) / len(values) ** 0.5))
        for name, values in found.items()
        if len(values) >= max(min_people, 2)
    ]
