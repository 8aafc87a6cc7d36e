"""What `svd` and `nmf` share: a count matrix approximated as vectors times loadings."""

import numpy as np
from pydantic import Field

from phevec.modeling.method import Corpus, Encoder, Journal
from phevec.modeling.methods.counts import CountSettings, Weighting, count_matrix

FLOOR = 1e-6
"""Stands in for zero where a history shares nothing with the components, since a zero vector has no cosine."""


class FactorSettings(CountSettings):
    components: int = Field(50, ge=1, le=2048)
    """Length of a vector, unless there are fewer tokens."""


def component_count(corpus: Corpus, settings: FactorSettings, journal: Journal) -> int:
    tokens = len(corpus.vocabulary)
    if tokens < settings.components:
        journal.note(f"There are only {tokens} tokens, so vectors have {tokens} components, not {settings.components}.")
    return min(tokens, settings.components)


class FactorEncoder(Encoder):
    def __init__(self, loadings: np.ndarray, weighting: Weighting) -> None:
        """`loadings` has one row per token."""
        self._loadings = np.ascontiguousarray(loadings, dtype=np.float32)
        self._weighting = weighting

    @property
    def dimension(self) -> int:
        return self._loadings.shape[1]

    def token_vectors(self) -> np.ndarray:
        return self._loadings

    def arrays(self) -> dict[str, np.ndarray]:
        return {"loadings": self._loadings}

    def report(self, corpus: Corpus, journal: Journal) -> None:
        """The share of the test people's squared counts that their vectors reproduce."""
        loadings = self._loadings.astype(np.float64)
        gram = loadings.T @ loadings
        explained = total = 0.0
        for histories in corpus.stream("test"):
            counts, vectors = count_matrix(histories, self._weighting), self.encode(histories)
            # |X|² - |X - W Lᵀ|², expanded so that no dense matrix of people by tokens is formed.
            explained += np.sum(vectors * (2 * (counts @ loadings) - vectors @ gram))
            total += np.sum(counts.data.astype(np.float64) ** 2)
        if total:
            journal.figure("test_explained_share", explained / total)
