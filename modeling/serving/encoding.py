"""Apply a model to Arrow batches of histories. Spark's executors and a single process both call it."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phevec.histories import Histories, offsets_of
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model

Level = Literal["people", "years", "both"]

_PEOPLE_PER_BATCH = 1024
ENCODED = pa.schema(
    {
        "person_id": pa.int64(),
        "year": pa.int32(),
        "next_year": pa.int32(),
        "data_through": pa.date32(),
        "n_events": pa.int32(),
        "n_unknown": pa.int32(),
        "history_hash": pa.int64(),
        "embedding": pa.list_(pa.float32()),
        "tokens": pa.list_(pa.int32()),
        "norm": pa.float64(),
    }
)


def encode_batches(
    model: Model, batches: Iterable[pa.RecordBatch], level: Level = "people"
) -> Iterator[pa.RecordBatch]:
    """Vectors for rows of histories: one per person, one per year with events, or both in one pass.

    A person's own row has a null `year`. `next_year` is the person's next year with events. For a sparse method,
    `embedding` holds the non-zero values and `tokens` their columns. The level `years` is for comparing models, and
    so has the years with only ignored events too.
    """
    for batch in batches:
        for start in range(0, batch.num_rows, _PEOPLE_PER_BATCH):
            yield from _encode_batch(model, level, batch.slice(start, _PEOPLE_PER_BATCH))


def _encode_batch(model: Model, level: Level, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    whole = Histories.from_arrow(batch)
    coded = model.vocabulary.without_ignored(whole)
    histories = model.vocabulary.tokenize(coded)
    yearly = None if level == "people" else model.encoder.encode_years(histories)
    if yearly is not None:
        if level == "years" and len(coded.years) < len(whole.years):
            yearly, coded = _with_ignored_years(model, whole, coded, yearly), whole
        years = coded.years
        is_last = np.append(years.person[1:] != years.person[:-1], True)
        yield _rows(
            yearly,
            person_id=coded.person_id[years.person],
            year=years.year,
            next_year=pa.array(np.roll(years.year, -1), mask=is_last),
            data_through=coded.day[years.stop - 1],
            n_events=years.stop - (coded.offsets[years.person] if model.encoder.years_accumulate else years.start),
        )
    if level != "years":
        vectors = model.encoder.encode(histories) if yearly is None else model.encoder.pool_years(histories, yearly)
        yield _rows(
            vectors,
            person_id=coded.person_id,
            data_through=coded.last_day,
            n_events=coded.lengths,
            n_unknown=model.vocabulary.unknown_events(coded),
            history_hash=batch["history_hash"] if "history_hash" in batch.schema.names else None,
        )


def _with_ignored_years(model: Model, whole: Histories, read: Histories, yearly: Vectors) -> Vectors:
    """One vector for each of `whole.years`. One that is not among `read.years` has that of the history up to then."""
    from scipy import sparse

    years = whole.years
    is_read = np.isin(years.person * 100_000 + years.year, read.years.person * 100_000 + read.years.year)
    others = model.encode(whole.take(years.person[~is_read], stop=years.stop[~is_read]))
    both = sparse.vstack([yearly, others], format="csr") if model.encoder.is_sparse else np.vstack([yearly, others])
    return both[np.argsort(np.argsort(~is_read, kind="stable"))]


def _rows(vectors: Vectors, **columns: np.ndarray | pa.Array | None) -> pa.RecordBatch:
    """A column that is not given is null."""
    count = vectors.shape[0]
    columns |= as_lists(vectors)
    columns["norm"] = np.sqrt((vectors.astype(np.float64) ** 2).sum(axis=1))
    arrays = [
        pa.nulls(count, field.type)
        if columns.get(field.name) is None
        else pa.array(columns[field.name]).cast(field.type)
        for field in ENCODED
    ]
    return pa.record_batch(arrays, schema=ENCODED)


def as_lists(vectors: Vectors) -> dict[str, pa.Array]:
    """The columns `embedding` and `tokens`, which `as_matrix` reads."""
    count, width = vectors.shape
    if isinstance(vectors, np.ndarray):
        offsets, values = pa.array(np.arange(count + 1) * width, pa.int32()), vectors.ravel()
        tokens = pa.nulls(count, ENCODED.field("tokens").type)
    else:
        offsets, values = pa.array(vectors.indptr, pa.int32()), vectors.data
        tokens = pa.ListArray.from_arrays(offsets, pa.array(vectors.indices, pa.int32()))
    return {"embedding": pa.ListArray.from_arrays(offsets, pa.array(values, pa.float32())), "tokens": tokens}


def as_matrix(model: Model, rows: pa.Table) -> Vectors:
    """Collected rows of `encode_batches` as one matrix, sparse if the method is."""
    values = pc.list_flatten(rows["embedding"]).to_numpy()
    shape = (rows.num_rows, model.encoder.dimension)
    if not model.encoder.is_sparse:
        return values.reshape(shape)
    from scipy import sparse

    offsets = offsets_of(pc.list_value_length(rows["embedding"]).to_numpy())
    return sparse.csr_array((values, pc.list_flatten(rows["tokens"]).to_numpy(), offsets), shape=shape)
