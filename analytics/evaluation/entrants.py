"""The models that an evaluation compares: choose them, compare them, and take the probes fitted for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from phevec.analytics.evaluation.comparison.compare import BASELINES, Comparison, Contender, compare
from phevec.analytics.evaluation.comparison.protocols import HeldOut
from phevec.analytics.evaluation.encoding import study_vectors
from phevec.analytics.evaluation.probes.frozen import Origin, Probes
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.task import PreparedStudy
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import CHAMPION, LoadedModel, ModelVersion, Registry
from phevec.modeling.settings import ModelingSettings
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication


@dataclass(frozen=True)
class Entrant:
    contender: Contender
    version: ModelVersion
    model: Model

    @classmethod
    def of(cls, version: ModelVersion, model: Model, *, stands_for_method: bool = False) -> Self:
        label = version.method if stands_for_method else version.model_id
        return cls(Contender(label, version.model_id, version.method, model.vocabulary.kind), version, model)


def entrants(
    job: Publication, site: ModelingSettings, registry: Registry, models: Sequence[LoadedModel]
) -> list[Entrant]:
    """The named models in order, then the baselines, which are trained if this build has none."""
    baselines = dict(_baseline(job, site, registry, method) for method in BASELINES)
    named = {version: model for version, model in models if version not in baselines}

    def stands_for_method(version: ModelVersion) -> bool:
        return version in baselines if version.method in BASELINES else CHAMPION in version.aliases

    return [
        Entrant.of(version, model, stands_for_method=stands_for_method(version))
        for version, model in (named | baselines).items()
    ]


def compare_entrants(
    studies: Sequence[PreparedStudy], entered: Sequence[Entrant], settings: EvaluateSettings, min_cell_size: int
) -> list[Comparison]:
    comparisons = []
    for prepared in studies:
        vectors = {entrant.contender: study_vectors(entrant.model, prepared) for entrant in entered}
        comparisons += compare(prepared.study, list(vectors), vectors.__getitem__, settings, min_cell_size)
    return comparisons


def fitted_probes(comparison: Comparison, entrant: Entrant, analysis_id: str, build: Build) -> Probes:
    """Of a comparison under the held-out protocol."""
    study, trial = comparison.study, comparison.trials[entrant.contender]
    assert isinstance(trial, HeldOut)
    origin = Origin(
        model_id=entrant.version.model_id,
        analysis_id=analysis_id,
        build_id=build.build_id,
        phecode_map_hash=build.phecode_map_hash,
        task=study.task,
        index_date=study.index_date,
        settings=comparison.settings,
    )
    return Probes(origin, tuple(target.id for target in study.labels.targets), comparison.covariates, *trial.fitted)


def _baseline(job: Publication, site: ModelingSettings, registry: Registry, method: str) -> LoadedModel:
    """One from an earlier build would not know newer codes, and would be too easy to beat."""
    build = job.build
    wanted = (build.build_id, site.tokens, site.method_settings(method))
    for version in reversed(registry.versions(method)):
        model = registry.load(version)
        if (model.build.build_id, model.vocabulary.kind, model.settings) == wanted:
            return LoadedModel(version, model)
        if model.build.build_id != build.build_id:
            break
    from phevec.modeling.training.fitting import train_baseline

    version = train_baseline(job, site, registry, method)
    return LoadedModel(version, registry.load(version))
