"""Write a model in MLflow's format: its files, code, requirements, signature and example."""

import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from phevec.modeling.serving.mlflow_api.store import library
from phevec.modeling.serving.servable import Servable


def save(servable: Servable, folder: Path) -> None:
    mlflow, code = library(), servable.code
    types = mlflow.types.schema
    inputs = [types.ColSpec(_type(kind), name, name in servable.required) for name, kind in servable.inputs.items()]
    outputs = [types.ColSpec(_type(kind), name) for name, kind in servable.outputs.items()]
    params = [
        types.ParamSpec(name, "string", default, (-1,) if isinstance(default, list) else None)
        for name, default in servable.params.items()
    ]
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=code.name_of(servable.loader),
            data_path=_written(servable.files, Path(scratch, "phevec")),
            code_paths=[_written(code.files, Path(scratch, code.package))],
            pip_requirements=code.requirements,
            signature=mlflow.models.ModelSignature(
                types.Schema(inputs), types.Schema(outputs), types.ParamSchema(params)
            ),
            input_example=pd.DataFrame([servable.example]),
            # MLflow would otherwise add the uv.lock of the working directory, and install from that.
            uv_project_path=scratch,
        )


def _written(files: Mapping[str, bytes], folder: Path) -> str:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return str(folder)


def _type(kind: Any) -> Any:
    types = library().types.schema
    if isinstance(kind, list):
        return types.Array(_type(kind[0]))
    if isinstance(kind, str):
        return types.AnyType() if kind == "any" else types.DataType[kind]
    if str in kind:
        return types.Map(_type(kind[str]))
    return types.Object([types.Property(name, _type(own), required=False) for name, own in kind.items()])
