"""Exact nearest neighbours of many people at once. On Spark it is the step `nearest` of `similar_to_each`.

A matrix product in single precision finds the few pairs that could matter. Those are scored as `dot_product` does it,
so equal vectors tie, and both engines give the same numbers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from phevec.query.kernel import Kernel, StepsOf
from phevec.query.translation.values import BIGINT, DOUBLE, INT, STRING, Field
from phevec.warehouse.database import Database, Relation

NEAREST = (
    Field("subject_id", BIGINT),
    Field("rank", INT),
    Field("person_id", BIGINT),
    Field("similarity", DOUBLE),
    Field("model_id", STRING),
)

_PAIRS = pa.schema({"subject_id": pa.int64(), "rank": pa.int64(), "person_id": pa.int64(), "similarity": pa.float64()})
_CANDIDATES_AT_ONCE = 2048
_SUBJECTS_AT_ONCE = 1024
_PAIRS_AT_ONCE = 512


class _Vectors(NamedTuple):
    person_id: np.ndarray
    values: np.ndarray
    norm: np.ndarray

    @classmethod
    def of(cls, rows: pa.RecordBatch) -> "_Vectors":
        values = rows["embedding"].flatten().to_numpy().reshape(len(rows), -1)
        return cls(rows["person_id"].to_numpy(), values, rows["norm"].to_numpy())

    def unit(self) -> np.ndarray:
        return self.values * (1 / self.norm).astype(np.float32)[:, None]


class _Shortlists:
    """The nearest so far of some subjects."""

    def __init__(self, subjects: _Vectors, top: int) -> None:
        self._subjects, self._unit, self._top = subjects, subjects.unit(), top
        self._rounding = (self._unit.shape[1] + 8) * np.finfo(np.float32).eps
        self._floor = np.full(len(self._unit), -2, np.float32)
        """No pair whose rough cosine is lower can be among the nearest."""
        self._pairs = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        """Subjects' positions, other people, and similarities."""
        self._n_unsorted = 0

    def add(self, others: _Vectors, unit: np.ndarray) -> None:
        rough = self._unit @ unit.T
        if len(unit) > self._top and self._floor.min() == -2:
            # One more than `top`, since a subject may be among the others.
            least = np.partition(rough, -self._top - 1, axis=1)[:, -self._top - 1]
            self._floor = np.maximum(self._floor, least - 2 * self._rounding)
        hopeful = np.flatnonzero(rough >= self._floor[:, None])
        for start in range(0, len(hopeful), _PAIRS_AT_ONCE):
            self._score(others, *np.divmod(hopeful[start : start + _PAIRS_AT_ONCE], len(unit)))
        if self._n_unsorted > len(self._unit) * self._top:
            self._cut()

    def rows(self) -> pa.RecordBatch:
        rank = self._cut()
        subject, person_id, similarity = self._pairs[0]
        return pa.record_batch([self._subjects.person_id[subject], rank + 1, person_id, similarity], _PAIRS)

    def _score(self, others: _Vectors, subject: np.ndarray, other: np.ndarray) -> None:
        products = np.multiply(self._subjects.values[subject], others.values[other], dtype=np.float64)
        # A running sum adds in the order of `dot_product`.
        similarity = products.cumsum(axis=1)[:, -1] / (self._subjects.norm[subject] * others.norm[other])
        differ = self._subjects.person_id[subject] != others.person_id[other]
        self._pairs.append((subject[differ], others.person_id[other][differ], similarity[differ]))
        self._n_unsorted += len(subject)

    def _cut(self) -> np.ndarray:
        """Keep the `top` of each subject, in order, and give their ranks from 0."""
        subject, person_id, similarity = map(np.concatenate, zip(*self._pairs, strict=True))
        order = np.lexsort((person_id, -similarity, subject))
        rank = np.arange(len(order)) - np.searchsorted(subject[order], subject[order])
        last, kept = order[rank == self._top - 1], order[rank < self._top]
        self._floor[subject[last]] = similarity[last] - self._rounding
        self._pairs, self._n_unsorted = [(subject[kept], person_id[kept], similarity[kept])], 0
        return rank[rank < self._top]


def nearest(db: Database, subjects: Relation, candidates: Relation, top: int) -> pa.Table:
    """For each subject, the `top` other people by cosine, from one pass over the candidates. Ties go to the lower id.

    Both have `person_id`, `embedding` and `norm`, of one model. The result has `NEAREST` but for `model_id`.
    """
    lists = [_Shortlists(_Vectors.of(rows), top) for rows in db.batches(subjects, _SUBJECTS_AT_ONCE)]
    for others in map(_Vectors.of, db.batches(candidates, _CANDIDATES_AT_ONCE) if lists else ()):
        unit = others.unit()
        for shortlists in lists:
            shortlists.add(others, unit)
    return pa.Table.from_batches([shortlists.rows() for shortlists in lists], _PAIRS)


def _search(db: Database, pooled: Relation, steps_of: StepsOf) -> Iterator[pa.Table]:
    subjects = db.keep(pooled)
    (candidates,) = steps_of(subjects)
    for model_id, top in subjects.select("model_id, top").distinct().fetchall():
        query = "SELECT person_id, embedding, norm FROM {rows} WHERE model_id = {model_id}"
        own, others = (db.sql(query, rows=rows, model_id=model_id) for rows in (subjects, candidates))
        rows = nearest(db, own, others, top)
        yield rows.append_column("model_id", pa.repeat(model_id, len(rows)))


KERNEL = Kernel(("candidate",), NEAREST, _search)
