"""`svd`: the leading singular vectors of the count matrix, by subspace iteration over the stream."""

import numpy as np
from pydantic import Field

from phevec.histories import Histories
from phevec.modeling.method import Corpus, Encoder, Journal, Method
from phevec.modeling.methods.counts import Weighting, count_matrix
from phevec.modeling.methods.factors import FLOOR, FactorEncoder, FactorSettings, component_count
from phevec.progress import tracked


class SvdSettings(FactorSettings):
    """Truncated singular value decomposition, not centred."""

    epochs: int = Field(6, ge=2)
    """Passes over the training people. Each brings the components closer to the exact ones."""


class SvdEncoder(FactorEncoder):
    def encode(self, histories: Histories) -> np.ndarray:
        return count_matrix(histories, self._weighting) @ self._loadings


def _gram_times(corpus: Corpus, weighting: Weighting, basis: np.ndarray) -> np.ndarray:
    """XᵀX times `basis`, in one pass over the training people's counts X."""
    product = np.zeros_like(basis)
    for histories in corpus.stream("train"):
        counts = count_matrix(histories, weighting)
        product += counts.T @ (counts @ basis)
    return product


def _fit(corpus: Corpus, settings: SvdSettings, journal: Journal) -> Encoder:
    components, tokens = component_count(corpus, settings, journal), len(corpus.vocabulary)
    # Twice the directions needed: codes have a flat spectrum, on which a tight subspace converges slowly.
    product = np.random.default_rng(settings.seed).standard_normal((tokens, min(2 * components, tokens)))
    for _ in tracked(range(settings.epochs), "Training svd", "epochs", advice="Fewer methods.svd.epochs shorten it."):
        basis = np.linalg.qr(product).Q
        product = _gram_times(corpus, settings.weighting, basis)
    rotation = np.linalg.eigh(basis.T @ product).eigenvectors[:, ::-1]
    loadings = basis @ rotation[:, :components]
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(components)])
    # The first singular vector of counts has no negative entry. With none at zero either, no history maps to zero.
    loadings[:, 0] = np.maximum(np.abs(loadings[:, 0]), FLOOR)
    encoder = SvdEncoder(loadings, settings.weighting)
    encoder.report(corpus, journal)
    return encoder


SVD = Method("svd", SvdSettings, _fit, lambda _, own, arrays: SvdEncoder(arrays["loadings"], own.weighting))
