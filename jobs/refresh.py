"""`phevec refresh`: rebuild, and bring vectors, risks and subtypes up to date."""

from dataclasses import asdict, dataclass
from datetime import date

import pyarrow as pa
from pyspark.sql import functions as F

from phevec.analytics.renewal import Renewal
from phevec.errors import InputError
from phevec.etl.build.built import Built
from phevec.etl.build.staging import groupings_of, stage_build
from phevec.etl.sources.reader import open_cdm
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike
from phevec.modeling.model import Model
from phevec.modeling.serving.embedding_tables import mean_vector
from phevec.modeling.serving.model_table import is_fit_for, require_unseen_test_people
from phevec.modeling.serving.registry import CHAMPION, ModelVersion, Registry
from phevec.modeling.serving.vectors import StagedVectors, stage_vectors
from phevec.modeling.settings import RefreshSettings
from phevec.warehouse.out_of_date import describe
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Result
from phevec.warehouse.table import Rule, literal
from phevec.warehouse.tables.embeddings import REFRESH_RESULT

ARGUMENTS = {"--as-of": {}}


@dataclass(frozen=True)
class ModelRefresh:
    model_id: str
    n_people: int
    n_encoded: int
    unknown_share: float
    training_unknown_share: float
    drift: float

    def __str__(self) -> str:
        return (
            f"{self.model_id}: encoded {self.n_encoded:,} of {self.n_people:,} people. Unknown codes "
            f"{self.unknown_share:.1%} (training {self.training_unknown_share:.1%}). Drift {self.drift:.2f}."
        )


@dataclass(frozen=True)
class Refreshed:
    built: Built
    models: tuple[ModelRefresh, ...]
    renewed: tuple[Result, ...]
    """The risks and subtypes that were made again."""

    def __str__(self) -> str:
        renewed = (f"Renewed: {describe(result)}." for result in self.renewed)
        return "\n".join([str(self.built), "", *map(str, self.models), *renewed])


def refresh(site: SiteLike = "site.toml", *, as_of: date | None = None) -> Refreshed:
    """Publish a new build together with every embedded champion's vectors, and the stored risks and subtypes."""
    context = Context(site)
    site, warehouse = context.site, context.warehouse
    registry = Registry(site.mlflow)
    with context.publishing("refresh") as job:
        served, models = _champions(job, site, registry)
        with open_cdm(job.spark, site.cdm) as cdm:
            built = stage_build(job, site, cdm, groupings_of(site, warehouse), as_of)
        staged = stage_vectors(job, registry, models, reuse=True)
        results = [_measure(version.model_id, model, staged[version.model_id]) for version, model in models.items()]
        job.stage(
            REFRESH_RESULT,
            pa.Table.from_pylist([{"build_id": job.build.build_id, **asdict(result)} for result in results]),
            replace={"build_id": [job.build.build_id]},
            rules=[rule for result in results for rule in _limits(result, site.refresh)],
        )
        renewal = Renewal(job, site, registry)
        renewal.stage()
        job.serve(served.model_id)
        job.publish()
        renewal.write_pages()
    renewed = (result for result in warehouse.manifest.results if result.job_id == job.job_id and result.subjects)
    return Refreshed(built.as_published(warehouse), tuple(results), tuple(renewed))


def _champions(job: Publication, site: Site, registry: Registry) -> tuple[ModelVersion, dict[ModelVersion, Model]]:
    """The one to serve, which must fit the split before a long build starts, and all that are kept current."""
    served = registry.resolve(site.method)
    others = [found for vectors in job.manifest.of_kind("vectors") if (found := registry.find(vectors.model_id))]
    models = {version: registry.load(version) for version in (served, *others) if CHAMPION in version.aliases}
    planned = job.build.model_copy(update={"split": site.split})
    require_unseen_test_people(served.model_id, models[served], planned)
    return served, {version: model for version, model in models.items() if is_fit_for(model, planned)}


def _measure(model_id: str, model: Model, staged: StagedVectors) -> ModelRefresh:
    if model.training_profile is None:
        raise InputError(
            f"{model_id} has no record of its training data to compare with. Train it with `phevec train`."
        )
    people, events, unknown = staged.people.agg(F.count("*"), F.sum("n_events"), F.sum("n_unknown")).collect()[0]
    drift = model.training_profile.drift(mean_vector(model, staged.people))
    return ModelRefresh(
        model_id, people, staged.encoded.count(), unknown / events, model.training_profile.unknown_share, drift
    )


def _limits(result: ModelRefresh, limits: RefreshSettings) -> list[Rule]:
    another = f"model_id != {literal(result.model_id)}"
    remedy = "check the CDM, retrain, or raise"
    return [
        Rule(
            f"the share of codes unknown to {result.model_id} rises by at most {limits.max_unknown_increase:.1%} "
            f"(it went from {result.training_unknown_share:.1%} to {result.unknown_share:.1%}: "
            f"{remedy} refresh.max_unknown_increase)",
            f"{another} OR unknown_share - training_unknown_share <= {limits.max_unknown_increase}",
        ),
        Rule(
            f"the vectors of {result.model_id} drift by at most {limits.max_drift} "
            f"(the drift is {result.drift:.2f}: {remedy} refresh.max_drift)",
            f"{another} OR drift <= {limits.max_drift}",
        ),
    ]
