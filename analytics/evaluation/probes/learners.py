"""How a method's probes are fitted: as boosted trees for `boosting`, and as linear models for every other."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

import numpy as np

from phevec.analytics.evaluation.probes.design import Columns
from phevec.analytics.evaluation.probes.fitting import Fitted, Scorer, Tuner
from phevec.analytics.evaluation.probes.trees import Trees, TreeTuner

BOOSTING = "boosting"
SCORERS: dict[str, type[Scorer]] = {"linear": Fitted, "trees": Trees}
"""By the name that a file of probes gives."""


class Learner(Protocol):
    targets_at_once: int
    """How many it does best to fit in one call, where calls run side by side."""

    def fit(self, labels: np.ndarray, *, refines: bool = False) -> Scorer: ...


NewLearner = Callable[[Columns, np.ndarray, np.ndarray], Learner]
"""From the columns, the rows to fit on, and the rows to make its choices on."""


def learner_of(method: str, min_cell_size: int, person: np.ndarray) -> NewLearner:
    """`person` says whose each row is."""
    return partial(TreeTuner, min_cell_size=min_cell_size, person=person) if method == BOOSTING else Tuner


def kind_of(scorer: Scorer) -> str:
    return next(name for name, kind in SCORERS.items() if isinstance(scorer, kind))
