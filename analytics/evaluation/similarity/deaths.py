"""Does what became of a patient's nearest training people foretell the patient's death?"""

from collections.abc import Callable
from itertools import chain

import numpy as np

from phevec.analytics.evaluation.encoding import encoded
from phevec.analytics.evaluation.metrics.discrimination import Ranking
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.similarity.diseases import as_served
from phevec.analytics.evaluation.similarity.measures import NEIGHBOURS_FOR_DEATH, neighbour_risks
from phevec.analytics.evaluation.tasks.outcome import EVENT, Death, TimeToEvent, follow
from phevec.analytics.evaluation.tasks.population import Population
from phevec.analytics.evaluation.tasks.study import AttritionStep, Target
from phevec.errors import Unsupported
from phevec.modeling.model import Model
from phevec.modeling.serving.external import stored_vectors

DEATH = Target("death", "Death", "death")
_HORIZONS = {1826: "five years", 365: "a year", 30: "30 days"}


class ForetoldDeaths:
    """It raises `Unsupported`, with a reason that follows "skipped, with", where too few die after the index date."""

    def __init__(self, tested: Population, training: Callable[[], Population], settings: EvaluateSettings) -> None:
        shortage = Unsupported(f"fewer than {settings.min_test_cases} test deaths, or survivors, after the index date")
        own = follow(tested.data, tested.rows, Death())
        if np.count_nonzero(own.status == EVENT) < settings.min_test_cases:
            raise shortage
        self._populations = tested, training()
        theirs = follow(tested.data, self._populations[1].rows, Death())
        at_risk = theirs.take(np.flatnonzero(theirs.days > 0))
        if len(at_risk.days) < 2 * NEIGHBOURS_FOR_DEATH:
            raise Unsupported(f"fewer than {2 * NEIGHBOURS_FOR_DEATH} training people followed after the index date")
        known = {days: np.mean((at_risk.days >= days) | (at_risk.status == EVENT)) for days in _HORIZONS}
        self.days = next((days for days in _HORIZONS if known[days] >= 0.5 and at_risk.days.max() >= days), 0)
        if not self.days:
            raise Unsupported(f"most people followed for under {min(_HORIZONS)} days after the index date")
        ends = TimeToEvent(*map(np.concatenate, zip(own, theirs, strict=True)))
        ends = ends.until(np.full(len(ends.days), self.days))
        self._days, self._dies, size = ends.days, ends.status == EVENT, len(own.days)
        self._candidates = size + np.flatnonzero(theirs.days > 0)
        self._patients = np.flatnonzero((self._dies | (self._days == self.days))[:size])
        self.n_cases = int(self._dies[self._patients].sum())
        self.n_controls = len(self._patients) - self.n_cases
        if min(self.n_cases, self.n_controls) < settings.min_test_cases:
            raise shortage
        followed = int(np.count_nonzero(own.days))
        self.attrition = [
            AttritionStep("in the population", 0, size),
            AttritionStep("dead or not followed after the index date", size - followed, followed),
            AttritionStep(f"censored within {self.horizon}", followed - len(self._patients), len(self._patients)),
        ]

    @property
    def horizon(self) -> str:
        """The longest for which half of the training people's fate is known."""
        return _HORIZONS[self.days]

    def auroc(self, model: Model, weights: np.ndarray) -> np.ndarray:
        """In each sample of test people, who are weighted by the inverse of their chance of not being censored."""
        if stored := stored_vectors(model):
            vectors = np.vstack([stored.at(population.rows) for population in self._populations])
        else:
            histories = chain.from_iterable(population.histories() for population in self._populations)
            vectors = encoded(model.on_gpu(0), as_served(histories), len(self._days))
        risks = neighbour_risks(vectors, self._patients, self._candidates, self._days, self._dies)
        weights = weights[self._patients] / self._uncensored()[:, None].astype(np.float32)
        return Ranking(risks, self._dies[self._patients], np.arange(len(risks)), weights).auroc()

    def _uncensored(self) -> np.ndarray:
        """Kaplan-Meier among test people, on the day before each patient's follow-up ends."""
        size = len(self._populations[0].rows)
        days, dies = self._days[:size], self._dies[:size]
        leave = np.bincount(days[~dies], minlength=self.days + 1)
        later = size - np.cumsum(np.bincount(days, minlength=self.days + 1))
        return np.cumprod(later / np.maximum(later + leave, 1))[days[self._patients] - 1]
