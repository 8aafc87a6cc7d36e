"""A model's vectors for the rows of a study, encoded in this process."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
from scipy import sparse

from phevec.analytics.evaluation.probes.batches import on_threads
from phevec.analytics.evaluation.probes.design import Vectors
from phevec.analytics.evaluation.tasks.task import PreparedStudy
from phevec.errors import InputError
from phevec.histories import offsets_of, run_starts
from phevec.modeling.model import Model
from phevec.modeling.serving.encoding import ENCODED, Level, as_matrix, encode_batches
from phevec.modeling.serving.external import stored_vectors
from phevec.progress import progress

_CHANGED_PER_PASS = 100_000
_PEOPLE_PER_THREAD = 512


def study_vectors(model: Model, prepared: PreparedStudy) -> Iterator[Vectors]:
    """One matrix for each part of the study, with a row for each of its rows."""
    if stored := stored_vectors(model):
        yield stored.at(prepared.study.rows)
        return
    study, model = prepared.study, model.on_gpu(0)
    whole = encoded(model, prepared.histories(), len(study.rows), "years" if study.is_by_year else "people")
    if prepared.hidden is None:
        yield whole
        return
    rows = [np.empty(0, int) if part.changed is None else part.changed.index.to_numpy() for part in study.parts]
    offsets = offsets_of(np.array([len(changed) for changed in rows]))
    starts = np.flatnonzero(run_starts(offsets[1:] // _CHANGED_PER_PASS)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        changed = encoded(model, prepared.hidden(range(start, stop)), offsets[stop] - offsets[start])
        within = offsets - offsets[start]
        for part in range(start, stop):
            yield with_rows(whole, rows[part], changed[within[part] : within[part + 1]])


def with_rows(whole: Vectors, rows: np.ndarray, changed: Vectors) -> Vectors:
    if isinstance(whole, np.ndarray):
        copy = whole.copy()
        copy[rows] = changed
        return copy
    order = np.arange(whole.shape[0])
    order[rows] = whole.shape[0] + np.arange(len(rows))
    return sparse.vstack([whole, changed], format="csr")[order]


def encoded(model: Model, histories: Iterable[pa.RecordBatch], count: int, level: Level = "people") -> Vectors:
    pieces = (piece for batch in histories for piece in pa.table(batch).to_batches(_PEOPLE_PER_THREAD))

    def encode(piece: pa.RecordBatch) -> list[pa.RecordBatch]:
        rows = list(encode_batches(model, [piece], level))
        advance(sum(map(len, rows)))
        return rows

    with progress("Encoding", count, "vectors") as advance:
        found = on_threads(encode, pieces, "Encoding")
    matrix = as_matrix(model, pa.Table.from_batches(chain.from_iterable(found), ENCODED))
    if matrix.shape[0] != count or not np.isfinite(matrix.sum()):
        raise InputError(f"The {model.method} model gave no finite vector for some people. Train it again.")
    return matrix
