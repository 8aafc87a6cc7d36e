from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from phevec.analytics.subtypes.case_vectors import encode_cases, unpacked
from phevec.histories import Histories
from phevec.modeling.methods import method_named
from phevec.modeling.model import Model
from phevec.modeling.training.in_memory import MemoryCorpus, MemoryJournal
from tests.people import histories_of, history_table

TINY = {
    "counts": {},
    "svd": {"components": 4},
    "year-transformer": {
        "vae": {"weeks_per_bin": 104, "hidden": [16], "steps": 2},
        "transformer": {"layers": 1, "heads": 2, "feed_forward": 16, "steps": 2},
    },
}


def record(rng):
    return [
        (f"{year}-0{month}-15", f"ICD9CM:{rng.integers(12)}")
        for year in (2010, 2011, 2013, 2014, 2019)
        for month in (2, 9)
    ]


def dense(vectors):
    return sparse.csr_array(vectors).toarray()


@pytest.mark.parametrize("name", TINY)
def test_a_cases_vector_is_that_of_the_record_cut_at_its_landmark(name):
    rng = np.random.default_rng(0)
    people = {person: record(rng) for person in range(40)}
    corpus, method = MemoryCorpus({"train": [histories_of(people)]}, 2), method_named(name)
    settings = method.settings.parse(TINY[name])
    model = Model(name, settings, corpus.vocabulary, method.fit(corpus, settings, MemoryJournal()), None)

    landmarks = {0: [2012, 2019], 1: [2010]}
    cases = [
        {"phecode": str(year), "person_id": person, "onset_date": date(year, 1, 1), "landmark": date(year, 12, 31)}
        for person, years in (landmarks | {2: [2012]}).items()
        for year in years
    ]
    (batch,) = history_table({person: people[person] for person in landmarks}).to_batches()
    found = encode_cases(
        model, batch, pa.Table.from_pylist([case | {"is_sampled": True} for case in cases]), later_years=3
    )

    assert found["phecode"].to_pylist() == ["2012", "2019", "2010"]
    assert found["n_events"].to_pylist() == [4, 10, 2]
    vectors, later = (dense(unpacked(model, found[column])) for column in ("vector", "later_vector"))
    cut = histories_of({0: people[0][:4], 1: people[0], 2: people[1][:2]})
    np.testing.assert_allclose(vectors, dense(model.encode(cut)), atol=1e-5)
    yearly = dense(model.encoder.encode_years(model.vocabulary.tokenize(Histories.from_arrow(batch))))
    np.testing.assert_allclose(later, [yearly[2:4].mean(axis=0), 0 * yearly[0], yearly[6:8].mean(axis=0)], atol=1e-5)
