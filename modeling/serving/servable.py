"""What goes into a registered version, so that MLflow can load and serve it anywhere."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from phevec.modeling.methods import METHODS
from phevec.modeling.model import Model
from phevec.modeling.serving.carried_code import CarriedCode, carried_code
from phevec.modeling.serving.request import EXAMPLE, HISTORY_COLUMNS, vector_column

_GUARD = "phevec.modeling.serving.mlflow_api.prediction"
"""A loader imports it once MLflow calls, and so not at its top."""
_IMPORTED_TO_ENCODE = {"doc2vec": ("gensim",), "nmf": ("sklearn",)}
"""The libraries that a method imports only when it encodes, besides SciPy."""


@dataclass(frozen=True)
class Servable:
    """A column's type is the name of one of MLflow's, `[type]`, `{str: type}` for a map, or `{name: type, ...}`."""

    model: Model
    loader: str
    """The module with `_load_pyfunc`."""
    inputs: Mapping[str, Any]
    required: tuple[str, ...]
    outputs: Mapping[str, Any]
    params: Mapping[str, str | list[str]]
    """With their defaults."""
    example: Mapping[str, Any]
    other_files: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def files(self) -> dict[str, bytes]:
        return self.model.to_files() | dict(self.other_files)

    @property
    def code(self) -> CarriedCode:
        method = self.model.method
        declared_in = f"phevec.modeling.methods.{METHODS[method].partition(':')[0]}"
        modules = (self.loader, _GUARD, declared_in, type(self.model.encoder).__module__)
        return carried_code(modules, ("scipy", *_IMPORTED_TO_ENCODE.get(method, ())))

    @property
    def digest(self) -> str:
        """Equal for two that would be saved alike."""
        files = {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}
        return hashlib.sha256(repr((files, self.code.package, self.code.requirements)).encode()).hexdigest()


def encoder_of(model: Model) -> Servable:
    """The model as `train` registers it: histories in, vectors out."""
    required = ("codes", "dates", "birth_date") if model.encoder.reads_age else ("codes",)
    outputs, params = vector_column(model), {"output": "vectors"}
    return Servable(model, "phevec.modeling.pyfunc", HISTORY_COLUMNS, required, outputs, params, EXAMPLE)
