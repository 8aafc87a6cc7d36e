import numpy as np
import pytest
from gensim.matutils import Sparse2Corpus
from gensim.models import LdaModel

from phevec.modeling.methods.counts import count_matrix
from phevec.modeling.methods.lda import LdaEncoder, LdaSettings, completion_perplexity
from phevec.modeling.training.in_memory import MemoryCorpus
from tests.modeling.methods.corpora import (
    CODES_PER_GROUP,
    GROUPS,
    day,
    fit,
    grouped_corpus,
    nearest_neighbour_shares_group,
)
from tests.people import histories_of


@pytest.fixture(scope="module")
def corpus():
    return grouped_corpus(events=60)


def test_perplexity_chooses_the_planted_number_of_topics(corpus):
    encoder, journal = fit("lda", corpus, topics=[2, GROUPS, 12], concentration=1, steps=14)
    curve = journal.curves["lda/validation_perplexity"]
    assert list(curve) == [2, GROUPS, 12]
    assert encoder.dimension == GROUPS
    assert journal.figures["test_perplexity"] == pytest.approx(CODES_PER_GROUP, rel=0.1)
    assert journal.figures["test_perplexity_one_topic"] == pytest.approx(GROUPS * CODES_PER_GROUP, rel=0.05)
    assert nearest_neighbour_shares_group(encoder.encode(next(corpus.stream("test")))) == 1


def test_mixtures_equal_gensims_for_more_people_than_one_chunk_holds(corpus):
    histories = next(corpus.stream("train")).take(np.arange(720) % 120)
    documents = list(Sparse2Corpus(count_matrix(histories), documents_columns=False))
    model = LdaModel(documents, 4, dict(enumerate(corpus.vocabulary.names)), alpha=1.0, random_state=0, eval_every=None)
    model.iterations, model.gamma_threshold = 500, 1e-5
    gamma, _ = model.inference(documents[-20:])
    encoder = LdaEncoder(model.state.get_lambda().T, LdaSettings(concentration=4, iterations=500))
    np.testing.assert_allclose(encoder.encode(histories)[-20:], gamma / gamma.sum(axis=1, keepdims=True), atol=2e-3)


def test_a_topic_for_every_code_gains_nothing_on_independent_codes():
    """Scoring the codes that the mixture was inferred from would give a perplexity far below the 20 of chance."""
    random = np.random.default_rng(0)
    people = {n: [(day(2010, d), f"X:{random.integers(20)}") for d in range(4)] for n in range(300)}
    corpus = MemoryCorpus({"train": [histories_of(people)]})
    settings = LdaSettings(concentration=1)
    memorising = LdaEncoder(1 + 1000 * np.eye(len(corpus.vocabulary))[:, 1:], settings)
    assert completion_perplexity(memorising, corpus, "train", settings) > 20


def test_a_leftover_batch_of_one_person_does_not_take_over_the_topics():
    usual = histories_of({n: [(day(2010), "X:A" if n < 190 else "X:B")] for n in range(200)})
    corpus = MemoryCorpus({"train": [usual, histories_of({200: [(day(2010), "X:B")]})]})
    encoder, _ = fit("lda", corpus, topics=[2], iterations=5, epochs=2)
    _, a, b = encoder.pseudo_counts.sum(axis=1)
    assert b / (a + b) < 0.1


def test_a_code_that_the_first_batch_lacks_is_still_learned():
    batches = [histories_of({n: [(day(2010), f"X:{name}")] for n in range(50)}) for name in "AB"]
    encoder, journal = fit("lda", MemoryCorpus({"train": batches}), topics=[100], iterations=5, steps=6)
    learned = encoder.pseudo_counts.sum(axis=1) - encoder.pseudo_counts[0].sum()
    assert (learned[1:] > 20).all()
    assert "No validation person" in journal.notes[0]
