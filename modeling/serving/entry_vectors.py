"""Stage a model's vectors at the entries of stored cohorts. They are current together with its other vectors."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from phevec.modeling.model import Model
from phevec.modeling.serving.embedding_tables import dated_rows
from phevec.modeling.serving.history_hash import hashed_batch
from phevec.warehouse.database import Relation, constant
from phevec.warehouse.known import histories_at
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Result, Scope
from phevec.warehouse.table import Table
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION
from phevec.warehouse.tables.embeddings import ENTRY_EMBEDDING, ENTRY_FEATURE, ENTRY_TABLES

log = logging.getLogger(__name__)

_ENTRY = "person_id, index_date"
_HISTORY = f"{_ENTRY}, history_hash"


@dataclass(frozen=True)
class EntryVectors:
    model_id: str
    n_entries: int
    n_vectors: int
    """Of the entries, those at which something was known."""
    n_encoded: int
    """Histories that were new or had changed."""

    def __str__(self) -> str:
        lacking = self.n_entries - self.n_vectors
        return f"{self.model_id} has a vector at {self.n_vectors:,} of {self.n_entries:,} cohort entries." + (
            f" At {lacking:,}, no event was known yet." if lacking else ""
        )


def stage_missing_entries(job: Publication, model_id: str, model: Model) -> EntryVectors | None:
    """Of each stored cohort that the model's vectors, which must be current, do not include."""
    if not job.warehouse.has(COHORT):
        return None
    stored = [number for (number,) in job.db.read(COHORT_DEFINITION).select("cohort_definition_id").fetchall()]
    job.manifest = job.manifest.changed(stored_cohorts=tuple(sorted(stored)))
    missing = sorted({*stored} - {*_vectors(job, model_id).encoded_cohorts})
    return stage_entries(job, model_id, lambda: model, missing, job.db.read(COHORT)) if missing else None


def drop_entries(job: Publication, cohort_id: int) -> None:
    """For a job that stores this cohort."""
    embedded = job.manifest.of_kind("vectors")
    for table in ENTRY_TABLES if embedded else ():
        job.drop(table, _scope([vectors.model_id for vectors in embedded], [cohort_id]))
    for vectors in embedded:
        _list_cohorts(job, vectors, {*vectors.encoded_cohorts} - {cohort_id})
    job.manifest = job.manifest.changed(stored_cohorts=tuple(sorted({*job.manifest.stored_cohorts, cohort_id})))


def stage_entries(
    job: Publication, model_id: str, load: Callable[[], Model], cohorts: Collection[int], intervals: Relation
) -> EntryVectors:
    """`intervals` has the rows of `cohorts`. The model is loaded only if some entry has no vector to reuse."""
    db, vectors, earlier = job.db, _vectors(job, model_id), _EarlierVectors(job, model_id)
    entries = intervals.filter(f"cohort_definition_id IN {constant(list(cohorts))}").select(
        "cohort_definition_id, subject_id AS person_id, cohort_start_date AS index_date"
    )
    changed = earlier.changed(histories_at(db, earlier.without_current(entries), job.build.as_of))
    parts, n_encoded = [], 0
    if (first := next(changed, None)) is not None:
        model = load().on_gpu(0)
        log.info("Encoding cohort entries with %s", model_id)
        encoded = db.keep_all(dated_rows(model, {}, chain([first], changed)))
        parts, n_encoded = [(ENTRY_FEATURE if model.encoder.is_sparse else ENTRY_EMBEDDING, encoded)], len(encoded)
    n_vectors = 0
    for table, found in [*parts, *earlier.reused()]:
        query = f"""SELECT *, {{model_id}} AS model_id, {{build_id}} AS build_id
            FROM {{found}} JOIN {{entries}} USING ({_ENTRY})"""
        rows = db.sql(query, found=found, entries=entries, model_id=model_id, build_id=vectors.build_id)
        n_vectors += len(job.stage(table, rows, replace=_scope([model_id], cohorts)))
    _list_cohorts(job, vectors, {*vectors.encoded_cohorts, *cohorts})
    return EntryVectors(model_id, len(entries), n_vectors, n_encoded)


class _EarlierVectors:
    """A model's published vectors at entry, in any cohort. One is reused if it is current, or saw the same history."""

    def __init__(self, job: Publication, model_id: str) -> None:
        self._db = db = job.db
        self._rows = {table: db.read(table).filter(f"model_id = {constant(model_id)}") for table in ENTRY_TABLES}
        self._tables = [table for table in ENTRY_TABLES if job.warehouse.has(table)]
        dense, sparse = (rows.select(f"{_HISTORY}, cohort_definition_id, build_id") for rows in self._rows.values())
        query = f"""SELECT {_HISTORY}, min(cohort_definition_id) AS cohort_definition_id,
              bool_or(build_id IN {{current}}) AS is_current
            FROM (FROM {{dense}} UNION ALL FROM {{sparse}}) GROUP BY ALL"""
        self._histories = db.keep(db.sql(query, dense=dense, sparse=sparse, current=job.manifest.current_builds))
        self._reusable = db.keep(self._histories.filter("is_current"))

    def without_current(self, entries: Relation) -> Relation:
        query = f"FROM {{entries}} ANTI JOIN {{current}} USING ({_ENTRY})"
        return self._db.sql(query, entries=entries, current=self._reusable)

    def changed(self, histories: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Those with no earlier vector, and their `history_hash`. The vectors of the others become `reused`."""
        for batch in map(hashed_batch, histories):
            keys = self._db.keep(pa.table(batch.select([*_HISTORY.split(", "), "row"])))
            same = self._db.keep(self._histories.join(keys, _HISTORY))
            same.select("* EXCLUDE (row)").insert_into(self._reusable.alias)
            if len(new := batch.filter(~np.isin(batch["row"].to_numpy(), same.fetchnumpy()["row"]))):
                yield new

    def reused(self) -> Iterator[tuple[Table, Relation]]:
        query = f"""SELECT * EXCLUDE (model_id, build_id, cohort_definition_id)
            FROM {{rows}} SEMI JOIN {{reusable}} USING (cohort_definition_id, {_HISTORY})"""
        for table in self._tables:
            yield table, self._db.sql(query, rows=self._rows[table], reusable=self._reusable)


def _vectors(job: Publication, model_id: str) -> Result:
    vectors = job.manifest.vectors_of(model_id)
    if vectors is None or not job.manifest.is_current(vectors):
        raise ValueError(f"The vectors of {model_id} are not current")
    return vectors


def _list_cohorts(job: Publication, vectors: Result, cohorts: set[int]) -> None:
    listed = vectors.model_copy(update={"encoded_cohorts": tuple(sorted(cohorts))})
    job.manifest = job.manifest.with_results(listed if one == vectors else one for one in job.manifest.results)


def _scope(model_ids: list[str], cohorts: Collection[int]) -> Scope:
    return {"model_id": model_ids, "cohort_definition_id": list(map(str, cohorts))}
