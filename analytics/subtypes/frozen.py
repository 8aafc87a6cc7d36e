"""Fitted subtypes as one JSON file, kept with the model so that new patients and other sites get the same ones."""

from collections.abc import Mapping
from typing import Any, Self
from urllib.parse import quote, unquote

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from phevec.analytics.subtypes.gaussians import Gaussians
from phevec.analytics.subtypes.mixture import Mixture
from phevec.analytics.subtypes.projection import Projection
from phevec.analytics.subtypes.search import Evidence
from phevec.analytics.subtypes.strata import Strata
from phevec.analytics.subtypes.verdict import Verdict
from phevec.errors import InputError
from phevec.formats import require_format

FORMAT_VERSION = 2
FOLDER = "subtypes"


def file_name(phecode: str) -> str:
    """A phecode from a user's own map may hold any character."""
    return quote(phecode, safe="").replace("%", "=") + ".json"


def phecode_of(name: str) -> str:
    return unquote(name.removesuffix(".json").replace("=", "%"))


def as_lists(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return {name: array.tolist() for name, array in arrays.items()}


class _Header(BaseModel):
    format_version: int = FORMAT_VERSION


class _FrozenProjection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    columns: list[int]
    axes: list[list[float]]
    offset: list[float]
    variance_share: list[float]

    @property
    def projection(self) -> Projection:
        axes = np.reshape(self.axes, (len(self.columns), len(self.offset)))
        return Projection(np.array(self.columns, np.int64), axes, np.array(self.offset), np.array(self.variance_share))


class FrozenStrata(_FrozenProjection):
    """Each list has one entry for each axis."""

    cuts: list[list[float]]
    labels: list[list[str]]
    stability: list[list[float]]
    min_stability: float
    low_ends: list[str]
    high_ends: list[str]

    @property
    def rule(self) -> Strata:
        return Strata(self.projection, np.array(self.cuts))

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        axes, cuts = self.rule.cuts.shape
        by_axis = {len(one) for one in (self.offset, self.variance_share, self.low_ends, self.high_ends)}
        if by_axis != {axes} or {np.shape(self.labels), np.shape(self.stability)} != {(axes, cuts + 1)}:
            raise ValueError("the strata do not match the axes")
        return self


class FrozenSubtypes(_FrozenProjection, _Header):
    """No figure in it rests on fewer people than the minimum cell size of the site that fitted it."""

    phecode: str
    analysis_id: str
    phecode_map_hash: str
    landmark_years: int
    verdict: Verdict
    labels: list[str]
    evidence: Evidence
    weights: list[float]
    means: list[list[float]]
    covariances: list[list[list[float]]]
    subtype_of: list[int]
    markers: list[list[str]] = []
    strata: FrozenStrata | None = None

    @property
    def mixture(self) -> Mixture:
        components, dimensions = len(self.weights), len(self.offset)
        gaussians = Gaussians(
            np.array(self.weights),
            np.reshape(self.means, (components, dimensions)),
            np.reshape(self.covariances, (components, dimensions, dimensions)),
        )
        return Mixture(self.projection, gaussians, np.reshape(self.subtype_of, components), self.markers)

    @model_validator(mode="after")
    def _is_a_mixture(self) -> Self:
        # NumPy's errors for a wrong shape and for a matrix that is no covariance are both ValueErrors.
        np.linalg.cholesky(self.mixture.gaussians.covariances)
        if min(self.weights) <= 0 or set(self.subtype_of) != set(range(1, len(self.labels) + 1)):
            raise ValueError("the components do not match the subtypes")
        if len(self.markers) not in (0, len(self.weights)):
            raise ValueError("the components do not match the markers")
        return self

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, content: bytes, phecode: str, dimension: int) -> Self:
        """`dimension` is the length of the vectors that it will be applied to."""
        damaged = InputError(
            f"The stored subtypes of {phecode} are damaged, or belong to another model. Fit them again."
        )
        try:
            version = _Header.model_validate_json(content).format_version
            require_format(f"The stored mixture of {phecode}", version, FORMAT_VERSION)
            frozen = cls.model_validate_json(content)
        except (ValidationError, OverflowError):
            raise damaged from None
        columns = frozen.columns + (frozen.strata.columns if frozen.strata else [])
        if frozen.phecode != phecode or not all(0 <= column < dimension for column in columns):
            raise damaged
        return frozen
