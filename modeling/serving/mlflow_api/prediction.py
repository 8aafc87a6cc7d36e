"""What stands between MLflow's `predict` and a loaded model: the shape of a request, and errors without its values."""

import os
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INTERNAL_ERROR, INVALID_PARAMETER_VALUE
from mlflow.pyfunc import PyFuncModel

from phevec.errors import InputError
from phevec.failures import explain


class RequestFailed(MlflowException, InputError):
    """MLflow's server sends this kind of error to the caller. Any other it logs, with its text."""

    @property
    def message(self) -> str:
        return str(self)

    @message.setter
    def message(self, _: str) -> None:
        """The server would put the whole request in front of it."""


@cache
def guard_predict(loader_module: str, as_frame: Callable[[Any], Any]) -> None:
    """Wrap `predict`, for the models of this loader alone.

    MLflow checks a request against the signature before a model sees it, and has no hook there. That check refuses
    plain lists of codes and Python's dates, and its errors quote the request.
    """
    unguarded = PyFuncModel.predict

    @wraps(unguarded)
    def predict(self: Any, data: Any, params: dict[str, Any] | None = None) -> Any:
        if self.loader_module != loader_module:
            return unguarded(self, data, params)
        try:
            return unguarded(self, as_frame(data), params)
        except Exception as error:
            is_about_params = isinstance(error, MlflowException) and "parameters" in error.message.lower()[:20]
            if is_about_params or (os.environ.get("PHEVEC_DEBUG") and not isinstance(error, InputError)):
                raise
            code = INVALID_PARAMETER_VALUE if isinstance(error, InputError) else INTERNAL_ERROR
            message = explain(error)[1]
        # Outside the handler, so that the first error is not kept as this one's context.
        raise RequestFailed(message, code)

    PyFuncModel.predict = predict
