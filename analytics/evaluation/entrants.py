"""The models that an evaluation compares: choose them, compare them, and take the probes fitted for each."""

from collections.abc import Collection, Sequence

import numpy as np

from phevec.analytics.disclosure import significant
from phevec.analytics.evaluation.comparison.compare import (
    ALL_BASELINES,
    BASELINES,
    UNKNOWN_INPUT,
    Comparison,
    Contender,
    compare,
)
from phevec.analytics.evaluation.comparison.protocols import HeldOut
from phevec.analytics.evaluation.encoding import vectors_and_changes
from phevec.analytics.evaluation.metrics.bootstrap import standard_error
from phevec.analytics.evaluation.probes.frozen import Origin, Probes
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.task import PreparedStudy
from phevec.modeling.methods import method_named
from phevec.modeling.serving.external import stored_vectors
from phevec.modeling.serving.registry import CHAMPION, LoadedModel, Registry
from phevec.modeling.settings import ModelingSettings
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication

Entrants = dict[Contender, LoadedModel]


def contender_of(loaded: LoadedModel, *, stands_for_method: bool = False) -> Contender:
    label = loaded.version.method if stands_for_method else loaded.model_id
    tokens = UNKNOWN_INPUT if stored_vectors(loaded.model) else loaded.model.vocabulary.kind
    return Contender(label, loaded.model_id, loaded.version.method, tokens)


def entrants(
    job: Publication,
    site: ModelingSettings,
    registry: Registry,
    models: Sequence[LoadedModel],
    asked: Collection[str] = (),
    always: Sequence[str] = BASELINES,
) -> Entrants:
    """The named models in order, then the baselines that are `asked` for or `always` run, trained if need be."""
    methods = [*(method for method in ALL_BASELINES if method in asked and method not in always), *always]
    baselines = {one.version: one for one in (_baseline(job, site, registry, method) for method in methods)}
    named = {
        contender_of(
            one,
            stands_for_method=CHAMPION in one.version.aliases and one.version.method not in (*ALL_BASELINES, *always),
        ): one
        for one in models
        if one.version not in baselines
    }
    return named | {contender_of(one, stands_for_method=True): one for one in baselines.values()}


def compare_entrants(
    studies: Sequence[PreparedStudy], entered: Entrants, settings: EvaluateSettings, min_cell_size: int
) -> list[Comparison]:
    vectors = {contender: vectors_and_changes(loaded.model, studies) for contender, loaded in entered.items()}
    return compare([one.study for one in studies], list(vectors), vectors.pop, settings, min_cell_size)


def fitted_probes(comparison: Comparison, contender: Contender, analysis_id: str, build: Build) -> Probes:
    """Of a comparison under the held-out protocol."""
    study, trial = comparison.study, comparison.trials[contender]
    assert isinstance(trial, HeldOut)
    origin = Origin(
        model_id=contender.model_id,
        analysis_id=analysis_id,
        build_id=build.build_id,
        phecode_map_hash=build.phecode_map_hash,
        task=study.task,
        index_date=study.index_date,
        settings=comparison.settings,
        auroc={
            target.id: _with_error(found.draws["auroc"]) for target, found in trial.results.items() if study.survival
        },
    )
    return Probes(origin, tuple(target.id for target in study.labels.targets), comparison.covariates, trial.fitted)


def _with_error(draws: np.ndarray) -> tuple[float, float]:
    return round(float(draws[0]), 3), significant(standard_error(draws), 2)


def _baseline(job: Publication, site: ModelingSettings, registry: Registry, method: str) -> LoadedModel:
    """One from an earlier build would not know newer codes, and would be too easy to beat."""
    build = job.build
    wanted = (build.build_id, method_named(method).reads(site.tokens), site.method_settings(method))
    for version in reversed(registry.versions(method)):
        model = registry.load(version)
        if (model.build.build_id, model.vocabulary.kind, model.settings) == wanted:
            return LoadedModel(version, model)
        if model.build.build_id != build.build_id:
            break
    from phevec.modeling.training.fitting import train_baseline

    version = train_baseline(job, site, registry, method)
    return LoadedModel(version, registry.load(version))
