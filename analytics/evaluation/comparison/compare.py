"""Run every contender through a study, and set each against the baselines."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import repeat

import numpy as np
import pandas as pd

from phevec.analytics.evaluation.comparison.examination import Examination
from phevec.analytics.evaluation.comparison.figures import COLUMNS, Figure, differences
from phevec.analytics.evaluation.comparison.horizons import AtHorizons
from phevec.analytics.evaluation.comparison.protocols import PROTOCOLS, Trial
from phevec.analytics.evaluation.metrics.bootstrap import mean_of
from phevec.analytics.evaluation.probes.changes import Change
from phevec.analytics.evaluation.probes.covariates import Covariates
from phevec.analytics.evaluation.probes.design import Columns, Vectors
from phevec.analytics.evaluation.probes.learners import BOOSTING, learner_of
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.population import FEWER_PEOPLE
from phevec.analytics.evaluation.tasks.study import Study
from phevec.errors import SettingsError
from phevec.progress import progress

log = logging.getLogger(__name__)

COUNTS, DEMOGRAPHICS = BASELINES = ("counts", "demographics")
"""In every comparison."""
ALL_BASELINES = (BOOSTING, *BASELINES)
"""Strongest first."""
UNKNOWN_INPUT = "unknown input"
"""The `tokens` of imported vectors."""
_CHANGED_ROWS, _TARGETS = 400_000, 480


@dataclass(frozen=True)
class Contender:
    label: str
    """The method's name for a baseline or a champion, and otherwise the model_id."""
    model_id: str
    method: str
    tokens: str = "codes"

    @property
    def is_baseline(self) -> bool:
        return self.label in ALL_BASELINES

    @property
    def is_external(self) -> bool:
        return self.tokens == UNKNOWN_INPUT

    @property
    def yardstick(self) -> str:
        """Its name in the `against` column. A champion's label would pass to the next champion."""
        return self.label if self.is_baseline else self.model_id


@dataclass(frozen=True)
class Comparison:
    """One study under one protocol."""

    study: Study
    covariates: Covariates
    trials: dict[Contender, Trial]
    settings: EvaluateSettings

    @property
    def protocol(self) -> str:
        return next(iter(self.trials.values())).protocol

    @property
    def external(self) -> list[str]:
        """The model_ids of imported vectors."""
        return [one.model_id for one in self.trials if one.is_external]

    @cached_property
    def figures(self) -> pd.DataFrame:
        """`COLUMNS`, with each contender's fields and `is_baseline`."""
        frames = [
            pd.DataFrame([*trial.figures(), *self._differences(contender)], columns=list(COLUMNS))
            .astype(dict.fromkeys(("against", "verdict"), object))
            .assign(**asdict(contender), is_baseline=contender.is_baseline)
            for contender, trial in self.trials.items()
        ]
        return pd.concat(frames, ignore_index=True)

    def mean_auroc(self, contender: Contender) -> np.ndarray:
        return mean_of(np.array([measured.draws["auroc"] for measured in self.trials[contender].results.values()]))

    def _differences(self, contender: Contender) -> Iterator[Figure]:
        for other in self.trials:
            if _is_yardstick(other, contender):
                own, theirs, rate = self.trials[contender], self.trials[other], self.settings.false_discovery_rate
                yield from differences(own.results, theirs.results, own.compared, other.yardstick, rate)


def compare(
    studies: Sequence[Study],
    contenders: Sequence[Contender],
    vectors: Callable[[Contender], Iterable[Vectors]],
    settings: EvaluateSettings,
    min_cell_size: int,
) -> list[Comparison]:
    """One comparison for each study and form of the protocol.

    For each study in turn, `vectors` gives a contender's matrix, and then that of each hidden part's changed rows. It
    is not asked for `demographics`, whose columns are the covariates that every probe has.
    """
    if settings.protocol != "held-out" and any(one.method == BOOSTING for one in contenders):
        raise SettingsError(
            "boosting is tuned on validation people, and cross-validation has none. Set evaluate.protocol to held-out."
        )
    by_study = [_comparisons(study, contenders, settings, min_cell_size) for study in studies]
    for contender in contenders:
        matrices = repeat(None) if contender.method == DEMOGRAPHICS else iter(vectors(contender))
        for comparisons in by_study:
            study, covariates = comparisons[0].study, comparisons[0].covariates
            log.info("Fitting %s probes of %s on %s", f"{len(study.labels.targets):,}", study.task, contender.model_id)
            run_trials(contender.model_id, study, covariates, [one.trials[contender] for one in comparisons], matrices)
    return [comparison for comparisons in by_study for comparison in comparisons]


def _comparisons(
    study: Study, contenders: Sequence[Contender], settings: EvaluateSettings, min_cell_size: int
) -> list[Comparison]:
    """With trials that have yet to run."""
    training = study.split("train" if settings.protocol == "held-out" else "test")
    covariates = Covariates.fit(study.rows.iloc[training], min_cell_size)
    examination = Examination(study.rows.iloc[study.split("test")], settings)
    learners = {one: learner_of(one.method, min_cell_size, study.person) for one in contenders}
    forms = (AtHorizons,) if study.survival else PROTOCOLS[settings.protocol]
    trials = ({one: form(study, examination, settings, learners[one]) for one in contenders} for form in forms)
    return [Comparison(study, covariates, own, settings) for own in trials]


def run_trials(
    name: str, study: Study, covariates: Covariates, trials: Sequence[Trial], matrices: Iterator[Vectors | None]
) -> None:
    """Of one representation. `matrices` gives that of all rows, and then that of each hidden part's changed rows."""
    n_targets = len(study.labels.targets)
    whole = Columns(covariates.matrix(study.rows), next(matrices))
    if not study.hidden:
        for trial in trials:
            trial.run(whole, np.arange(n_targets))
        return
    with progress(f"Fitting probes on {name}", n_targets, "targets", FEWER_PEOPLE) as advance:
        for changes in _changes(study, covariates, matrices):
            for trial in trials:
                trial.run_changed(whole, changes)
            advance(sum(len(change.targets) for change in changes))


def _changes(study: Study, covariates: Covariates, matrices: Iterator[Vectors | None]) -> Iterator[list[Change]]:
    """As many at a time as keep several threads busy, within a bound on memory."""
    held: list[Change] = []
    for part in study.hidden:
        features = next(matrices)
        if part.changed is not None and len(part.columns):
            columns = Columns(covariates.matrix(study.changed_rows(part)), features)
            held.append(Change(part.columns, part.changed.index.to_numpy(), columns))
        if sum(len(one.rows) for one in held) > _CHANGED_ROWS or sum(len(one.targets) for one in held) > _TARGETS:
            yield held
            held = []
    if held:
        yield held


def _is_yardstick(other: Contender, contender: Contender) -> bool:
    """Each is set against the baselines below it, and other versions of its method. Imported vectors meet all."""
    if contender.is_baseline and other.is_baseline:
        return ALL_BASELINES.index(other.label) > ALL_BASELINES.index(contender.label)
    return (
        other != contender
        and contender.label != DEMOGRAPHICS
        and (other.is_baseline or other.method == contender.method or contender.is_external)
    )
