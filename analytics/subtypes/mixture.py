"""The rule that gives a case its subtype."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from scipy.special import softmax

from phevec.analytics.subtypes.cases import Holdings
from phevec.analytics.subtypes.gaussians import Gaussians
from phevec.analytics.subtypes.markers import Markers, has_markers
from phevec.analytics.subtypes.projection import Projection
from phevec.modeling.method import Vectors


@dataclass(frozen=True)
class Mixture:
    """A Gaussian mixture on principal components, in which a subtype is one component or several."""

    projection: Projection
    gaussians: Gaussians
    subtype_of: np.ndarray
    """Each component's subtype. Subtypes count from 1."""
    markers: Markers = field(default_factory=list)
    """If there are any, one for each component. A case that has some is in one of theirs."""

    @classmethod
    def undivided(cls) -> Self:
        """Everyone is of subtype 1. It holds nothing that came from data."""
        return cls(Projection.empty(), Gaussians(np.ones(1), np.zeros((1, 0)), np.zeros((1, 0, 0))), np.ones(1, int))

    @property
    def count(self) -> int:
        return int(self.subtype_of.max())

    def probabilities(self, vectors: Vectors, held: Holdings | None = None) -> np.ndarray:
        """By case and subtype. With markers, it needs the cases' phecodes."""
        terms = self.gaussians.log_terms(self.projection.scores(vectors))
        if self.markers:
            if held is None:
                raise ValueError("subtypes with markers are assigned without the cases' phecodes")
            has = has_markers(held, self.markers)
            terms = np.where(has == has.max(axis=1, keepdims=True), terms, -np.inf)
        return np.minimum(softmax(terms, axis=1) @ np.eye(self.count)[self.subtype_of - 1], 1)

    def assign(self, vectors: Vectors, held: Holdings | None = None) -> np.ndarray:
        """Each case's most probable subtype."""
        return self.probabilities(vectors, held).argmax(axis=1) + 1
