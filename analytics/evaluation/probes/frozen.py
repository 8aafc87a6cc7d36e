"""Fitted probes as one safetensors file, which scores people anywhere with only its model beside it."""

import json
from dataclasses import dataclass, replace
from datetime import date
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError
from scipy import sparse
from scipy.special import expit

from phevec.analytics.evaluation.probes.covariates import Covariates
from phevec.analytics.evaluation.probes.design import Vectors
from phevec.analytics.evaluation.probes.fitting import Columns, Scorer
from phevec.analytics.evaluation.probes.learners import SCORERS
from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.errors import InputError
from phevec.formats import require_format

FORMAT_VERSION = 2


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
    kind: str = "linear"


@dataclass(frozen=True)
class Probes:
    origin: Origin
    targets: tuple[str, ...]
    covariates: Covariates
    fitted: Scorer

    @staticmethod
    def file_name(task: str) -> str:
        return f"probes/{task}.safetensors"

    def only(self, targets: tuple[str, ...]) -> Self:
        return replace(self, targets=targets, fitted=self.fitted.only(list(map(self.targets.index, targets))))

    def logits(self, rows: pd.DataFrame, vectors: Vectors | None) -> np.ndarray:
        """Rows by targets. `rows` has the columns that `Covariates` reads; `demographics` needs no vectors."""
        return self.fitted.logits(Columns(self.covariates.matrix(rows), vectors))

    def fits(self, dimension: int) -> bool:
        """Whether it gives each target a score from vectors of this length."""
        blank = Columns(np.zeros((1, self.covariates.width), np.float32), sparse.csr_array((1, dimension), dtype="f"))
        try:
            return bool(self.targets) and self.fitted.logits(blank).shape == (1, len(self.targets))
        except (IndexError, ValueError):
            return False

    def risks(self, rows: pd.DataFrame, vectors: Vectors | None) -> np.ndarray:
        return expit(self.logits(rows, vectors))

    def to_bytes(self) -> bytes:
        kind = next(name for name, scorer in SCORERS.items() if isinstance(self.fitted, scorer))
        description = _Description(origin=self.origin, targets=self.targets, covariates=self.covariates, kind=kind)
        text = np.frombuffer(description.model_dump_json().encode(), np.uint8)
        return safetensors.numpy.save({"description": text, **self.fitted.arrays()})

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            arrays = safetensors.numpy.load(content)
            values = json.loads(arrays["description"].tobytes())
            require_format("The file of probes", values["format_version"], FORMAT_VERSION)
            found = _Description.model_validate(values)
            return cls(found.origin, found.targets, found.covariates, SCORERS[found.kind].from_arrays(arrays))
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise InputError("The file of probes is damaged. Run `phevec evaluate` again to fit new ones.") from None
