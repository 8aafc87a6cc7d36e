"""Each case's vector from a file that was made elsewhere, in the rows that `case_vectors` gives."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.subtypes.case_vectors import CASE_VECTORS, packed
from phevec.analytics.vector_ages import ages_in_words
from phevec.modeling.serving.external import StoredVectors
from phevec.warehouse.database import Database, Relation

_CASES_PER_BATCH = 4096

_LANDMARKS = """SELECT moved.* FROM (
  SELECT cases.* REPLACE (greatest(landmark, first_date) AS landmark)
  FROM {cases} JOIN (SELECT person_id, min(vector_date) AS first_date FROM {vectors} GROUP BY ALL) USING (person_id)
) moved JOIN {vectors} ON vectors.person_id = moved.person_id AND landmark BETWEEN vector_date AND valid_to"""
_COUNTED = """SELECT cases.*, landmark AS index_date, count(*) AS n_events,
  count(DISTINCT (vocabulary_id, code)) AS n_codes
FROM {cases} JOIN {events} USING (person_id) WHERE event_date <= landmark GROUP BY ALL ORDER BY person_id, phecode"""
_LATER = """SELECT place, embedding FROM {vectors} JOIN {cases} USING (person_id)
WHERE is_sampled AND vector_date > landmark AND vector_date <= landmark + to_years({years}::INTEGER)
ORDER BY place, vector_date"""


def with_a_vector(db: Database, vectors: StoredVectors, cases: Relation) -> Relation:
    """The `cases` that have one at their landmark, which waits for a person's first vector if that comes later."""
    return db.sql(_LANDMARKS, cases=cases, vectors=vectors.rows)


def stored_case_vectors(
    db: Database, vectors: StoredVectors, cases: Relation, events: Relation, later_years: int
) -> Iterator[pa.Table]:
    yield CASE_VECTORS.empty_table()
    for batch in db.batches(db.keep(db.sql(_COUNTED, cases=cases, events=events)), _CASES_PER_BATCH):
        own = pa.table(batch)
        numbered = own.append_column("place", pa.array(np.arange(len(own))))
        sums, counts = np.zeros((len(own), vectors.dimension)), np.zeros(len(own))
        for later in db.batches(db.sql(_LATER, vectors=vectors.rows, cases=numbered, years=later_years), len(own)):
            place = later["place"].to_numpy()
            np.add.at(
                sums, place, pc.list_flatten(later["embedding"]).to_numpy().reshape(len(later), vectors.dimension)
            )
            np.add.at(counts, place, 1)
        added = {"vector": packed(vectors.at(own.to_pandas())), "later_vector": packed(sums / counts.clip(1)[:, None])}
        yield pa.table({name: own[name] for name in CASE_VECTORS.names if name not in added} | added, CASE_VECTORS)


def dates_note(vectors: StoredVectors, sampled: Relation, landmark_years: int, cells: Disclosure) -> str:
    """How the dates of one disease's vectors lie to its onsets and landmarks."""
    dated = vectors.dated(sampled.select("person_id, onset_date, landmark AS index_date"), "vector_date")
    found = dated.select(
        f"""index_date - vector_date AS age, vector_date < onset_date AS is_early,
        year(index_date) > year(onset_date) + {landmark_years:d} AS is_late"""
    ).to_arrow_table()
    if not (said := ages_in_words(found["age"].to_numpy(), cells)):
        return ""
    meanings = {
        "is_early": "the vector is dated before the onset",
        "is_late": "the first vector came later, and its date is the landmark",
    }
    counts = {meaning: int(found[name].to_numpy().sum()) for name, meaning in meanings.items()}
    shares = (f" For {cells.share(count, len(found))}, {meaning}." for meaning, count in counts.items() if count)
    return f"At the landmark, the vectors were {said}.{''.join(shares)}"
