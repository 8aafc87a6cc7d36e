"""Apply a model on Spark's executors."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from scipy import sparse

from phevec.histories import Histories, offsets_of
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model

Level = Literal["people", "years", "both"]

_PEOPLE_PER_BATCH = 1024
_SCHEMA = (
    "person_id bigint, year int, next_year int, data_through date, n_events int, "
    "embedding array<float>, tokens array<int>, norm double"
)


def encode(model: Model, histories: DataFrame, level: Level = "people") -> DataFrame:
    """Vectors for the rows of `history_rows`: one per person, one per year with events, or both in one pass.

    A person's own row has a null `year`. `next_year` is the person's next year with events. For a sparse method,
    `embedding` holds the non-zero values and `tokens` their columns.
    """
    return histories.mapInArrow(partial(_encode_partition, model.to_files(), level), _SCHEMA)


def as_matrix(model: Model, rows: pa.Table) -> Vectors:
    """Collected rows of `encode` as one matrix, sparse if the method is."""
    values = pc.list_flatten(rows["embedding"]).to_numpy()
    shape = (rows.num_rows, model.encoder.dimension)
    if not model.encoder.is_sparse:
        return values.reshape(shape)
    offsets = offsets_of(pc.list_value_length(rows["embedding"]).to_numpy())
    return sparse.csr_array((values, pc.list_flatten(rows["tokens"]).to_numpy(), offsets), shape=shape)


def _encode_partition(
    files: dict[str, bytes], level: Level, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    model = Model.from_files(files)
    for batch in batches:
        for start in range(0, batch.num_rows, _PEOPLE_PER_BATCH):
            yield from _encode_batch(model, level, Histories.from_arrow(batch.slice(start, _PEOPLE_PER_BATCH)))


def _encode_batch(model: Model, level: Level, coded: Histories) -> Iterator[pa.RecordBatch]:
    histories = model.vocabulary.tokenize(coded)
    yearly = None if level == "people" else model.encoder.encode_years(histories)
    if yearly is not None:
        years = coded.years
        is_last = np.append(years.person[1:] != years.person[:-1], True)
        yield _rows(
            coded.person_id[years.person],
            pa.array(years.year),
            pa.array(np.roll(years.year, -1), mask=is_last),
            coded.day[years.stop - 1],
            years.stop - (coded.offsets[years.person] if model.encoder.years_accumulate else years.start),
            yearly,
        )
    if level != "years":
        vectors = model.encoder.encode(histories) if yearly is None else model.encoder.pool_years(histories, yearly)
        no_year = pa.nulls(len(coded), pa.int32())
        yield _rows(coded.person_id, no_year, no_year, coded.last_day, coded.lengths, vectors)


def _rows(
    person_id: np.ndarray, year: pa.Array, next_year: pa.Array, day: np.ndarray, n_events: np.ndarray, vectors: Vectors
) -> pa.RecordBatch:
    count, width = vectors.shape
    if isinstance(vectors, np.ndarray):
        offsets, values = pa.array(np.arange(count + 1) * width, pa.int32()), vectors.ravel()
        tokens = pa.nulls(count, pa.list_(pa.int32()))
    else:
        offsets, values = pa.array(vectors.indptr, pa.int32()), vectors.data
        tokens = pa.ListArray.from_arrays(offsets, pa.array(vectors.indices, pa.int32()))
    columns = {
        "person_id": pa.array(person_id, pa.int64()),
        "year": year,
        "next_year": next_year,
        "data_through": pa.array(day, pa.int32()).cast(pa.date32()),
        "n_events": pa.array(n_events, pa.int32()),
        "embedding": pa.ListArray.from_arrays(offsets, pa.array(values, pa.float32())),
        "tokens": tokens,
        "norm": pa.array(np.sqrt((vectors.astype(np.float64) ** 2).sum(axis=1))),
    }
    return pa.record_batch(columns)
