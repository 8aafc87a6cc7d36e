"""Run every contender through a study, and set each against the baselines."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from phevec.analytics.evaluation.comparison.examination import Examination
from phevec.analytics.evaluation.comparison.figures import COLUMNS, Figure, differences
from phevec.analytics.evaluation.comparison.horizons import AtHorizons
from phevec.analytics.evaluation.comparison.protocols import PROTOCOLS, Trial
from phevec.analytics.evaluation.metrics.bootstrap import mean_of
from phevec.analytics.evaluation.probes.covariates import Covariates
from phevec.analytics.evaluation.probes.design import Vectors
from phevec.analytics.evaluation.probes.fitting import Columns
from phevec.analytics.evaluation.probes.learners import BOOSTING, learner_of
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.study import Study
from phevec.errors import SettingsError
from phevec.progress import tracked

log = logging.getLogger(__name__)

COUNTS, DEMOGRAPHICS = BASELINES = ("counts", "demographics")
"""In every comparison."""
ALL_BASELINES = (BOOSTING, *BASELINES)
"""Strongest first."""
UNKNOWN_INPUT = "unknown input"
"""The `tokens` of imported vectors."""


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
    study: Study,
    contenders: Sequence[Contender],
    vectors: Callable[[Contender], Iterable[Vectors]],
    settings: EvaluateSettings,
    min_cell_size: int,
) -> list[Comparison]:
    """One comparison for each form of the protocol.

    `vectors` gives a contender's matrix for each of the study's parts, and only one is held at a time. It is not
    asked for `demographics`, whose columns are the covariates that every probe has.
    """
    if settings.protocol != "held-out" and any(one.method == BOOSTING for one in contenders):
        raise SettingsError(
            "boosting is tuned on validation people, and cross-validation has none. Set evaluate.protocol to held-out."
        )
    training = study.split("train" if settings.protocol == "held-out" else "test")
    covariates = Covariates.fit(study.rows.iloc[training], min_cell_size)
    examination = Examination(study.rows.iloc[study.split("test")], settings)
    forms = (AtHorizons,) if study.survival else PROTOCOLS[settings.protocol]
    learners = {one: learner_of(one.method, min_cell_size, study.person) for one in contenders}
    trials = {one: [form(study, examination, settings, learners[one]) for form in forms] for one in contenders}
    for contender in contenders:
        log.info("Fitting %s probes of %s on %s", f"{len(study.labels.targets):,}", study.task, contender.model_id)
        matrices = [None] * len(study.parts) if contender.method == DEMOGRAPHICS else vectors(contender)
        parts = zip(study.parts, matrices, strict=True)
        for part, features in tracked(parts, f"Probes on {contender.model_id}", total=len(study.parts)):
            for trial in trials[contender] if len(part.columns) else ():
                trial.run(Columns(covariates.matrix(study.rows_of(part)), features), part.columns)
    return [
        Comparison(study, covariates, {contender: trials[contender][form] for contender in contenders}, settings)
        for form in range(len(forms))
    ]


def _is_yardstick(other: Contender, contender: Contender) -> bool:
    """Each is set against the baselines below it, and other versions of its method. Imported vectors meet all."""
    if contender.is_baseline and other.is_baseline:
        return ALL_BASELINES.index(other.label) > ALL_BASELINES.index(contender.label)
    return (
        other != contender
        and contender.label != DEMOGRAPHICS
        and (other.is_baseline or other.method == contender.method or contender.is_external)
    )
