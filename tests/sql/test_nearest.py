import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from phevec.query import nearest
from phevec.warehouse.database import connect


def search(ids, vectors, n_subjects, top):
    norm = np.linalg.norm(vectors.astype(float), axis=1)
    with connect(None) as db:
        everyone = db.keep(pa.table({"person_id": ids, "embedding": list(vectors), "norm": norm}))
        return nearest.nearest(db, db.keep(everyone.limit(n_subjects)), everyone, top)


@pytest.mark.parametrize(("n_people", "at_once"), [(300, 7), (300, 40), (300, 1000), (4, 2)])
@pytest.mark.parametrize("spread", [1, 1e-4])
def test_neighbours_are_those_of_a_full_sort_with_ties_to_the_lower_id(monkeypatch, n_people, at_once, spread):
    """At the smaller spread, single precision cannot tell the cosines apart."""
    monkeypatch.setattr(nearest, "_CANDIDATES_AT_ONCE", at_once)
    monkeypatch.setattr(nearest, "_SUBJECTS_AT_ONCE", 2)
    draw = np.random.default_rng(0)
    kind, ids = draw.integers(40, size=n_people), draw.permutation(n_people) - 2**62
    distinct = (draw.normal(size=6) + spread * draw.normal(size=(40, 6))).astype(np.float32)
    cosines = cosine_similarity(distinct.astype(float))[kind][:, kind]
    expected = [
        ids[other] for one in range(3) for other in [o for o in np.lexsort((ids, -cosines[one])) if o != one][:10]
    ]
    assert search(ids, distinct[kind], 3, 10)["person_id"].to_pylist() == expected


def test_no_subject_gives_no_row():
    assert len(search(np.arange(3), np.eye(3, dtype=np.float32), 0, 10)) == 0
