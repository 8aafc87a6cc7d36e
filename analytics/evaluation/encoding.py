"""A model's vectors for the rows of a study, encoded in this process."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise

import numpy as np
import pyarrow as pa

from phevec.analytics.evaluation.probes.batches import on_threads
from phevec.analytics.evaluation.probes.changes import with_rows
from phevec.analytics.evaluation.probes.design import Vectors
from phevec.analytics.evaluation.tasks.population import FEWER_PEOPLE
from phevec.analytics.evaluation.tasks.study import Study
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
    matrices = vectors_and_changes(model, [prepared])
    whole = next(matrices)
    for part in prepared.study.parts:
        yield whole if part.changed is None else with_rows(whole, part.changed.index.to_numpy(), next(matrices))


def vectors_and_changes(model: Model, studies: Sequence[PreparedStudy]) -> Iterator[Vectors]:
    """For each study, the vectors of all its rows, and then those of each hidden part's changed rows."""
    if stored := stored_vectors(model):
        yield from (stored.at(prepared.study.rows) for prepared in studies)
        return
    model = model.on_gpu(0)
    for histories, alike in groupby(studies, lambda prepared: prepared.histories):
        whole = None
        for study, _, hidden in alike:
            if whole is None:
                whole = encoded(model, histories(), len(study.rows), "years" if study.is_by_year else "people")
            yield whole
            yield from _changed_vectors(model, study, hidden) if hidden else ()


def _changed_vectors(
    model: Model, study: Study, histories: Callable[[range], Iterator[pa.RecordBatch]]
) -> Iterator[Vectors]:
    offsets = offsets_of(np.array([0 if part.changed is None else len(part.changed) for part in study.hidden]))
    starts = np.flatnonzero(run_starts(offsets[1:] // _CHANGED_PER_PASS)).tolist()
    for start, stop in pairwise([*starts, len(study.hidden)]):
        changed = encoded(model, histories(range(start, stop)), offsets[stop] - offsets[start])
        yield from (changed[low:high] for low, high in pairwise(offsets[start : stop + 1] - offsets[start]))


def encoded(model: Model, histories: Iterable[pa.RecordBatch], count: int, level: Level = "people") -> Vectors:
    pieces = (piece for batch in histories for piece in pa.table(batch).to_batches(_PEOPLE_PER_THREAD))

    def encode(piece: pa.RecordBatch) -> list[pa.RecordBatch]:
        rows = list(encode_batches(model, [piece], level))
        advance(sum(map(len, rows)))
        return rows

    with progress("Encoding", count, "vectors", FEWER_PEOPLE) as advance:
        found = on_threads(encode, pieces, "Encoding")
    matrix = as_matrix(model, pa.Table.from_batches(chain.from_iterable(found), ENCODED))
    if matrix.shape[0] != count or not np.isfinite(matrix.sum()):
        raise InputError(f"The {model.method} model gave no finite vector for some people. Train it again.")
    return matrix
