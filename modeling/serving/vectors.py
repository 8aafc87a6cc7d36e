"""Stage models' vectors: the step that `embed`, `refresh`, `promote` and `rollback` share."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from phevec.modeling.model import Model
from phevec.modeling.serving.embedding_tables import code_rows, tables_of
from phevec.modeling.serving.entry_vectors import EntryVectors
from phevec.modeling.serving.kept_vectors import KeptVectors
from phevec.modeling.serving.local_scoring import files_in_process
from phevec.modeling.serving.model_table import result_of, stage_models
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.warehouse.database import constant
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT, PERSON
from phevec.warehouse.tables.embeddings import CODE_EMBEDDING, VECTOR_TABLES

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
    encoded = {}
    for version, model in models.items():
        log.info("Encoding with %s", model_id := version.model_id)
        tables, own = tables_of(model), {"model_id": model_id}
        kept = KeptVectors(job, model_id, model) if reuse and job.manifest.vectors_of(model_id) else None
        chosen = kept.people_in_doubt() if kept else None
        share = 1 if chosen is None else len(chosen) / len(job.db.read(PERSON))
        if needs_spark(job, share * len(job.db.read(CODE_EVENT))):
            from phevec.modeling.serving.scoring import files_on_spark

            job.stage_files(tables, files_on_spark(job, model, chosen), own)
        else:
            job.stage_files(tables, files_in_process(job, model, chosen), own, by_spark=False)
        new = job.staged(tables[0]).filter(f"model_id = {constant(model_id)}")
        encoded[model_id] = len(new)
        if kept:
            job.stage_files(tables, kept.files(new), own, by_spark=False)
        if (codes := code_rows(model, own | {"build_id": job.build.build_id})) is not None:
            job.stage(CODE_EMBEDDING, codes, replace={"model_id": [model_id]})
    for result in results:
        job.record(result)
    return encoded


def needs_spark(job: Publication, n_events: float) -> bool:
    """An embedded Spark has the same cores as this process, and would spend many of them on moving rows."""
    return n_events > MAX_EVENTS_IN_PROCESS and job.has_chosen_spark()
