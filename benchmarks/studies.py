"""A site's studies held in memory, so that many models can be scored on them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np

from phevec.analytics.evaluation.comparison.examination import Examination
from phevec.analytics.evaluation.encoding import study_vectors
from phevec.analytics.evaluation.metrics.bootstrap import mean_of
from phevec.analytics.evaluation.probes.covariates import Covariates
from phevec.analytics.evaluation.probes.design import Columns
from phevec.analytics.evaluation.probes.fitting import Tuner
from phevec.analytics.evaluation.probes.learners import learner_of
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.catalogue import task_named
from phevec.analytics.evaluation.tasks.outcome import CENSORED, EVENT, Outcome, follow
from phevec.analytics.evaluation.tasks.population import NOT_AT_RISK, Removals, everyone_on, select, with_follow_up
from phevec.analytics.evaluation.tasks.study import CaseDefinition, Study, Target, label
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.evaluation.tasks.task import PreparedStudy
from phevec.analytics.multisite.validation.prediction import ExternalSettings
from phevec.jobs.context import Context
from phevec.jobs.site import Site, load_site
from phevec.jobs.train import snapshotted
from phevec.modeling.methods import method_named
from phevec.modeling.model import Model
from phevec.modeling.training.fitting import fit_model
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.database import Relation
from phevec.warehouse.manifest import Build

Draws = dict[str, np.ndarray]
"""Of each target's AUROC."""
_FIVE_YEARS = 1826


@dataclass(frozen=True)
class Collected:
    prepared: PreparedStudy
    settings: EvaluateSettings

    @property
    def study(self) -> Study:
        return self.prepared.study

    @cached_property
    def covariates(self) -> Covariates:
        return Covariates.fit(self.study.rows.iloc[self.study.split("train")], 11)

    def columns(self, model: Model, covariates: Covariates | None = None) -> Iterator[tuple[np.ndarray, Columns]]:
        """For each part of the study, the numbers of its targets and what their probes read."""
        for part, vectors in zip(self.study.parts, study_vectors(model, self.prepared), strict=True):
            if len(part.columns):
                yield part.columns, Columns((covariates or self.covariates).matrix(self.study.rows_of(part)), vectors)

    def frozen_probes(self, home: "Collected", model: Model, *, everyone: bool = False) -> Draws:
        """Fitted at `home`, and scored here."""
        ((_, fitting),), ((_, scored),) = home.columns(model), self.columns(model, home.covariates)
        theirs = [home.study.labels.targets.index(target) for target in self.study.labels.targets]
        tuner = Tuner(fitting, home.study.split("train"), home.study.split("validation"))
        rows = np.arange(len(self.study.rows)) if everyone else self.study.split("test")
        logits = scored.take(rows).logits(tuner.fit(home.study.labels.values[:, theirs]).weights)
        return self.measured(Examination(self.study.rows.iloc[rows], self.settings), logits, rows, range(len(theirs)))

    def measured(self, examination: Examination, logits: np.ndarray, rows: np.ndarray, targets: Sequence[int]) -> Draws:
        labels = self.study.labels
        return {
            labels.targets[number].id: examination.auroc(own, labels.values[rows, number])
            for number, own in zip(targets, logits.T, strict=True)
        }


def collected(
    site: Site, task: str, like: Collected | None = None, people: Callable[[StudyData], Relation] | None = None
) -> Collected:
    """The task's last study, which for phenotyping is the hidden form.

    `like` limits it to another site's targets, and `people` to some rows of `person`.
    """
    settings = site.evaluate
    if like is not None:
        phecodes = [target.id for target in like.study.labels.targets]
        settings = ExternalSettings.parse(settings.model_dump() | {"phecodes": phecodes})
    with Context(site).publishing("benchmark") as job:
        data = StudyData.of(job)
        data = data.with_tables(person=people(data)) if people else data
        study, histories, changed = task_named(task).prepare(data, None, settings)[-1]
        whole = list(histories())
        parts = [list(changed(range(part, part + 1))) for part in range(len(study.parts))] if changed else None
    hidden = parts and (lambda wanted: (batch for part in wanted for batch in parts[part]))
    return Collected(PreparedStudy(study, lambda: iter(whole), hidden), settings)


def within_five_years(site: Site, day: date, outcomes: Sequence[str], removals: Removals) -> Collected:
    """Of everyone at risk on `day`. Those who leave observation sooner, alive and without the outcome, are left out."""
    with Context(site).publishing("benchmark") as job:
        data = StudyData.of(job)
        population = select(
            data, with_follow_up(data, everyone_on(data, day)), {**removals, **NOT_AT_RISK}, site.evaluate
        )
        ends = {name: follow(data, population.rows, Outcome.parse(name)) for name in outcomes}
        whole = list(population.histories())
    definitions = (
        CaseDefinition(
            Target(name, name, "outcome"),
            (end.status == EVENT) & (end.days <= _FIVE_YEARS),
            {"had it": end.had_it, "censored": (end.status == CENSORED) & (end.days < _FIVE_YEARS)},
        )
        for name, end in ends.items()
    )
    study = Study("five-years", day, population.rows, label(population.rows, definitions, site.evaluate), [])
    return Collected(PreparedStudy(study, lambda: iter(whole)), site.evaluate)


def own_probes(found: Collected, model: Model, samples: Sequence[Any] = (None,)) -> list[Draws]:
    """On test people. A sample is the rows to fit on and those to tune on, or None for the usual ones."""
    study, results = found.study, [{} for _ in samples]
    test, learner = study.split("test"), learner_of(model.method, 11, study.person)
    examination = Examination(study.rows.iloc[test], found.settings)
    for targets, columns in found.columns(model):
        tested = columns.take(test)
        for result, sample in zip(results, samples, strict=True):
            tuner = learner(columns, *(sample or (study.split("train"), study.split("validation"))))
            logits = tuner.fit(study.labels.values[:, targets]).logits(tested)
            result |= found.measured(examination, logits, test, targets)
    return results


def mean_auroc(draws: Draws) -> np.ndarray:
    return mean_of(np.array(list(draws.values())))


def trained(site: Site, name: str, people: str | None = None, parent: Model | None = None, **settings: Any) -> Model:
    """As `phevec train` fits it, but not registered. `people` is a condition on `person`."""
    site, method = load_site(site, {f"methods.{name}": settings}), method_named(name)

    def fitted(snapshot: Snapshot, build: Build) -> Model:
        corpus = snapshot.corpus(method.reads(site.tokens), site.min_cell_size, parent.vocabulary if parent else None)
        return fit_model(method, site.method_settings(name), snapshot, corpus, build, MemoryJournal(), parent)

    if people is None:
        warehouse = snapshotted(site, name)
        return fitted(Snapshot.of(warehouse, name), warehouse.build)
    with Context(site).publishing("benchmark") as job:
        snapshot = Snapshot.of(job.warehouse, name, job.scratch_folder())
        snapshot.write(job, job.db.sql(f"FROM {{person}} WHERE {people}"))
        return fitted(snapshot, job.build)
