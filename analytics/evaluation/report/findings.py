"""A comparison's figures, arranged to be read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.comparison.compare import BASELINES, COUNTS, DEMOGRAPHICS, Comparison, Contender
from phevec.analytics.evaluation.comparison.examination import AGE_BANDS, FACTORS
from phevec.analytics.evaluation.tasks.catalogue import form_named
from phevec.analytics.evaluation.tasks.study import Target
from phevec.analytics.evaluation.tasks.task import Task
from phevec.analytics.pages.palette import INK, colour

Row = Any
"""One row of a comparison's figures, with its columns as attributes."""

_PROTOCOLS = {
    "held-out": "",
    "cross-validation": ", cross-validated",
    "cross-validation-no-covariates": ", cross-validated without covariates",
}
_BASELINE_COLOURS = {COUNTS: INK, DEMOGRAPHICS: "#9aa5b1"}
_MODELS_PER_CHART = 4
VERDICTS = {
    "both": "Beats both",
    "counts": "Beats counts only",
    "demographics": "Beats demographics only",
    "unclear": "No clear gain",
    "worse": "Worse than a baseline",
}


class TargetVerdict(NamedTuple):
    target: Target
    contender: Contender
    auroc: Row
    gains: dict[str, Row]
    """By baseline."""

    @property
    def outcome(self) -> str:
        """One of `VERDICTS`. Losing to either baseline outweighs beating the other."""
        if any(gain.verdict == "worse" for gain in self.gains.values()):
            return "worse"
        beaten = [baseline for baseline, gain in self.gains.items() if gain.verdict == "better"]
        return "both" if len(beaten) == len(BASELINES) else beaten[0] if beaten else "unclear"


@dataclass(frozen=True)
class StudyFindings:
    comparison: Comparison

    @cached_property
    def task(self) -> Task:
        return form_named(self.comparison.study.task)

    @property
    def title(self) -> str:
        return self.task.title + _PROTOCOLS[self.comparison.protocol]

    @property
    def noun(self) -> str:
        return "outcome" if self.is_by_outcome else "phecode"

    @property
    def is_by_outcome(self) -> bool:
        return not self.task.targets_are_phecodes

    @cached_property
    def ranked(self) -> list[Contender]:
        """Best first."""
        return sorted(self.comparison.trials, key=lambda one: -self.get(one, "summary", "mean_auroc").value)

    @property
    def judged(self) -> list[Contender]:
        """The models, or the strongest baseline when only baselines were asked for."""
        models = [one for one in self.ranked if not one.is_baseline]
        return models or [next(iter(self.comparison.trials))]

    @cached_property
    def charted(self) -> list[Contender]:
        """The best models and the baselines. More series could not be told apart."""
        best = self.judged[:_MODELS_PER_CHART]
        return [one for one in self.ranked if one in best or one.is_baseline]

    def colour(self, contender: Contender) -> str:
        return _BASELINE_COLOURS.get(contender.label) or colour(list(self.comparison.trials).index(contender))

    def get(self, contender: Contender, kind: str, name: str, **place: str) -> Row:
        """The figure, or None. `place` may give target, factor, level and against."""
        where = (place.get(column, "") for column in ("target", "factor", "level", "against"))
        return self._rows.get((contender.label, kind, name, *where))

    def scored(self, cells: Disclosure) -> Disclosure:
        """The rules for a scored target's cases and controls, of which the page says that there are enough."""
        return cells.given_at_least(self.comparison.settings.min_test_cases)

    def shown(self, contender: Contender, name: str, cells: Disclosure, target: Target | None = None) -> Row:
        """A target's figure, or one over all targets. None where it follows the prevalence of a few cases alone."""
        if name.endswith(("average_precision", "brier", "incidence", "net_benefit")):
            targets = [target] if target else self.comparison.study.labels.targets
            behind = filter(None, (self.get(contender, "target", "auroc", target=one.id) for one in targets))
            if not self.scored(cells).describes(max((min(row.n_cases, row.n_controls) for row in behind), default=0)):
                return None
        return self.get(contender, "target", name, target=target.id) if target else self.get(contender, "summary", name)

    def select(self, contender: Contender, kind: str, name: str) -> pd.DataFrame:
        return self._groups.get((contender.label, kind, name), self._no_figures)

    @cached_property
    def _groups(self) -> dict[Any, pd.DataFrame]:
        return dict(iter(self.comparison.figures.groupby(["label", "kind", "name"])))

    @cached_property
    def _no_figures(self) -> pd.DataFrame:
        return self.comparison.figures[:0]

    def levels(self, factor: str) -> pd.DataFrame:
        """`level` and `n_targets`, which are the same for every contender."""
        found = self.select(self.ranked[0], "summary", "mean_auroc")
        found = found[found["factor"] == factor]
        return found.sort_values("level", key=lambda levels: levels.map(AGE_BANDS) if factor == "age" else levels)

    def subgroups(self) -> list[Row]:
        """With a `target` where the figures are by outcome."""
        if self.is_by_outcome:
            return list(self.select(self.ranked[0], "subgroup", "auroc").itertuples())
        return [row for factor in FACTORS for row in self.levels(factor).itertuples()]

    def in_subgroup(self, contender: Contender, group: Row) -> Row:
        target = group.target if self.is_by_outcome else ""
        return self.get(contender, group.kind, group.name, target=target, factor=group.factor, level=group.level)

    @cached_property
    def verdicts(self) -> list[TargetVerdict]:
        found = []
        for target in self.comparison.study.labels.targets:
            for one in self.judged:
                gains = {
                    name: self.get(one, "difference", "auroc", target=target.id, against=name) for name in BASELINES
                }
                auroc = self.get(one, "target", "auroc", target=target.id)
                found.append(TargetVerdict(target, one, auroc, {name: gain for name, gain in gains.items() if gain}))
        return found

    def tally(self, contender: Contender) -> dict[str, int]:
        outcomes = [verdict.outcome for verdict in self.verdicts if verdict.contender == contender]
        return {outcome: outcomes.count(outcome) for outcome in VERDICTS}

    def name_of(self, target_id: str) -> str:
        return next(target.name for target in self.comparison.study.labels.targets if target.id == target_id)

    def groupings(self) -> list[tuple[Contender, Contender, Row]]:
        """Each model on grouped codes, its own method on plain codes, and the difference in mean AUROC."""
        return [
            (grouped, plain, self.get(grouped, "difference", "mean_auroc", against=plain.yardstick))
            for grouped in self.ranked
            for plain in self.ranked
            if grouped.method == plain.method != DEMOGRAPHICS and grouped.tokens != plain.tokens == "codes"
        ]

    @cached_property
    def _rows(self) -> dict[tuple[str, ...], Row]:
        keys = self.comparison.figures[["label", "kind", "name", "target", "factor", "level", "against"]]
        plain = keys.astype("string").fillna("").itertuples(index=False, name=None)
        return dict(zip(plain, self.comparison.figures.itertuples(), strict=True))
