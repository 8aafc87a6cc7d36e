"""Everyone has codes A and B among some others, and only which came first decides next year's outcome."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from phevec.modeling.training.in_memory import MemoryCorpus
from tests.modeling.methods.corpora import day, fit
from tests.people import histories_of

PEOPLE, TRAINING = 1600, 800
BERT = {
    "layers": 2,
    "width": 32,
    "heads": 2,
    "feed_forward": 32,
    "batch_codes": 300,
    "learning_rate": 3e-3,
    "steps": 150,
}


@pytest.fixture(scope="module")
def auroc():
    """Of a probe fitted on the training people's vectors at the end of 2015, on the other people."""
    random = np.random.default_rng(0)
    past, whole, outcome = {}, {}, []
    for person in range(PEOPLE):
        others = [f"X:{number}" for number in random.integers(10, size=random.integers(1, 5))]
        codes = random.permutation(["X:A", "X:B", *others]).tolist()
        dates = np.sort(random.choice(365, size=len(codes), replace=False))
        outcome.append(codes.index("X:A") < codes.index("X:B"))
        past[person] = [(day(2015, offset), name) for offset, name in zip(dates, codes, strict=True)]
        whole[person] = [*past[person], (day(2016, 100), "X:ill" if outcome[-1] else "X:well")]
    corpus = MemoryCorpus({"train": [histories_of(whole).take(np.arange(TRAINING))]})

    def score(name, **settings):
        encoder, _ = fit(name, corpus, **settings)
        vectors = encoder.encode(corpus.vocabulary.tokenize(histories_of(past)))
        probe = make_pipeline(StandardScaler(with_mean=not encoder.is_sparse), LogisticRegression(max_iter=1000))
        probe.fit(vectors[:TRAINING], outcome[:TRAINING])
        return roc_auc_score(outcome[TRAINING:], probe.decision_function(vectors[TRAINING:]))

    return score


@pytest.mark.parametrize("name", ["behrt", "med-bert", "ehr-bert"])
def test_the_berts_find_the_order(auroc, name):
    assert auroc(name, **BERT) > 0.9


def test_indicators_do_not(auroc):
    # Three standard errors of an AUROC on 800 people.
    assert auroc("indicators") == pytest.approx(0.5, abs=0.06)
