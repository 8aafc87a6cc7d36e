"""The rule that gives a vector its subtype."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from phevec.analytics.subtypes.gaussians import Gaussians
from phevec.analytics.subtypes.projection import Projection
from phevec.modeling.method import Vectors


@dataclass(frozen=True)
class Mixture:
    """A Gaussian mixture on principal components, in which a subtype is one component or several."""

    projection: Projection
    gaussians: Gaussians
    subtype_of: np.ndarray
    """Each component's subtype. Subtypes count from 1."""

    @classmethod
    def undivided(cls) -> Self:
        """Everyone is of subtype 1. It holds nothing that came from data."""
        return cls(Projection.empty(), Gaussians(np.ones(1), np.zeros((1, 0)), np.zeros((1, 0, 0))), np.ones(1, int))

    @property
    def count(self) -> int:
        return int(self.subtype_of.max())

    def probabilities(self, vectors: Vectors) -> np.ndarray:
        """By vector and subtype."""
        by_component = softmax(self.gaussians.log_terms(self.projection.scores(vectors)), axis=1)
        return np.minimum(by_component @ np.eye(self.count)[self.subtype_of - 1], 1)

    def assign(self, vectors: Vectors) -> np.ndarray:
        """Each vector's most probable subtype."""
        return self.probabilities(vectors).argmax(axis=1) + 1
