"""What a model's inputs and vectors looked like in training, and how far new ones have moved from that."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from phevec.histories import Histories
from phevec.modeling.method import Encoder
from phevec.modeling.vocabulary import Vocabulary

_SAMPLE = 2000
"""People encoded, which puts the noise in a drift near 0.02."""


@dataclass(frozen=True)
class TrainingProfile:
    unknown_share: float
    """Of all training events, those whose code the model does not know."""
    sample: int
    """Training people behind `mean` and `spread`."""
    mean: list[float]
    spread: float
    """Root mean squared distance of a vector from the mean."""

    @classmethod
    def of(cls, encoder: Encoder, vocabulary: Vocabulary, training: Iterable[Histories], unknown_share: float) -> Self:
        """`training` holds source codes, in batches that each are a random sample. Only the first are read."""
        total, squares, sample = np.zeros(encoder.dimension), 0.0, 0
        for batch in training:
            vectors = encoder.encode(vocabulary.tokenize(batch)).astype(np.float64)
            sample += len(batch)
            total += vectors.sum(axis=0)
            squares += float((vectors**2).sum())
            if sample >= _SAMPLE:
                break
        mean = total / sample
        variance = squares / sample - float(mean @ mean)
        return cls(unknown_share, sample, mean.tolist(), max(variance, 1e-12) ** 0.5)

    def drift(self, mean: np.ndarray) -> float:
        """How far a mean vector lies from training's, in units of the spread between people."""
        return float(np.linalg.norm(mean - np.array(self.mean)) / self.spread)
