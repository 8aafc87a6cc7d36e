"""Stage models' vectors: the step that `embed`, `refresh`, `promote` and `rollback` share."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.history_rows import history_rows, with_history_hash
from phevec.modeling.model import Model
from phevec.modeling.serving.embedding_tables import code_vectors, person_vectors, year_vectors
from phevec.modeling.serving.model_table import result_of, stage_models
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.modeling.serving.scoring import encode
from phevec.warehouse.publish import Publication
from phevec.warehouse.table import Table
from phevec.warehouse.tables import embeddings as tables
from phevec.warehouse.tables.build import CODE_EVENT, PERSON

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StagedVectors:
    frames: dict[Table, DataFrame]
    """The model's staged rows in each table."""
    people: DataFrame
    """Its rows in the table of one vector per person."""
    encoded: DataFrame
    """The person_id of everyone who was encoded anew."""


def stage_vectors(
    job: Publication, registry: Registry, models: Mapping[ModelVersion, Model], *, reuse: bool
) -> dict[str, StagedVectors]:
    """Stage everyone's vectors from the build that the job sees. `reuse` keeps those whose history is unchanged."""
    job.require_unedited([PERSON, CODE_EVENT])
    made = [result_of("vectors", version, model, job.build) for version, model in models.items()]
    stage_models(job, registry, models)
    reuse = reuse and not any(job.warehouse.edited_outside(table.name) for table in tables.VECTOR_TABLES)
    histories = with_history_hash(history_rows(job.read(CODE_EVENT), job.read(PERSON)))
    if reuse or len(models) > 1:
        histories = job.scratch(histories)
    parts: dict[Table, dict[str, DataFrame]] = defaultdict(dict)
    encoded = {}
    for version, model in models.items():
        log.info("Encoding with %s", version.model_id)
        frames, encoded[version.model_id] = _frames(job, version.model_id, model, histories, reuse)
        origin = {"model_id": F.lit(version.model_id), "build_id": F.lit(job.build.build_id)}
        for table, frame in frames.items():
            parts[table][version.model_id] = frame.withColumns(origin).select(*table.names)
    staged = {
        table: job.stage(
            table, reduce(lambda a, b: a.unionByName(b), found.values()), replace={"model_id": list(found)}
        )
        for table, found in parts.items()
    }
    for result in made:
        job.record(result)
    results = {}
    for version, model in models.items():
        own = F.col("model_id") == version.model_id
        frames = {table: frame.where(own) for table, frame in staged.items() if version.model_id in parts[table]}
        results[version.model_id] = StagedVectors(frames, frames[_tables_of(model)[0]], encoded[version.model_id])
    return results


def _frames(
    job: Publication, model_id: str, model: Model, histories: DataFrame, reuse: bool
) -> tuple[dict[Table, DataFrame], DataFrame]:
    people, years = _tables_of(model)
    kept = {}
    if reuse and job.manifest.vectors_of(model_id):
        before = {table: job.read(table).where(F.col("model_id") == model_id) for table in (people, years)}
        same = before[people].join(histories, ["person_id", "history_hash"], "semi").select("person_id")
        unchanged = job.scratch(same)
        kept = {table: frame.join(unchanged, "person_id", "semi") for table, frame in before.items()}
        histories = histories.join(unchanged, "person_id", "anti")
    encoded = job.scratch(encode(model, histories, "both"))
    frames = {people: person_vectors(model, encoded), years: year_vectors(model, encoded)}
    fresh = frames[people].select("person_id")
    for table, rows in kept.items():
        frames[table] = frames[table].unionByName(rows, allowMissingColumns=True)
    if (codes := code_vectors(model)) is not None:
        frames[tables.CODE_EMBEDDING] = job.spark.createDataFrame(codes).coalesce(1)
    return frames, fresh


def _tables_of(model: Model) -> tuple[Table, Table]:
    if model.encoder.is_sparse:
        return tables.PERSON_FEATURE, tables.PERSON_YEAR_FEATURE
    return tables.PERSON_EMBEDDING, tables.PERSON_YEAR_EMBEDDING
