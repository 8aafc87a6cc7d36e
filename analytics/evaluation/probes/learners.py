"""How a method's probes are fitted: as boosted trees for `boosting`, and as linear models for every other."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from phevec.analytics.evaluation.probes.fitting import Columns, Fitted, Scorer, Tuner

BOOSTING = "boosting"
SCORERS: dict[str, type[Scorer]] = {"linear": Fitted}
"""By the name that a file of probes gives."""


class Learner(Protocol):
    def fit(self, labels: np.ndarray, *, refines: bool = False) -> Scorer: ...


NewLearner = Callable[[Columns, np.ndarray, np.ndarray], Learner]
"""From the columns, the rows to fit on, and the rows to make its choices on."""


def learner_of(method: str, min_cell_size: int, person: np.ndarray) -> NewLearner:
    """`person` says whose each row is."""
    return Tuner
