"""The work of `phevec subtypes` on Spark's executors: each case's vectors, and each case's subtype."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from scipy import sparse

from phevec.analytics.subtypes.mixture import Mixture
from phevec.histories import Histories, offsets_of, run_starts, spans, year_of
from phevec.history_rows import history_rows
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model
from phevec.modeling.serving.scoring import on_executor, spread

_PEOPLE_PER_BATCH = 256
_CASE = "phecode string, person_id bigint, onset_date date, landmark date"
_VECTOR = "struct<columns: array<int>, entries: array<float>>"


def case_vectors(model: Model, cases: DataFrame, events: DataFrame, people: DataFrame, later_years: int) -> DataFrame:
    """Add n_events, vector and later_vector. A case with no event by its landmark has no vector, and no row.

    Each person's years are encoded once, however many of the diseases they have.
    """
    wanted = cases.groupBy("person_id").agg(
        F.collect_list(F.struct("phecode", "onset_date", "landmark")).alias("cases"),
        (F.year(F.max("landmark")) + later_years).alias("last_year"),
    )
    seen = events.join(wanted.select("person_id", "last_year"), "person_id").where(
        F.year("event_date") <= F.col("last_year")
    )
    histories = spread(history_rows(seen, people).join(wanted, "person_id"))
    schema = f"{_CASE}, n_events int, vector {_VECTOR}, later_vector {_VECTOR}"
    return histories.mapInArrow(partial(_encode_partition, model.to_files(), later_years), schema)


def _encode_partition(
    files: dict[str, bytes], later_years: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    model = on_executor(files)
    for batch in batches:
        for start in range(0, batch.num_rows, _PEOPLE_PER_BATCH):
            yield from encode_cases(model, batch.slice(start, _PEOPLE_PER_BATCH), later_years)


def encode_cases(model: Model, rows: pa.RecordBatch, later_years: int) -> Iterator[pa.RecordBatch]:
    """`rows` are history rows with the list `cases`. A landmark ends a year, so its vector pools whole years."""
    coded = Histories.from_arrow(rows)
    histories = model.vocabulary.tokenize(coded)
    years, yearly = histories.years, model.encoder.encode_years(histories)

    def years_through(person: np.ndarray, year: np.ndarray) -> np.ndarray:
        """The position after each person's last year up to `year`."""
        return np.searchsorted(years.person * 100_000 + years.year, person * 100_000 + year, side="right")

    cases = pa.RecordBatch.from_struct_array(pc.list_flatten(rows["cases"]))
    person = np.repeat(np.arange(len(coded)), pc.list_value_length(rows["cases"]).to_numpy())
    landmark = pc.year(cases["landmark"]).to_numpy()
    first, stop, end = (years_through(person, year) for year in (0 * landmark, landmark, landmark + later_years))
    kept = np.flatnonzero(stop > first)
    if not len(kept):
        return
    cases, person, first, stop, end = cases.take(kept), person[kept], first[kept], stop[kept], end[kept]

    # Pooling asks only which years there are, and a long history must not be copied for each of its diseases.
    to_landmark = histories.only(run_starts(histories.person, year_of(histories.day))).take(person, stop=stop)
    vectors = model.encoder.pool_years(to_landmark, yearly[spans(first, stop - first)])
    n_later = end - stop
    weights = np.repeat(1 / np.maximum(n_later, 1), n_later)
    mean_of_later = sparse.csr_array((weights, spans(stop, n_later), offsets_of(n_later)), (len(kept), len(years)))
    columns = {
        "phecode": cases["phecode"],
        "person_id": pa.array(coded.person_id[person], pa.int64()),
        "onset_date": cases["onset_date"],
        "landmark": cases["landmark"],
        "n_events": pa.array(coded.years.stop[stop - 1] - coded.offsets[person], pa.int32()),
        "vector": _packed(vectors),
        "later_vector": _packed(mean_of_later @ yearly),
    }
    yield pa.record_batch(columns)


def _packed(vectors: Vectors) -> pa.StructArray:
    rows = sparse.csr_array(vectors)
    offsets = pa.array(rows.indptr, pa.int32())
    columns = pa.ListArray.from_arrays(offsets, pa.array(rows.indices, pa.int32()))
    entries = pa.ListArray.from_arrays(offsets, pa.array(rows.data.astype(np.float32)))
    return pa.StructArray.from_arrays([columns, entries], ["columns", "entries"])


def unpacked(vectors: pa.ChunkedArray | pa.StructArray, dimension: int, dense: bool) -> Vectors:
    columns, entries = pc.struct_field(vectors, "columns"), pc.struct_field(vectors, "entries")
    offsets = offsets_of(pc.list_value_length(columns).to_numpy())
    parts = (pc.list_flatten(entries).to_numpy(), pc.list_flatten(columns).to_numpy(), offsets)
    # Arrow's memory is read-only, and SciPy sorts columns in place.
    rows = sparse.csr_array(parts, shape=(len(vectors), dimension), copy=True)
    return rows.toarray() if dense else rows


def assignments(encoded: DataFrame, mixtures: Mapping[str, Mixture], dimension: int) -> DataFrame:
    """Every case's subtype, whether or not it was in the sample that the mixture was fitted on."""
    cases = encoded.where(F.col("phecode").isin(list(mixtures))).drop("n_events", "later_vector")
    schema = f"{_CASE}, subtype int, probability double, probabilities array<double>"
    return cases.mapInArrow(partial(_assign_partition, dict(mixtures), dimension), schema)


def _assign_partition(
    mixtures: Mapping[str, Mixture], dimension: int, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for phecode in pc.unique(batch["phecode"]).to_pylist():
            cases = batch.filter(pc.equal(batch["phecode"], phecode))
            found = mixtures[phecode].probabilities(unpacked(cases["vector"], dimension, dense=False))
            yield (
                cases.drop_columns("vector")
                .append_column("subtype", pa.array(found.argmax(axis=1) + 1, pa.int32()))
                .append_column("probability", pa.array(found.max(axis=1)))
                .append_column("probabilities", pa.array(list(found), pa.list_(pa.float64())))
            )
