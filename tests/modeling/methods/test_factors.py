import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.decomposition import NMF

from phevec.modeling.methods.counts import count_matrix
from tests.modeling.methods.corpora import GROUPS, fit, grouped_corpus, nearest_neighbour_shares_group


@pytest.fixture(scope="module")
def corpus():
    return grouped_corpus()


def log_counts(corpus, split):
    return np.vstack([count_matrix(batch, "log").toarray() for batch in corpus.stream(split)]).astype(np.float64)


def test_streamed_svd_finds_the_exact_singular_vectors(corpus):
    encoder, journal = fit("svd", corpus, components=GROUPS)
    exact = np.linalg.svd(log_counts(corpus, "train"), full_matrices=False).Vh[:GROUPS].T
    np.testing.assert_allclose(encoder.token_vectors(), np.abs(exact), atol=1e-3)
    test = log_counts(corpus, "test")
    assert journal.figures["test_explained_share"] == pytest.approx(np.sum((test @ exact) ** 2) / np.sum(test**2), 1e-3)


def test_online_nmf_explains_as_much_as_nmf_of_the_whole_matrix(corpus):
    encoder, journal = fit("nmf", corpus, components=GROUPS, steps=40)
    whole, test = NMF(GROUPS, random_state=0).fit(log_counts(corpus, "train")), log_counts(corpus, "test")
    share = 1 - np.sum((test - whole.inverse_transform(whole.transform(test))) ** 2) / np.sum(test**2)
    assert journal.figures["test_explained_share"] == pytest.approx(share, abs=0.01)
    assert nearest_neighbour_shares_group(encoder.encode(next(corpus.stream("test")))) == 1


def test_nmf_vectors_are_the_non_negative_least_squares_solution(corpus):
    encoder, _ = fit("nmf", corpus, components=8, steps=40)
    exact = [nnls(encoder.token_vectors().astype(np.float64), row)[0] for row in log_counts(corpus, "test")]
    np.testing.assert_allclose(encoder.encode(next(corpus.stream("test"))), exact, atol=1e-3)


@pytest.mark.parametrize(("name", "settings"), [("svd", {}), ("nmf", {"steps": 2})])
def test_a_small_vocabulary_shortens_the_vectors_and_says_so(corpus, name, settings):
    encoder, journal = fit(name, corpus, **settings)
    assert encoder.dimension == len(corpus.vocabulary) == 25
    assert "25 components, not 50" in journal.notes[0]
