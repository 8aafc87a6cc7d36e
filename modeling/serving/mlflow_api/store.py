"""The connection to MLflow's tracking store and registry, and what is done when either is away."""

import logging
import os
import time
import warnings
from collections.abc import Callable
from functools import cache, cached_property, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from phevec.errors import SetupError
from phevec.modeling.serving.embedded_store import EmbeddedStore
from phevec.modeling.settings import MlflowSettings

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5
_MISSING = ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND")
"""MLflow's own word, and Unity Catalog's."""


class Store:
    """MLflow is imported only to reach a server, or to write a run or an alias to the embedded store."""

    def __init__(self, settings: MlflowSettings) -> None:
        self.settings = settings
        self.embedded = None if settings.tracking_uri else EmbeddedStore(Path(settings.folder))
        """Where runs and their files are, unless a server has them."""
        self.is_remote = bool(settings.tracking_uri or settings.registry_uri)
        if self.embedded:
            self.embedded.relocate(settings.experiment)

    @cached_property
    def client(self) -> Any:
        if self.embedded:
            self.embedded.folder.mkdir(parents=True, exist_ok=True)
        return library().MlflowClient(self.settings.uri, self.settings.registry_uri or self.settings.uri)

    def experiment(self) -> str:
        """Its id. It is created if it is new. A registry that cannot be used is refused here, before any long work."""
        setting = "the [mlflow] settings, that the server is up, and that the experiment has not been deleted"
        try:
            if found := self.client.get_experiment_by_name(self.settings.experiment):
                experiment_id = found.experiment_id
            else:
                artifacts = self.embedded.artifact_root if self.embedded else None
                experiment_id = self.client.create_experiment(self.settings.experiment, artifacts)
            if self.settings.registry_uri:
                setting = "mlflow.registry_uri and mlflow.catalog_schema, and that the registry is up"
                unless_missing(self.client.get_registered_model, self.settings.registered_name("timeline"))
        except library().MlflowException as error:
            # The library's message repeats the URI, which may hold a password.
            raise SetupError(f"MLflow's store cannot be used ({error.error_code}). Check {setting}.") from None
        return experiment_id


class _UsesStore(Protocol):
    store: Store


_Owner = TypeVar("_Owner", bound=_UsesStore)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def retried(
    method: Callable[Concatenate[_Owner, _Arguments], _Result],
) -> Callable[Concatenate[_Owner, _Arguments], _Result]:
    """For a call that a job cannot do without: repeat it while the server is away, for up to `wait_seconds`."""

    @wraps(method)
    def call(self: _Owner, /, *arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        if not self.store.is_remote:
            return method(self, *arguments, **named)
        wait_seconds = self.store.settings.wait_seconds
        deadline = time.monotonic() + wait_seconds
        while True:
            try:
                return method(self, *arguments, **named)
            except (OSError, library().MlflowException) as error:
                if (status := http_status(error)) in (401, 403):
                    raise SetupError(
                        f"MLflow's server refused this user (HTTP {status}). Check the login, and run it again."
                    ) from None
                if not is_outage(error):
                    if isinstance(error, OSError) or os.environ.get("PHEVEC_DEBUG"):
                        raise
                    raise SetupError(
                        f"MLflow refused the step `{method.__name__}` ({error.error_code}). Check the [mlflow] "
                        "settings. PHEVEC_DEBUG=1 shows its message, which may hold a password."
                    ) from None
                if time.monotonic() >= deadline:
                    raise SetupError(
                        f"MLflow's server has been away for over {wait_seconds:g} seconds (setting "
                        "mlflow.wait_seconds). Run the command again when it is back."
                    ) from None
                log.warning("Waiting for MLflow's server")
                time.sleep(_RETRY_SECONDS)

    return call


def unless_missing(getter: Any, *arguments: str) -> Any:
    try:
        return getter(*arguments)
    except library().MlflowException as error:
        if error.error_code in _MISSING:
            return None
        raise


def http_status(error: Any) -> int | None:
    """MLflow gives 500 for a server that does not answer. Files go through `requests`, whose errors are OSErrors."""
    if isinstance(error, OSError):
        return None if error.errno else getattr(getattr(error, "response", None), "status_code", 500)
    return error.get_http_status_code()


def is_outage(error: Exception) -> bool:
    status = http_status(error) or 0
    return status >= 500 or status == 429


@cache
def library() -> Any:
    """The module `mlflow`, quiet and without telemetry."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    with warnings.catch_warnings(action="ignore"):
        import mlflow
        import mlflow.pyfunc

    return mlflow
