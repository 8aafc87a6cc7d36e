"""Shape a model's vectors into the rows of the embedding tables. Spark's executors and a single process both do it."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from phevec.histories import Histories
from phevec.modeling.model import Model
from phevec.modeling.serving.encoding import ENCODED, encode_batches
from phevec.modeling.vocabulary import UNKNOWN
from phevec.warehouse.table import Table
from phevec.warehouse.tables import embeddings as tables

_LAST_YEAR = 9999


def tables_of(model: Model) -> tuple[Table, Table]:
    """The tables of its vectors by person, and by person and year."""
    if model.encoder.is_sparse:
        return tables.PERSON_FEATURE, tables.PERSON_YEAR_FEATURE
    return tables.PERSON_EMBEDDING, tables.PERSON_YEAR_EMBEDDING


def person_rows(
    model: Model, origin: Mapping[str, str], histories: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """The rows of both `tables_of`: a person's own has a null `year`. `origin` holds constant columns."""
    return (_shaped(model, origin, encoded) for encoded in encode_batches(model, histories, "both"))


def dated_rows(model: Model, origin: Mapping[str, str], histories: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """One row for each of `histories_at` in which the model reads an event, with its `index_date`.

    The first part is empty, so that there is one.
    """
    yield person_schema(model, origin).append(pa.field("index_date", pa.date32())).empty_table()
    for batch in filter(len, (_with_read_events(model, batch) for batch in histories)):
        parts = (_shaped(model, origin, encoded) for encoded in encode_batches(model, [batch]))
        yield pa.Table.from_batches(parts).append_column("index_date", batch["index_date"])


def person_schema(model: Model, origin: Mapping[str, str]) -> pa.Schema:
    return _shaped(model, origin, pa.RecordBatch.from_pylist([], ENCODED)).schema


def code_rows(model: Model, origin: Mapping[str, str]) -> pa.Table | None:
    """The known tokens' vectors, if the method has any. A token whose vector is zero is left out."""
    vectors = model.encoder.token_vectors()
    if vectors is None:
        return None
    norms = np.linalg.norm(vectors.astype(np.float64), axis=1)
    tokens = [token for token in range(len(model.vocabulary)) if token != UNKNOWN and norms[token] != 0]
    names = [model.vocabulary.names[token].split(":", 1) for token in tokens]
    columns = {
        "vocabulary_id": [vocabulary for vocabulary, _ in names],
        "code": [code for _, code in names],
        "embedding": pa.array(list(vectors[tokens]), pa.list_(pa.float32())),
        "norm": norms[tokens],
    }
    return pa.table(columns | {name: [value] * len(tokens) for name, value in origin.items()})


def _with_read_events(model: Model, batch: pa.RecordBatch) -> pa.RecordBatch:
    histories = Histories.from_arrow(batch)
    return batch.filter(histories.only(model.vocabulary.is_read(histories)).lengths > 0)


def _shaped(model: Model, origin: Mapping[str, str], encoded: pa.RecordBatch) -> pa.RecordBatch:
    columns = dict(zip(encoded.column_names, encoded.columns, strict=True))
    columns |= {name: pa.repeat(value, len(encoded)) for name, value in origin.items()}
    columns["valid_from"] = pa.array(_day_after(columns["year"]))
    columns["valid_to"] = pa.array(_day_after(columns.pop("next_year"), _LAST_YEAR) - 1)
    tokens = columns.pop("tokens")
    if model.encoder.is_sparse:
        names = pa.array(model.column_names).take(tokens.values)
        columns["features"] = pa.MapArray.from_arrays(tokens.offsets, names, columns.pop("embedding").values)
    return pa.record_batch(columns)


def _day_after(years: pa.Array, missing: int = 1970) -> np.ndarray:
    return (years.fill_null(missing).to_numpy() + 1 - 1970).astype("datetime64[Y]").astype("datetime64[D]")
