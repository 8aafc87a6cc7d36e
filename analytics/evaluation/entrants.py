"""Which models an evaluation compares, and their vectors for its people."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from phevec.analytics.evaluation.comparison.compare import BASELINES, Contender
from phevec.analytics.evaluation.probes.design import Vectors
from phevec.analytics.evaluation.tasks.population import FEWER_PEOPLE
from phevec.analytics.evaluation.tasks.source import Prepared
from phevec.analytics.evaluation.tasks.study import Part
from phevec.analytics.settings import AnalyticsSettings
from phevec.driver import collect
from phevec.errors import InputError
from phevec.histories import run_starts
from phevec.jobs.train import train
from phevec.modeling.model import Model
from phevec.modeling.serving.encoding import as_matrix
from phevec.modeling.serving.model_table import require_unseen_test_people
from phevec.modeling.serving.registry import CHAMPION, ModelVersion, Registry
from phevec.modeling.serving.scoring import encode
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication

_CHANGED_PER_PASS = 100_000


@dataclass(frozen=True)
class Entrant:
    contender: Contender
    version: ModelVersion
    model: Model


def named_models(registry: Registry, build: Build, references: Sequence[str]) -> dict[ModelVersion, Model]:
    models = {version: registry.load(version) for version in map(registry.resolve, references)}
    for version, model in models.items():
        require_unseen_test_people(version.model_id, model, build)
    return models


def entrants(
    job: Publication, site: AnalyticsSettings, registry: Registry, models: Mapping[ModelVersion, Model]
) -> list[Entrant]:
    """The named models in order, then the baselines, which are trained if this build has none."""
    baselines = dict(_baseline(job, site, registry, method) for method in BASELINES)
    named = {version: model for version, model in models.items() if version not in baselines}

    def entrant(version: ModelVersion, model: Model) -> Entrant:
        stands_for_method = version in baselines if version.method in BASELINES else CHAMPION in version.aliases
        label = version.method if stands_for_method else version.model_id
        return Entrant(Contender(label, version.model_id, version.method, model.vocabulary.kind), version, model)

    return [entrant(version, model) for version, model in (named | baselines).items()]


class Encodings:
    """A model's vectors for a task's studies, which share their people and their unchanged histories."""

    def __init__(self, model: Model, keep: Callable[[DataFrame], DataFrame] | None) -> None:
        """`keep` stores vectors between studies. A task with one study needs none."""
        self._model, self._keep = model, keep
        self._unchanged: DataFrame | None = None

    def vectors(self, prepared: Prepared) -> Iterator[Vectors]:
        """One matrix for each part of the study, with a row for each of its rows."""
        model, study = self._model, prepared.study
        if self._unchanged is None:
            encoded = encode(model, prepared.histories, "years" if study.task == "state" else "people")
            self._unchanged = self._keep(encoded) if self._keep else encoded
        _, whole = _collected(model, self._unchanged, len(study.rows))
        if prepared.hidden is None:
            yield whole
        else:
            yield from _with_hidden(model, whole, prepared.hidden, study.parts)


def _with_hidden(model: Model, whole: Vectors, hidden: DataFrame, parts: Sequence[Part]) -> Iterator[Vectors]:
    size = whole.shape[0]
    counts = np.array([0 if part.changed is None else len(part.changed) for part in parts])
    passes = np.split(np.arange(len(parts)), np.flatnonzero(run_starts(np.cumsum(counts) // _CHANGED_PER_PASS))[1:])
    for numbers in passes:
        wanted = F.col("person_id").between(int(numbers[0]) * size, int(numbers[-1] + 1) * size - 1)
        keys, changed = _collected(model, encode(model, hidden.where(wanted)), int(counts[numbers].sum()))
        for number in numbers:
            own = np.flatnonzero(keys // size == number)
            yield with_rows(whole, keys[own] % size, changed[own])


def _baseline(job: Publication, site: AnalyticsSettings, registry: Registry, method: str) -> tuple[ModelVersion, Model]:
    """One from an earlier build would not know newer codes, and would be too easy to beat."""
    build = job.build
    wanted = (build.build_id, site.tokens, site.method_settings(method))
    for version in reversed(registry.versions(method)):
        model = registry.load(version)
        if (model.build.build_id, model.vocabulary.kind, model.settings) == wanted:
            return version, model
        if model.build.build_id != build.build_id:
            break
    # `train` would take the lock to write it, and this job holds the lock.
    if not (snapshot := Snapshot.of(job.warehouse)).exists():
        snapshot.write(job)
    version = train(site, method).model
    return version, registry.load(version)


def _collected(model: Model, encoded: DataFrame, count: int) -> tuple[np.ndarray, Vectors]:
    """Ids and vectors, in order of person_id and year."""
    wanted = encoded.select("person_id", "year", "embedding", "tokens")
    rows = collect(wanted, limit=count, what="vectors", remedy=FEWER_PEOPLE)
    rows = rows.sort_by([("person_id", "ascending"), ("year", "ascending")])
    matrix = as_matrix(model, rows)
    if rows.num_rows != count or not np.isfinite(matrix.sum()):
        raise InputError(f"The {model.method} model gave no finite vector for some people. Train it again.")
    return rows["person_id"].to_numpy(), matrix


def with_rows(whole: Vectors, rows: np.ndarray, changed: Vectors) -> Vectors:
    if isinstance(whole, np.ndarray):
        copy = whole.copy()
        copy[rows] = changed
        return copy
    order = np.arange(whole.shape[0])
    order[rows] = whole.shape[0] + np.arange(len(rows))
    return sparse.vstack([whole, changed], format="csr")[order]
