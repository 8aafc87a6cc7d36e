"""Fitted probes as one safetensors file, which scores people anywhere with only its model beside it."""

import json
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError
from scipy.special import expit

from phevec.analytics.evaluation.probes.covariates import Covariates
from phevec.analytics.evaluation.probes.design import Vectors
from phevec.analytics.evaluation.probes.fitting import Columns
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.errors import InputError
from phevec.formats import require_format

FORMAT_VERSION = 1


class Origin(BaseModel, frozen=True):
    """Where probes come from, which is also what it takes to label people in the same way elsewhere."""

    model_id: str
    analysis_id: str
    build_id: str
    phecode_map_hash: str
    task: str
    index_date: date
    settings: EvaluateSettings


class _Description(BaseModel):
    format_version: int = FORMAT_VERSION
    origin: Origin
    targets: tuple[str, ...]
    covariates: Covariates


@dataclass(frozen=True)
class Probes:
    origin: Origin
    targets: tuple[str, ...]
    covariates: Covariates
    weights: np.ndarray
    """One column per target, with rows for the intercept, the covariates and the vector."""
    strength: np.ndarray
    """Each target's penalty, as a multiple of the vectors' total variance."""

    def __post_init__(self) -> None:
        rows, columns = self.weights.shape
        fits = rows > self.covariates.width and self.strength.shape == (columns,) == (len(self.targets),)
        if not (fits and np.isfinite(self.weights).all()):
            raise ValueError("the weights are not finite, or do not match the targets and covariates")

    @staticmethod
    def file_name(task: str) -> str:
        return f"probes/{task}.safetensors"

    def only(self, targets: tuple[str, ...]) -> Self:
        columns = [self.targets.index(target) for target in targets]
        return type(self)(self.origin, targets, self.covariates, self.weights[:, columns], self.strength[columns])

    def logits(self, rows: pd.DataFrame, vectors: Vectors | None) -> np.ndarray:
        """Rows by targets. `rows` has the columns that `Covariates` reads; `demographics` needs no vectors."""
        return Columns(self.covariates.matrix(rows), vectors).logits(self.weights)

    def risks(self, rows: pd.DataFrame, vectors: Vectors | None) -> np.ndarray:
        return expit(self.logits(rows, vectors))

    def to_bytes(self) -> bytes:
        description = _Description(origin=self.origin, targets=self.targets, covariates=self.covariates)
        arrays = {
            "description": np.frombuffer(description.model_dump_json().encode(), np.uint8),
            "weights": np.ascontiguousarray(self.weights),
            "strength": self.strength,
        }
        return safetensors.numpy.save(arrays)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            arrays = safetensors.numpy.load(content)
            values = json.loads(arrays["description"].tobytes())
            require_format("The file of probes", values["format_version"], FORMAT_VERSION)
            found = _Description.model_validate(values)
            return cls(found.origin, found.targets, found.covariates, arrays["weights"], arrays["strength"])
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise InputError("The file of probes is damaged. Run `phevec evaluate` again to fit new ones.") from None
