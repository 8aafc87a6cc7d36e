"""Encode each case at its landmark, and in the years after it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from phevec.histories import Histories, offsets_of, run_starts, spans, year_of
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model
from phevec.modeling.serving.encoding import ENCODED, as_lists, as_matrix
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.history_batches import history_batches

_PEOPLE_PER_BATCH = 256
_VECTOR = pa.struct([ENCODED.field("embedding"), ENCODED.field("tokens")])
CASE_VECTORS = pa.schema(
    {"phecode": pa.string(), "person_id": pa.int64(), "onset_date": pa.date32(), "landmark": pa.date32()}
    | {"is_sampled": pa.bool_(), "n_events": pa.int32(), "n_codes": pa.int32()}
    | {"vector": _VECTOR, "later_vector": _VECTOR}
)


def case_vectors(
    db: Database, model: Model, cases: Relation, events: Relation, people: Relation, later_years: int
) -> Iterator[pa.Table]:
    """Stream the cases with n_events, n_codes, vector and later_vector. Each must have an event by its landmark.

    A person's years are encoded once for all their diseases, and those after the landmark only for a sampled case.
    """
    cases = db.keep(cases.order("person_id"))
    seen = db.sql(
        """SELECT events.* FROM {events} JOIN (
          SELECT person_id, max(year(landmark) + IF(is_sampled, {later_years}, 0)) AS last_year
          FROM {cases} GROUP BY person_id
        ) USING (person_id) WHERE year(event_date) <= last_year""",
        events=events,
        cases=cases,
        later_years=later_years,
    )
    yield CASE_VECTORS.empty_table()
    for batch in history_batches(db, seen, people):
        ids = batch["person_id"]
        own = cases.filter(f"person_id BETWEEN {ids[0]} AND {ids[-1]}").to_arrow_table()
        for start in range(0, batch.num_rows, _PEOPLE_PER_BATCH):
            yield encode_cases(model, batch.slice(start, _PEOPLE_PER_BATCH), own, later_years)


def encode_cases(model: Model, rows: pa.RecordBatch, cases: pa.Table, later_years: int) -> pa.Table:
    """The `cases` of the people in these history rows. A landmark ends a year, so its vector pools whole years."""
    coded = Histories.from_arrow(rows)
    histories = model.vocabulary.tokenize(coded)
    years, yearly = histories.years, model.encoder.encode_years(histories)

    def years_through(person: np.ndarray, year: np.ndarray) -> np.ndarray:
        """The position after each person's last year up to `year`."""
        return np.searchsorted(years.person * 100_000 + years.year, person * 100_000 + year, side="right")

    position = pc.index_in(cases["person_id"], rows["person_id"])
    cases, person = cases.filter(position.is_valid()), position.drop_null().to_numpy().astype(np.int64)
    landmark = pc.year(cases["landmark"]).to_numpy()
    last_year = landmark + later_years * cases["is_sampled"].to_numpy()
    first, stop, end = (years_through(person, year) for year in (0 * landmark, landmark, last_year))

    # Pooling asks only which years there are, and a long history must not be copied for each of its diseases.
    to_landmark = histories.only(run_starts(histories.person, year_of(histories.day))).take(person, stop=stop)
    vectors = model.encoder.pool_years(to_landmark, yearly[spans(first, stop - first)])
    n_later = end - stop
    weights = np.repeat(1 / np.maximum(n_later, 1), n_later)
    mean_of_later = sparse.csr_array((weights, spans(stop, n_later), offsets_of(n_later)), (len(cases), len(years)))
    start, end = coded.offsets[person], coded.years.stop[stop - 1]
    is_new = np.zeros(len(coded.token), bool)
    is_new[np.unique(coded.person.astype(np.int64) << 32 | coded.token, return_index=True)[1]] = True
    codes_before = offsets_of(is_new)
    added = {
        "n_events": end - start,
        "n_codes": codes_before[end] - codes_before[start],
        "vector": packed(vectors),
        "later_vector": packed(mean_of_later @ yearly),
    }
    return pa.table({name: cases[name] for name in cases.column_names} | added, CASE_VECTORS)


def packed(vectors: Vectors) -> pa.ChunkedArray:
    return pa.table(as_lists(vectors)).to_struct_array()


def unpacked(model: Model, vectors: pa.ChunkedArray | pa.StructArray) -> Vectors:
    # Arrow's memory is read-only, and SciPy sorts columns in place.
    return as_matrix(model, pa.Table.from_struct_array(vectors)).copy()
