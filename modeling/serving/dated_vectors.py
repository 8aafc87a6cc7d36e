"""A model's vectors for any people on any days, from what was known by the end of each day."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from phevec.errors import InputError, NotReady
from phevec.modeling.serving.embedding_tables import dated_rows
from phevec.modeling.serving.registry import LoadedModel
from phevec.warehouse.database import Database, Relation, collect
from phevec.warehouse.known import histories_at
from phevec.warehouse.manifest import Build

MAX_ROWS = 1_000_000
UNKNOWN_PERSON, NOTHING_KNOWN = "unknown person", "nothing known by that day"

_ROWS_AT_ONCE, _ROWS_PER_WRITE = 50_000, 2048


def cohort_entries(db: Database, cohort_id: int) -> pa.Table:
    query = """SELECT subject_id AS person_id, cohort_start_date AS index_date
        FROM {cohort} WHERE cohort_definition_id = {cohort_id} ORDER BY ALL"""
    remedy = f"`phevec sql --format csv` streams cohort_embedding({cohort_id})."
    entries = collect(db.sql(query, cohort_id=cohort_id), limit=MAX_ROWS, what="cohort entries", remedy=remedy)
    if not len(entries):
        raise NotReady(f"There is no cohort {cohort_id}. Store it with `phevec cohort`.")
    return entries


def dated_vectors(db: Database, build: Build, loaded: LoadedModel, rows: pa.Table) -> pa.Table:
    """`rows` of person_id and index_date, each with its vector, or else with the `reason` that it has none."""
    asked = db.keep(rows.append_column("place", pa.array(np.arange(len(rows)))))
    model = loaded.model.on_gpu(0)
    encoded = pa.concat_tables(dated_rows(model, {}, _histories(db, build, asked)))
    if not pc.all(pc.is_finite(encoded["norm"]), min_count=0).as_py():
        raise InputError(f"{loaded.model_id} gave no finite vector for some rows. Train it again.")
    found = db.sql(
        """SELECT
          found.number,
          CASE WHEN person.person_id IS NULL THEN {unknown} WHEN found.number IS NULL THEN {nothing} END AS reason
        FROM {asked} LEFT JOIN {person} USING (person_id) LEFT JOIN {found} USING (person_id, index_date)
        ORDER BY place""",
        asked=asked,
        found=encoded.select(rows.column_names).append_column("number", pa.array(np.arange(len(encoded)))),
        unknown=UNKNOWN_PERSON,
        nothing=NOTHING_KNOWN,
    ).to_arrow_table()
    names = ["data_through", "n_events", "n_unknown", "features" if model.encoder.is_sparse else "embedding"]
    own = encoded.select(names).take(found["number"])
    columns = {
        **{name: rows[name] for name in rows.column_names},
        "model_id": pa.repeat(loaded.model_id, len(rows)),
        "build_id": pa.repeat(build.build_id, len(rows)),
        "reason": found["reason"],
        **{name: own[name] for name in names},
    }
    return pa.table(columns, metadata={"phevec": "patient data"})


def _histories(db: Database, build: Build, asked: Relation) -> Iterator[pa.RecordBatch]:
    """A reader has no disk to spill to, so it gathers the events of some rows at a time."""
    distinct = asked.select("person_id, index_date").distinct().order("person_id, index_date").to_arrow_table()
    for some in distinct.combine_chunks().to_batches(_ROWS_AT_ONCE):
        yield from histories_at(db, db.keep(pa.table(some)), build.as_of)


def summary(vectors: pa.Table) -> str:
    reasons = sorted((one["values"], one["counts"]) for one in vectors["reason"].drop_null().value_counts().to_pylist())
    counted = f"{vectors['reason'].null_count:,} of {len(vectors):,} rows have a vector. This is patient data."
    return "\n".join([counted, *(f"  {count:,} {reason}" for reason, count in reasons)])


def save(vectors: pa.Table, file: Path) -> None:
    """As Parquet or CSV, by the file's suffix. The file is whole or as it was."""
    draft = file.with_name(f".{file.name}.tmp")
    try:
        if file.suffix.lower() == ".parquet":
            pq.write_table(vectors, draft)
        else:
            with draft.open("w", encoding="utf-8", newline="") as out:
                write_csv(vectors, out)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(vectors: pa.Table, out: TextIO) -> None:
    """A vector is one cell of JSON, as `phevec sql` gives it."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(vectors.column_names)
    for batch in vectors.to_batches(_ROWS_PER_WRITE):
        *others, vector = batch.columns
        if pa.types.is_map(vector.type):
            cells = [one and json.dumps(dict(one), separators=(",", ":")) for one in vector.to_pylist()]
        else:
            numbers = pc.binary_join(vector.cast(pa.list_(pa.string())), ",")
            cells = pc.binary_join_element_wise("[", numbers, "]", "").to_pylist()
        writer.writerows(zip(*(column.to_pylist() for column in others), cells, strict=True))
