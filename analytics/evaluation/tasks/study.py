"""A study: the people, labels and attrition of one task, which every method then shares."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from phevec.analytics.evaluation.probes.design import CASE, CONTROL, NEITHER
from phevec.analytics.evaluation.probes.fitting import FOLDS
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.outcome import TimeToEvent
from phevec.errors import Unsupported
from phevec.histories import run_starts

NOT_SAMPLED = "not in the sample of phecodes"


@dataclass(frozen=True)
class Target:
    id: str
    name: str
    category: str

    @property
    def outcome(self) -> str:
        """A study's targets are called OUTCOME@DAYS."""
        return self.id.partition("@")[0]

    @property
    def days(self) -> int:
        return int(self.id.partition("@")[2])


class AttritionStep(NamedTuple):
    """One line of attrition, in people."""

    reason: str
    removed: int
    remaining: int
    entries: int = 0
    """The rows that those people have. In a study, one can have several index dates."""


class CaseDefinition(NamedTuple):
    """Which rows are cases of a target, and which are left out, by reason and in order."""

    target: Target
    is_case: np.ndarray
    removals: Mapping[str, np.ndarray]
    unfollowed: str | None = None
    """Why its cases cannot be known, if so. It is then skipped."""
    censored: np.ndarray | None = None
    """Rows that stay in the study, and are neither case nor control."""


class Part(NamedTuple):
    """Targets whose probes read the same histories."""

    columns: np.ndarray
    changed: pd.DataFrame | None = None
    """Where codes are hidden: `age` and `n_codes` of the rows whose history differs, indexed by row."""


@dataclass(frozen=True)
class Labels:
    targets: list[Target]
    """Those with enough cases and controls."""
    values: np.ndarray
    """Rows by targets."""
    attrition: dict[Target, list[AttritionStep]]
    skipped: dict[Target, str]


class Survival(NamedTuple):
    """What a study with censoring knows besides its labels."""

    times: Mapping[str, TimeToEvent]
    """By outcome, and always for death. A row that is not at risk of it has 0 days."""
    measured: np.ndarray
    """Rows by targets: who counts in the figures, censored or not."""
    weights: np.ndarray
    """Rows by targets: how many of those each case and control stands for."""
    start_day: int


@dataclass(frozen=True)
class Study:
    task: str
    index_date: date
    rows: pd.DataFrame
    """Sorted by person_id, with split, site, age, n_codes and the traits. With `year`, a row is a person's year."""
    labels: Labels
    attrition: list[AttritionStep]
    hidden: list[Part] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    survival: Survival | None = None
    differences: list[str] = field(default_factory=list)
    """In words, once the study is scored: imported vectors against each other model."""

    @property
    def parts(self) -> list[Part]:
        return self.hidden or [Part(np.arange(len(self.labels.targets)))]

    @property
    def is_by_year(self) -> bool:
        return "year" in self.rows

    def rows_of(self, part: Part) -> pd.DataFrame:
        if part.changed is None:
            return self.rows
        rows = self.rows.copy()
        rows.loc[part.changed.index, part.changed.columns] = part.changed
        return rows

    def changed_rows(self, part: Part) -> pd.DataFrame:
        assert part.changed is not None
        return self.rows.iloc[part.changed.index].assign(**part.changed)

    def scored(self, number: int) -> np.ndarray:
        """The rows that count in one target's figures."""
        return self.survival.measured[:, number] if self.survival else self.labels.values[:, number] != NEITHER

    def split(self, *names: str) -> np.ndarray:
        """Positions of the rows in these splits."""
        return np.flatnonzero(self.rows["split"].isin(names))

    @cached_property
    def person(self) -> np.ndarray:
        """Each row's person, numbered from 0."""
        return person_numbers(self.rows)


def person_numbers(rows: pd.DataFrame) -> np.ndarray:
    return np.cumsum(run_starts(rows["person_id"].to_numpy())) - 1


def label(rows: pd.DataFrame, definitions: Iterable[CaseDefinition], settings: EvaluateSettings) -> Labels:
    """Apply each definition, and keep the targets that can be scored."""
    counter = _PeopleCounter(rows, settings)
    columns: dict[Target, np.ndarray] = {}
    attrition, skipped = {}, {}
    for target, is_case, removals, unfollowed, censored in definitions:
        kept = np.ones(len(rows), bool)
        steps = [AttritionStep("in the population", 0, counter.everyone, len(rows))]
        for reason, removed in removals.items():
            kept &= ~removed
            remaining = counter.people(kept)
            steps.append(AttritionStep(reason, steps[-1].remaining - remaining, remaining, int(kept.sum())))
        attrition[target] = steps
        if censored is not None:
            kept &= ~censored
        if shortage := unfollowed or counter.shortage(kept & is_case, kept & ~is_case):
            skipped[target] = shortage
        else:
            columns[target] = np.where(kept, np.where(is_case, CASE, CONTROL), NEITHER).astype(np.int8)
    values = np.stack(list(columns.values()), axis=1) if columns else np.empty((len(rows), 0), np.int8)
    return Labels(list(columns), values, attrition, skipped)


def sampled(labels: Labels, settings: EvaluateSettings) -> Labels:
    """At most `max_phecodes` targets. Ranking by a hash keeps the sample much the same as the data grows."""
    ranked = sorted(labels.targets, key=lambda target: hashlib.sha256(f"{settings.seed}:{target.id}".encode()).digest())
    dropped = dict.fromkeys(ranked[settings.max_phecodes or len(ranked) :], NOT_SAMPLED)
    if not dropped:
        return labels
    kept = [number for number, target in enumerate(labels.targets) if target not in dropped]
    targets = [labels.targets[number] for number in kept]
    return Labels(targets, labels.values.take(kept, axis=1), labels.attrition, labels.skipped | dropped)


def require_targets(labels: Labels, task: str, settings: EvaluateSettings) -> Labels:
    if labels.targets:
        return labels
    reasons = pd.Series(list(labels.skipped.values()), dtype=object).value_counts()
    raise Unsupported(
        f"No target of {task} can be scored ({'; '.join(f'{n:,} with {reason}' for reason, n in reasons.items())}). "
        f"Each needs {settings.min_train_cases} training and {settings.min_test_cases} test cases, and as many "
        "controls. Use a larger CDM, or lower evaluate.min_train_cases and evaluate.min_test_cases."
    )


class _PeopleCounter:
    """Counts people, of whom one may have several rows."""

    def __init__(self, rows: pd.DataFrame, settings: EvaluateSettings) -> None:
        self._person = person_numbers(rows)
        self.everyone = int(self._person[-1]) + 1
        self._settings = settings
        self._train, self._test = ((rows["split"] == name).to_numpy() for name in ("train", "test"))

    def people(self, chosen: np.ndarray) -> int:
        one_row_each = self.everyone == len(chosen)
        return int(np.count_nonzero(chosen if one_row_each else run_starts(self._person[chosen])))

    def shortage(self, cases: np.ndarray, controls: np.ndarray) -> str | None:
        settings = self._settings
        for name, members in (("cases", cases), ("controls", controls)):
            if not members.any():
                return f"no {name}"
            if settings.everyone_is_tested:
                if self.people(members) < settings.min_test_cases:
                    return f"fewer than {settings.min_test_cases} {name}"
                continue
            test = self.people(members & self._test)
            in_folds = settings.protocol == "cross-validation"
            train = test * (FOLDS - 1) // FOLDS if in_folds else self.people(members & self._train)
            if train < settings.min_train_cases:
                return f"fewer than {settings.min_train_cases} training {name}"
            if test < settings.min_test_cases:
                return f"fewer than {settings.min_test_cases} test {name}"
        return None
