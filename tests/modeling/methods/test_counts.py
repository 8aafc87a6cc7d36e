import numpy as np
import pytest

from phevec.modeling.training.in_memory import MemoryCorpus
from tests.modeling.methods.corpora import fit
from tests.people import histories_of

PEOPLE = {
    1: [("2010-01-01", "X:B"), ("2010-02-01", "X:A"), ("2011-01-01", "X:B"), ("2012-01-01", "X:B")],
    2: [("2010-01-01", "X:A"), ("2010-01-01", "X:B"), ("2010-07-01", "X:rare")],
}


@pytest.fixture
def corpus():
    return MemoryCorpus({"train": [histories_of(PEOPLE, birth="1960-07-01", sex="female")]}, min_people=2)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("counts", {"weighting": "raw"}, [[0, 1, 3], [1, 1, 1]]),
        ("counts", {}, np.log([[1, 2, 4], [2, 2, 2]])),
        ("indicators", {}, [[0, 1, 1], [1, 1, 1]]),
    ],
)
def test_columns_are_the_unknown_token_then_each_code(corpus, name, settings, expected):
    vectors = fit(name, corpus, **settings)[0].encode(next(corpus.stream("train")))
    np.testing.assert_allclose(vectors.toarray(), expected, rtol=1e-6)
    assert vectors.nnz == 5


def test_demographics_take_age_at_the_last_event_and_count_distinct_codes(corpus):
    vectors = fit("demographics", corpus)[0].encode(next(corpus.stream("train")))
    np.testing.assert_allclose(vectors[:, :3], [[1.03, 1.03**2, np.log(2)], [1, 1, np.log(3)]], atol=1e-3)


def test_a_sex_that_training_lacked_has_its_own_column(corpus):
    encoder, _ = fit("demographics", corpus)
    woman, man = (corpus.vocabulary.tokenize(histories_of(PEOPLE, sex=sex)) for sex in ("female", "male"))
    assert encoder.encode(woman)[0, 3:5].tolist() == [0, 1]
    assert encoder.encode(man)[0, 3:5].tolist() == [1, 0]
