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
from phevec.analytics.evaluation.probes.design import Columns, Vectors
from phevec.analytics.evaluation.probes.fitting import Scorer
from phevec.analytics.evaluation.probes.hazards import Hazards
from phevec.analytics.evaluation.probes.learners import SCORERS, kind_of
from phevec.analytics.evaluation.settings import EvaluateSettings, StudySettings
from phevec.errors import InputError
from phevec.formats import require_format

FORMAT_VERSION = 2
_HAZARDS = "hazards"


class Origin(BaseModel, frozen=True):
    """Where probes come from, which is also what it takes to label people in the same way elsewhere."""

    model_id: str
    analysis_id: str
    build_id: str
    phecode_map_hash: str
    task: str
    index_date: date | None
    """A study has seen this site's entries up to that day. One from another site has seen none."""
    settings: StudySettings | EvaluateSettings
    auroc: dict[str, tuple[float, float]] = {}
    """For a study, each target's AUROC on test people and its standard error, which a later check is held to."""
    kit: str | None = None
    """For an imported study, the id of its kit and its name there."""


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
    fitted: Scorer | Hazards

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
        kind = _HAZARDS if isinstance(self.fitted, Hazards) else kind_of(self.fitted)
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
            kind = Hazards if found.kind == _HAZARDS else SCORERS[found.kind]
            return cls(found.origin, found.targets, found.covariates, kind.from_arrays(arrays))
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise InputError("The file of probes is damaged. Run its evaluation or study again.") from None
