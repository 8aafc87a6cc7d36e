"""Deep Patient's vectors: the units of the last autoencoder."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse
from scipy.special import expit

from phevec.histories import Histories
from phevec.modeling.method import Encoder, Vectors
from phevec.modeling.methods.counts import count_matrix
from phevec.modeling.methods.deep_patient.settings import DeepPatientSettings
from phevec.modeling.vocabulary import Vocabulary

_LOWEST_LOGIT = -30


def scaled_counts(histories: Histories) -> sparse.csr_array:
    """Counts as n / (n + 1). Dividing by a token's largest count would let one person set, and reveal, its scale."""
    counts = count_matrix(histories)
    counts.data /= counts.data + 1
    return counts


class DeepPatientEncoder(Encoder):
    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        """`arrays` holds `weight_N` and `bias_N` for each layer, from 1. With no layer, vectors are the inputs."""
        self._arrays = dict(arrays)
        self._layers = [(arrays[f"weight_{n}"], arrays[f"bias_{n}"]) for n in range(1, len(arrays) // 2 + 1)]

    @property
    def dimension(self) -> int:
        return len(self._layers[-1][1])

    def encode(self, histories: Histories) -> np.ndarray:
        units: Vectors = scaled_counts(histories)
        for weight, bias in self._layers:
            # The floor keeps a saturated unit from rounding to zero.
            units = expit(np.maximum(units @ weight + bias, _LOWEST_LOGIT))
        return units if isinstance(units, np.ndarray) else units.toarray()

    def token_vectors(self) -> np.ndarray:
        return self._layers[0][0]

    def arrays(self) -> dict[str, np.ndarray]:
        return self._arrays

    def with_layer(self, weight: np.ndarray, bias: np.ndarray) -> "DeepPatientEncoder":
        number = len(self._layers) + 1
        return DeepPatientEncoder(self._arrays | {f"weight_{number}": weight, f"bias_{number}": bias})


def restore(vocabulary: Vocabulary, settings: DeepPatientSettings, arrays: Mapping[str, np.ndarray]) -> Encoder:
    return DeepPatientEncoder(arrays)
