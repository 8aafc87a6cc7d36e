"""Principal components of dense or sparse vectors."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.decomposition import PCA

from phevec.modeling.method import Vectors

_DENSE_COLUMNS = 100


@dataclass(frozen=True)
class Projection:
    """Scores are `vectors[:, columns] @ axes - offset`, scaled so that the first has unit variance."""

    columns: np.ndarray
    axes: np.ndarray
    offset: np.ndarray
    variance_share: np.ndarray

    @classmethod
    def fit(cls, vectors: Vectors, dimensions: int, min_holders: int = 1) -> Self:
        """Up to `dimensions` components: none if the vectors are all alike.

        A sparse column is one code, so the loading of one that few people have would disclose them. It is left out.
        """
        holders = np.asarray((vectors != 0).sum(axis=0))
        columns = np.flatnonzero((holders >= min_holders) & (_spread(vectors) > 0))
        dimensions = min(dimensions, len(columns), vectors.shape[0] - 1)
        if dimensions < 1:
            return cls.empty()
        kept = vectors[:, columns].astype(np.float64)
        if not isinstance(kept, np.ndarray) and min(kept.shape) <= _DENSE_COLUMNS:
            kept = kept.toarray()
        found = PCA(dimensions, random_state=0).fit(kept)
        # Beyond the rank of the vectors there is only rounding error.
        real = found.explained_variance_ > 1e-10 * found.explained_variance_[0]
        axes = found.components_[real].T / np.sqrt(found.explained_variance_[0])
        return cls(columns, axes, found.mean_ @ axes, found.explained_variance_ratio_[real])

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros(0), np.zeros(0))

    @property
    def dimensions(self) -> int:
        return self.axes.shape[1]

    def scores(self, vectors: Vectors) -> np.ndarray:
        return vectors[:, self.columns] @ self.axes - self.offset


def _spread(vectors: Vectors) -> np.ndarray:
    spread = vectors.max(axis=0) - vectors.min(axis=0)
    return spread if isinstance(spread, np.ndarray) else spread.toarray().ravel()
