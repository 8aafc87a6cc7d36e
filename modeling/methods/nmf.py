"""`nmf`: non-negative factors of the count matrix, by scikit-learn's online updates."""

import numpy as np
from pydantic import Field

from phevec.histories import Histories
from phevec.modeling.method import Corpus, Encoder, Journal, Method
from phevec.modeling.methods.batches import step_batches
from phevec.modeling.methods.counts import count_matrix
from phevec.modeling.methods.factors import FLOOR, FactorEncoder, FactorSettings, component_count

_SWEEPS = 20
# scikit-learn's default of 0.7 applies per batch here, and would fit the last few batches alone.
_FORGET_FACTOR = 0.9


class NmfSettings(FactorSettings):
    """Non-negative matrix factorisation under squared error."""

    batch_size: int = Field(2048, ge=1)
    """Most people in one update."""
    epochs: int = Field(100, ge=1)
    """Most passes over the training people."""
    steps: int = Field(2000, ge=1)
    """Most updates."""


class NmfEncoder(FactorEncoder):
    def encode(self, histories: Histories) -> np.ndarray:
        from sklearn.decomposition import non_negative_factorization

        # `transform` starts from the batch's mean and stops on the batch's error, so neighbours would change a vector.
        # Coordinate descent starts from zero, and with no tolerance takes the same sweeps for everyone.
        vectors, _, _ = non_negative_factorization(
            count_matrix(histories, self._weighting).astype(np.float64),
            H=self._loadings.T.astype(np.float64),
            update_H=False,
            solver="cd",
            tol=0,
            max_iter=_SWEEPS,
        )
        return np.maximum(vectors, FLOOR).astype(np.float32)


def _fit(corpus: Corpus, settings: NmfSettings, journal: Journal) -> Encoder:
    from sklearn.decomposition import MiniBatchNMF

    components = component_count(corpus, settings, journal)
    model = MiniBatchNMF(
        components, batch_size=settings.batch_size, forget_factor=_FORGET_FACTOR, random_state=settings.seed
    )
    for histories in step_batches(corpus, settings.batch_size, settings.seed, settings.epochs, settings.steps, "nmf"):
        model.partial_fit(count_matrix(histories, settings.weighting).astype(np.float64))
        # Updates multiply, so a token that many batches lack would reach zero and never come back.
        np.maximum(model.components_, FLOOR, out=model.components_)
    # Unit length puts a component's whole weight in the vectors, as in `svd`.
    loadings = model.components_.T / np.linalg.norm(model.components_, axis=1)
    encoder = NmfEncoder(loadings, settings.weighting)
    encoder.report(corpus, journal)
    return encoder


NMF = Method("nmf", NmfSettings, _fit, lambda _, own, arrays: NmfEncoder(arrays["loadings"], own.weighting))
