"""What `mlflow.pyfunc.load_model` returns: code lists in, the tables' vectors out."""

from collections.abc import Mapping
from datetime import date
from functools import partial
from itertools import pairwise
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from phevec.errors import InputError
from phevec.histories import TRAITS, UNKNOWN_TRAIT, Histories
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model
from phevec.modeling.serving.request import HISTORY_COLUMNS, Reader, Row, as_frame, rows_of

_ANY_DAY = date(2000, 1, 1)
_PEOPLE_PER_BATCH = 1024
_AS_FRAME = partial(as_frame, columns=HISTORY_COLUMNS)
_HISTORIES = pa.schema(
    {"person_id": pa.int64(), "birth_date": pa.date32(), "index_date": pa.date32()}
    | {"dates": pa.list_(pa.date32()), "codes": pa.list_(pa.string())}
    | {"values": pa.list_(pa.float64()), "units": pa.list_(pa.string())}
    | dict.fromkeys(TRAITS, pa.string())
)


class CodeListEncoder:
    def __init__(self, model: Model) -> None:
        self.model, self._reader = model, Reader(model.vocabulary)
        # MLflow's server answers on several threads.
        self._lock = Lock()

    def predict(self, model_input: Any, params: Mapping[str, Any] | None = None) -> Vectors | pd.DataFrame:
        """One vector per row.

        A row has `codes`, each `VOCABULARY:CODE`, and may have their `dates`, a `birth_date` and the person's traits.
        A test has its level, as in `code_event`. Its number and unit go in `values` and `units`, which hold None for
        other codes. With an `index_date`, the person is seen from that day, and later codes are an error.
        Codes without dates are read as one year's. Plain lists of codes are accepted too.

        Neither JSON nor Spark can hold a sparse matrix, so the `output` called vectors gives its rows as `features`.
        That is the default in a signature. A model of phevec 0.1 has none, and gives the matrix.
        """
        if (output := (params or {}).get("output", "matrix")) not in ("vectors", "matrix"):
            raise InputError("The parameter output is vectors or matrix. For risks and subtypes, run `phevec package`.")
        rows = pa.Table.from_pylist(list(map(self._history, rows_of(model_input, HISTORY_COLUMNS))), _HISTORIES)
        with self._lock:
            parts = [self.model.encode(Histories.from_arrow(batch)) for batch in rows.to_batches(_PEOPLE_PER_BATCH)]
        vectors = parts[0] if len(parts) == 1 else _stacked(parts)
        if output == "vectors" and self.model.encoder.is_sparse:
            return pd.DataFrame({"features": as_cells(self.model, vectors)})
        return vectors

    def _history(self, row: Row) -> dict[str, Any]:
        required = ("dates", "birth_date") if self.model.encoder.reads_age else ()
        if missing := [name for name in required if row.cells.get(name) is None]:
            raise InputError(
                f"{self.model.method} needs the column {', '.join(missing)}, which row {row.number} lacks."
            )
        if not (codes := self._reader.codes(row)):
            raise row.refusal("needs a list of one or more codes with their vocabulary, as in ICD10CM:E11.9.")
        is_dated, index_date = "dates" in row.cells, row.day("index_date")
        dates = row.known_days("dates") if is_dated else [_ANY_DAY] * len(codes)
        if index_date and (not is_dated or max(dates) > index_date):
            raise row.refusal("has an index_date, so every code needs a date on or before it. Leave later codes out.")
        values, units = self._reader.results(row, codes)
        person = {"person_id": row.number, "birth_date": row.day("birth_date") or _ANY_DAY, "index_date": index_date}
        events = {"dates": dates, "codes": codes, "values": values, "units": units}
        return person | events | dict.fromkeys(TRAITS, UNKNOWN_TRAIT) | self._reader.traits(row)


def as_cells(model: Model, vectors: Vectors) -> list[Any]:
    """Each vector as `person_embedding` has it, or a sparse one as `person_feature` does."""
    if isinstance(vectors, np.ndarray):
        return vectors.tolist()
    names, values, starts = model.column_names, vectors.data.tolist(), vectors.indptr.tolist()
    named = [names[column] for column in vectors.indices]
    return [dict(zip(named[start:stop], values[start:stop], strict=True)) for start, stop in pairwise(starts)]


def _stacked(parts: list[Vectors]) -> Vectors:
    from scipy import sparse

    return np.vstack(parts) if isinstance(parts[0], np.ndarray) else sparse.vstack(parts, format="csr")


def _load_pyfunc(path: str) -> CodeListEncoder:
    from phevec.modeling.serving.mlflow_api.prediction import guard_predict

    guard_predict(__name__, _AS_FRAME)
    return CodeListEncoder(Model.load(Path(path)))
