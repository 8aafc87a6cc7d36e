"""Measure models' neighbours on the same people and bootstrap samples, and set each against TF-IDF."""

from collections.abc import Iterator, Mapping
from datetime import date

import numpy as np

from phevec.analytics.evaluation.comparison.figures import Figure, figure, judged, paired_test
from phevec.analytics.evaluation.external import no_hidden_form
from phevec.analytics.evaluation.metrics.bootstrap import resample
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.similarity.deaths import DEATH, ForetoldDeaths
from phevec.analytics.evaluation.similarity.diseases import SharedDiseases
from phevec.analytics.evaluation.tasks.index_date import Coverage, index_date_of
from phevec.analytics.evaluation.tasks.phenotyping import MAX_EVENTS
from phevec.analytics.evaluation.tasks.population import WITHOUT_HISTORY, Population, everyone_on, select, with_history
from phevec.analytics.evaluation.tasks.study import AttritionStep, Labels, Study, Target
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import Unsupported
from phevec.modeling.model import Model

MAX_CANDIDATES = 50_000
SHARE = "neighbour_share"

Draws = dict[tuple[Target, str | None], np.ndarray]
"""By measure and category of disease. None stands for all categories."""


class Similarity:
    """The questions that every model is asked. To choose a method's settings, give `split="validation"`."""

    def __init__(
        self, data: StudyData, index_date: date | None, settings: EvaluateSettings, split: str = "test"
    ) -> None:
        day = index_date_of(data, index_date, Coverage.read(data).history_index)
        limits = {"protocol": "held-out", "max_people": min(settings.max_people, MAX_CANDIDATES)}
        self.settings = settings = settings.model_copy(update=limits)
        people = data.db.keep(with_history(data, everyone_on(data, day)))

        def population(name: str) -> Population:
            too_long = {f"more than {MAX_EVENTS:,} events": f"n_events > {MAX_EVENTS}"}
            removals = {f"not {name} people": f"split <> '{name}'", **WITHOUT_HISTORY, **too_long}
            return select(data, people, removals, settings)

        tested = population(split)
        size = len(tested.rows)
        self._weights = resample(size, settings.resamples, settings.seed)
        self._diseases = diseases = SharedDiseases(tested, day, settings)
        chance = diseases.chance()
        self._groups: dict[tuple[Target, str | None], np.ndarray] = {}
        self.counts: dict[tuple[Target, str | None], dict[str, int]] = {}
        attrition, skipped = {}, {}
        for target, questions in diseases.asked().items():
            asked = np.isfinite(chance[target])
            categories = np.array([one.target.category for one in diseases.diseases])[questions.disease]
            for category in (None, *np.unique(categories).tolist()):
                members = np.flatnonzero(asked & ((categories == category) | (category is None)))
                if len(members) >= settings.min_test_cases:
                    self._groups[target, category], self.counts[target, category] = members, {"n_cases": len(members)}
            attrition[target] = [
                AttritionStep("in the population", 0, size),
                AttritionStep("no disease, or outside the sample of patients", size - len(asked), len(asked)),
                AttritionStep("no other code, or family not sampled", int((~asked).sum()), int(asked.sum())),
            ][: 3 if target.category == "hidden" else 2]
            if data.external and target.category == "hidden":
                attrition[target], skipped[target] = attrition[target][:2], no_hidden_form(data)
            elif (target, None) not in self._groups:
                skipped[target] = f"fewer than {settings.min_test_cases} patients"
        self.chance = self._means(chance)
        self.deaths: ForetoldDeaths | None = None
        try:
            self.deaths = deaths = ForetoldDeaths(tested, lambda: population("train"), settings)
            attrition[DEATH] = deaths.attrition
            self.counts[DEATH, None] = {"n_cases": deaths.n_cases, "n_controls": deaths.n_controls}
        except Unsupported as reason:
            attrition[DEATH], skipped[DEATH] = [AttritionStep("in the population", 0, size)], str(reason)
        targets = [target for target in attrition if target not in skipped]
        labels = Labels(targets, np.empty((size, 0), np.int8), attrition, skipped)
        self.study = Study("similarity", day, tested.rows, labels, tested.attrition)

    def name_of(self, target: Target) -> str:
        return f"Death within {self.deaths.horizon}, AUROC" if target == DEATH and self.deaths else target.name

    def measure(self, model: Model) -> Draws:
        draws = self._means(self._diseases.shares(model))
        return draws | ({(DEATH, None): self.deaths.auroc(model, self._weights)} if self.deaths else {})

    def figures(self, own: Draws, yardsticks: Mapping[str, Draws]) -> Iterator[Figure]:
        """One model's rows of `evaluation_result`. Verdicts allow for testing every measure."""
        tests: dict[str, list[Figure]] = {name: [] for name in yardsticks}
        for (target, category), draws in own.items():
            counts, name = self.counts[target, category], "auroc" if target == DEATH else SHARE
            n_rarer, place = min(counts.values()), {"target": target.id, **counts}
            if category is not None:
                yield figure("subgroup", name, draws, n_rarer, factor="category", level=category, **place)
                continue
            yield figure("target", name, draws, n_rarer, **place)
            if target != DEATH:
                yield figure("target", "prevalence", self.chance[target, None], n_rarer, **place)
            for against, theirs in yardsticks.items():
                tests[against].append(
                    paired_test(name, draws - theirs[target, None], n_rarer, against=against, **place)
                )
        for family in tests.values():
            yield from judged(family, self.settings.false_discovery_rate)

    def _means(self, shares: Mapping[Target, np.ndarray]) -> Draws:
        """The samples redraw the patients who are asked about, and hold their neighbours fixed."""
        draws, asked = {}, self._diseases.asked()
        for (target, category), members in self._groups.items():
            weights = self._weights[asked[target].patient[members]].astype(np.float64)
            with np.errstate(invalid="ignore"):
                draws[target, category] = shares[target][members] @ weights / weights.sum(axis=0)
        return draws
