"""`counts`, `indicators` and `tf-idf`: one sparse column per token. Other bag-of-codes methods start from counts."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np

from phevec.histories import Histories
from phevec.modeling.method import Corpus, Encoder, Journal, Method, MethodSettings, unfitted
from phevec.modeling.vocabulary import Vocabulary

if TYPE_CHECKING:
    from scipy import sparse

Weighting = Literal["log", "raw", "binary"]
_LEAST_WEIGHT = 0.01


class CountSettings(MethodSettings):
    """How dates with a code become a number."""

    weighting: Weighting = "log"
    """`log` for log(1 + dates), `raw` for the number of dates, `binary` for present or not."""


def count_matrix(histories: Histories, weighting: Weighting = "raw") -> "sparse.csr_array":
    """People by tokens, from the number of dates on which each has each."""
    from scipy import sparse

    ones = np.ones(len(histories.token), dtype=np.float32)
    # Summing duplicates sorts in place, and the histories' own arrays must keep their date order.
    counts = sparse.csr_array(
        (ones, histories.token, histories.offsets), shape=(len(histories), len(histories.names)), copy=True
    )
    counts.sum_duplicates()
    if weighting == "log":
        return counts.log1p()
    return counts.sign() if weighting == "binary" else counts


class CountEncoder(Encoder):
    is_sparse = True

    def __init__(self, vocabulary: Vocabulary, weighting: Weighting) -> None:
        self._tokens = len(vocabulary)
        self._weighting = weighting

    @property
    def dimension(self) -> int:
        return self._tokens

    def encode(self, histories: Histories) -> "sparse.csr_array":
        return count_matrix(histories, self._weighting)


class TfIdfEncoder(CountEncoder):
    """Log counts, times the log of one over the share of training people who have the token."""

    def __init__(self, vocabulary: Vocabulary, _: MethodSettings, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(vocabulary, "log")
        self._weights = arrays["weights"].reshape(len(vocabulary))

    def encode(self, histories: Histories) -> "sparse.csr_array":
        vectors = super().encode(histories)
        vectors.data *= self._weights[vectors.indices]
        return vectors

    def arrays(self) -> dict[str, np.ndarray]:
        return {"weights": self._weights}


def _fit_tf_idf(corpus: Corpus, settings: MethodSettings, _: Journal) -> TfIdfEncoder:
    """An exact weight would give back a count. Two unknown codes are seldom the same, so their token has the least."""
    holders = np.array(corpus.vocabulary.people)
    weights = np.log(corpus.people("train") / np.maximum(holders, 1)).round(1) * (holders > 0)
    return TfIdfEncoder(corpus.vocabulary, settings, {"weights": np.maximum(weights, _LEAST_WEIGHT, dtype=np.float32)})


TF_IDF = Method("tf-idf", MethodSettings, _fit_tf_idf, TfIdfEncoder)
COUNTS = unfitted("counts", CountSettings, lambda vocabulary, settings: CountEncoder(vocabulary, settings.weighting))
INDICATORS = unfitted("indicators", MethodSettings, lambda vocabulary, _: CountEncoder(vocabulary, "binary"))
