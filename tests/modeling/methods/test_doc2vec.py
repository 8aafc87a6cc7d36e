import numpy as np
import pytest

from tests.modeling.methods.corpora import code, day, fit, grouped_corpus, nearest_neighbour_shares_group
from tests.people import histories_of


@pytest.fixture(scope="module")
def corpus():
    return grouped_corpus()


@pytest.mark.parametrize("algorithm", ["dbow", "dm"])
def test_people_with_the_same_codes_are_near_each_other(corpus, algorithm):
    encoder, journal = fit("doc2vec", corpus, algorithm=algorithm, dimension=16, agreement=0.9)
    assert nearest_neighbour_shares_group(encoder.encode(next(corpus.stream("test")))) > 0.95
    assert 0.85 < journal.figures["test_identical_history_cosine"] < 1
    assert journal.figures["test_different_history_cosine"] < 0.2


def test_the_fewest_inference_epochs_that_reach_the_agreement_are_kept(corpus):
    encoder, journal = fit("doc2vec", corpus, dimension=16, inference_epochs=[1, 40, 80], agreement=0.97)
    curve = journal.curves["doc2vec/identical_history_cosine"]
    assert list(curve) == [1, 40]
    assert curve[1] < 0.97 <= curve[40]
    assert encoder.arrays()["inference_epochs"] == [40]


def test_an_untrained_model_fails_the_identical_history_check(corpus):
    _, journal = fit("doc2vec", corpus, learning_rate=1e-6, epochs=1, inference_epochs=[2])
    assert abs(journal.figures["test_identical_history_cosine"]) < 0.1
    assert "agree less than 0.95" in journal.notes[0]


def test_the_cap_on_people_is_reported_and_no_persons_vector_is_stored(corpus):
    encoder, journal = fit("doc2vec", corpus, max_people=130, epochs=1, inference_epochs=[1])
    assert "sample of 130 training people" in journal.notes[0]
    assert {len(array) for array in encoder.arrays().values()} == {len(corpus.vocabulary), 1}


def test_a_history_longer_than_gensim_reads_keeps_its_latest_codes(corpus):
    encoder, _ = fit("doc2vec", corpus, dimension=8, epochs=1, inference_epochs=[1])
    latest = [(day(1990, n), code(0, n % 8)) for n in range(10_000)]
    people = {1: latest, 2: [(day(1980), code(2, 0)), *latest]}
    np.testing.assert_array_equal(*encoder.encode(corpus.vocabulary.tokenize(histories_of(people))))
