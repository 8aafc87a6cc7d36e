"""Free the space of old table versions, training files and retired models' results."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from phevec.modeling.serving.registry import Registry
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.external import ExternalVectors
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.embeddings import CODE_EMBEDDING
from phevec.warehouse.tables.external import EXTERNAL_EMBEDDING
from phevec.warehouse.tables.subtypes import ASSIGNMENTS, SUBTYPE_RESULT


@dataclass(frozen=True)
class Pruned:
    bytes_freed: int
    models: tuple[str, ...]
    """Those whose vectors and out-of-date results were dropped."""

    def __str__(self) -> str:
        dropped = f" Dropped the vectors of {', '.join(self.models)}." if self.models else ""
        return f"Freed {self.bytes_freed / 1e6:,.1f} MB.{dropped}"


@dataclass(frozen=True)
class RemovedVectors:
    models: tuple[str, ...]

    def __str__(self) -> str:
        return (
            f"Removed {', '.join(self.models)}, with any subtypes. Past evaluations stay on record. "
            "`phevec prune --keep-days 0` deletes the files."
        )


def remove_external(job: Publication, imports: Sequence[ExternalVectors]) -> RemovedVectors:
    """Publish the tables without these imported vectors, and without their subtypes, which nothing could renew."""
    model_ids, manifest = [one.model_id for one in imports], job.manifest
    for table in (EXTERNAL_EMBEDDING, SUBTYPE_RESULT, *ASSIGNMENTS):
        job.drop(table, {"model_id": model_ids})
    marked = (one.model_copy(update={"is_removed": True}) if one in imports else one for one in manifest.external)
    kept = (result for result in manifest.results if result.model_id not in model_ids)
    job.manifest = manifest.with_results(kept).changed(external=tuple(marked))
    job.publish()
    for model_id in model_ids:
        (job.warehouse.external / model_id).remove()
        job.warehouse.explorer_page(model_id).remove()
    return RemovedVectors(tuple(model_ids))


def remove_training_files(job: Publication, keep_days: int) -> None:
    """Snapshots and checkpoints that were last written over `keep_days` ago, except the build's own snapshots."""
    warehouse = job.warehouse
    for folder in (*warehouse.snapshots.children(), *warehouse.checkpoints.children()):
        last_written = max((file.mtime_ns / 1e9 for file in folder.files()), default=0)
        if (
            not folder.path.startswith(Snapshot.of(warehouse).location.path)
            and last_written <= time.time() - keep_days * 86_400
        ):
            folder.remove()


def drop_retired(job: Publication, registry: Registry) -> list[str]:
    """Publish the tables without the models that have no alias and are not served, and name those.

    Of imported vectors, each name's latest stay.
    """
    superseded = [one for one in job.manifest.stored_external if one != job.manifest.external_named(one.name)]
    removed, manifest = remove_external(job, superseded).models if superseded else (), job.manifest
    dropped = [
        result
        for result in manifest.results
        if (result.kind == "vectors" or not manifest.is_current(result)) and result.model_id != manifest.served_model
        if not manifest.is_external(result.model_id)
        # A model that the registry does not know could never be embedded again.
        if (found := registry.find(result.model_id)) and not found.aliases
    ]
    for result in dropped:
        for table in TABLES.values():
            if table.holds == result.kind or (table is CODE_EMBEDDING and result.kind == "vectors"):
                job.drop(table, result.scope)
    if dropped:
        job.manifest = manifest.with_results(result for result in manifest.results if result not in dropped)
        job.publish()
    return [*dict.fromkeys(result.model_id for result in dropped), *removed]
