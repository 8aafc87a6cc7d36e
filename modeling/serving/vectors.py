"""Stage models' vectors: the step that `embed`, `refresh`, `promote` and `rollback` share."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import pyarrow as pa

from phevec.histories import TRAITS
from phevec.modeling.model import Model
from phevec.modeling.serving.embedding_tables import code_rows, person_rows, tables_of
from phevec.modeling.serving.entry_vectors import EntryVectors
from phevec.modeling.serving.history_hash import hashed_batch
from phevec.modeling.serving.model_table import result_of, stage_models
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.warehouse.database import Relation
from phevec.warehouse.history_batches import history_batches
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, outside
from phevec.warehouse.tables.embeddings import CODE_EMBEDDING, VECTOR_TABLES

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)

MAX_EVENTS_IN_PROCESS = 2_000_000
"""Up to here, starting Java and a Python worker for each core takes about as long as the encoding."""


@dataclass(frozen=True)
class Embedded:
    model_id: str
    rows: dict[str, int]
    """Rows written, by table."""
    served: bool
    """Whether the views show this model."""
    entries: EntryVectors | None = None

    def __str__(self) -> str:
        prefix = "" if self.served else "all_"
        lines = [f"Embedded with {self.model_id}:", *(f"  {prefix}{name}: {n:,} rows" for name, n in self.rows.items())]
        lines += [str(self.entries)] if self.entries else []
        if not self.served:
            lines.append("The views without all_ show the champion of the default method, which this is not.")
        return "\n".join(lines)


def stage_vectors(
    job: Publication, registry: Registry, models: Mapping[ModelVersion, Model], *, reuse: bool
) -> dict[str, int]:
    """Stage everyone's vectors from the build that the job sees, and return how many people each model encoded.

    `reuse` keeps the vectors of people whose history is unchanged.
    """
    job.require_unedited([PERSON, CODE_EVENT])
    results = [result_of("vectors", version, model, job.build) for version, model in models.items()]
    stage_models(job, registry, models)
    reuse = reuse and not any(job.warehouse.edited_outside(table.name) for table in VECTOR_TABLES)
    is_small = len(job.db.read(CODE_EVENT)) <= MAX_EVENTS_IN_PROCESS

    @cache
    def histories(ignored: tuple[str, ...]) -> "DataFrame":
        from phevec.modeling.serving.scoring import hashed_histories

        rows = hashed_histories(job, ignored)
        return job.scratch(rows) if reuse or len(models) > 1 else rows

    encoded = {}
    for version, model in models.items():
        log.info("Encoding with %s", model_id := version.model_id)
        origin, own = {"model_id": model_id, "build_id": job.build.build_id}, {"model_id": [model_id]}
        reuses = reuse and job.manifest.vectors_of(model_id) is not None
        rows: Relation | DataFrame
        if is_small and not reuses:
            rows = _encoded_in_process(job, model, origin)
            encoded[model_id] = len(rows.filter("year IS NULL"))
        else:
            from phevec.modeling.serving.scoring import encoded_on_spark

            rows, encoded[model_id] = encoded_on_spark(job, model, origin, histories(model.vocabulary.ignored), reuses)
        for table, condition in zip(tables_of(model), ("year IS NULL", "year IS NOT NULL"), strict=True):
            job.stage(table, rows.filter(condition), replace=own)
        if (codes := code_rows(model, origin)) is not None:
            job.stage(CODE_EMBEDDING, codes, replace=own)
    for result in results:
        job.record(result)
    return encoded


def _encoded_in_process(job: Publication, model: Model, origin: Mapping[str, str]) -> Relation:
    people = job.db.read(PERSON).select("person_id", "birth_date", *TRAITS)
    events = job.db.read(CODE_EVENT).filter(outside(model.vocabulary.ignored))
    histories = map(hashed_batch, history_batches(job.db, events, people))
    return job.db.keep_all(map(pa.table, person_rows(model.on_gpu(0), origin, histories)))
