"""MLflow: runs, registered models, and what is kept with a model. Only aggregate figures go there."""

import logging
import math
import os
import re
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import Field

from phevec.errors import NotReady, SettingsError, SetupError
from phevec.modeling.embedded_store import EmbeddedStore
from phevec.modeling.methods import method_named
from phevec.modeling.model import Model
from phevec.settings import Place, Settings

log = logging.getLogger(__name__)

CHAMPION = "champion"
PREVIOUS = "previous"
_REFERENCE = re.compile(r"(?P<method>[^@/]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\d{1,9}))?")
_REQUIREMENTS = ("numpy", "pandas", "pyarrow", "pydantic", "safetensors", "scipy", "torch")
_FLUSH_SECONDS = 10


class MlflowSettings(Settings):
    """Where runs and models are kept. Credentials come from MLflow's own environment variables."""

    folder: Place = "mlflow"
    """Folder of the embedded store: a SQLite file and the artifacts."""
    tracking_uri: str | None = None
    """A tracking server to use instead of the embedded store."""
    experiment: str = "phevec"
    """The experiment that runs are logged to."""
    prefix: str = Field("", pattern=r"^[\w.-]*$")
    """Put before each registered model's name, where several warehouses share a server."""

    @property
    def uri(self) -> str:
        return self.tracking_uri or f"sqlite:///{self.folder}/mlflow.db"


@dataclass(frozen=True)
class ModelVersion:
    method: str
    version: int
    run_id: str
    aliases: tuple[str, ...]

    @property
    def model_id(self) -> str:
        return f"{self.method}/{self.version}"


class Run:
    """One MLflow run, as a method's `Journal`. Metrics are sent in batches."""

    def __init__(self, client: Any, run_id: str) -> None:
        self.run_id = run_id
        self.figures: dict[str, float] = {}
        self.notes: list[str] = []
        self._client = client
        self._pending: list[Any] = []
        self._flushed = time.monotonic()

    def curve(self, name: str, step: int, value: float) -> None:
        if math.isfinite(value):
            self._pending.append(_mlflow().entities.Metric(name, float(value), int(time.time() * 1000), step))
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()

    def figure(self, name: str, value: float) -> None:
        self.figures[name] = float(value)
        self.curve(name, 0, value)

    def note(self, text: str) -> None:
        log.info("%s", text)
        self.notes.append(text)
        self._client.set_tag(self.run_id, "mlflow.note.content", "\n\n".join(self.notes))

    def params(self, values: Mapping[str, Any]) -> None:
        """Nested mappings get dotted names."""
        params = [_mlflow().entities.Param(name, str(value)) for name, value in _flatten(values)]
        self._client.log_batch(self.run_id, params=params)

    def flush(self) -> None:
        self._client.log_batch(self.run_id, metrics=self._pending)
        self._pending, self._flushed = [], time.monotonic()


class Registry:
    def __init__(self, settings: MlflowSettings) -> None:
        self._settings = settings
        self._embedded = None if settings.tracking_uri else EmbeddedStore(Path(settings.folder))
        if self._embedded:
            self._embedded.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._client = _mlflow().MlflowClient(settings.uri, settings.uri)
            self._experiment_id = self._experiment()
        except _mlflow().MlflowException as error:
            # The library's message repeats the URI, which may hold a password.
            raise SetupError(
                f"MLflow's store cannot be used ({error.error_code}). Check the [mlflow] settings, that the server "
                "is up, and that the experiment has not been deleted."
            ) from None
        if self._embedded:
            self._embedded.relocate(settings.experiment)

    @contextmanager
    def run(self, name: str, params: Mapping[str, Any]) -> Iterator[Run]:
        run = Run(self._client, self._client.create_run(self._experiment_id, run_name=name).info.run_id)
        status = "FAILED"
        try:
            run.params(params)
            yield run
            status = "FINISHED"
        finally:
            run.flush()
            self._client.set_terminated(run.run_id, status)

    def register(self, model: Model, run: Run) -> ModelVersion:
        """Add a version. It becomes the champion if the method has none."""
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            model.save(Path(scratch, "phevec"))
            _mlflow().pyfunc.save_model(
                str(Path(scratch, "model")),
                loader_module="phevec.modeling.pyfunc",
                data_path=str(Path(scratch, "phevec")),
                # A local suffix such as +cu130 names a build that pip cannot find.
                pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in _REQUIREMENTS],
            )
            self._artifacts(run.run_id).log_artifacts(str(Path(scratch, "model")), "model")
        name = self._settings.prefix + model.method
        if self._aliases(model.method) is None:
            self._client.create_registered_model(name)
        source = f"{self._artifact_uri(run.run_id)}/model"
        created = self._client.create_model_version(name, source, run.run_id, tags={"build_id": model.build.build_id})
        if CHAMPION not in (self._aliases(model.method) or {}):
            self._client.set_registered_model_alias(name, CHAMPION, created.version)
        return self.resolve(f"{model.method}/{created.version}")

    def find(self, reference: str) -> ModelVersion | None:
        """The version that `name`, `name@alias` or `name/version` means now, if there is one."""
        parts = _REFERENCE.fullmatch(reference)
        if parts is None:
            raise SettingsError(f"{reference!r} is not a model. Write a method's name, name@alias or name/version.")
        method = method_named(parts["method"]).name
        aliases = self._aliases(method) or {}
        number = int(parts["version"]) if parts["version"] else aliases.get(parts["alias"] or CHAMPION)
        name = self._settings.prefix + method
        found = None if number is None else self._unless_missing(self._client.get_model_version, name, str(number))
        return None if found is None else _described(method, found, aliases)

    def resolve(self, reference: str) -> ModelVersion:
        found = self.find(reference)
        if found is None:
            method = re.split("[@/]", reference)[0]
            if numbers := ", ".join(str(entry.version) for entry in self.versions(method)):
                raise NotReady(f"There is no model {reference}. Name one of the versions of {method}: {numbers}.")
            raise NotReady(f"There is no model {reference} yet. Run `phevec train {method}` first.")
        return found

    def set_alias(self, model: ModelVersion, alias: str) -> None:
        self._client.set_registered_model_alias(self._settings.prefix + model.method, alias, str(model.version))

    def remove_alias(self, method: str, alias: str) -> None:
        self._client.delete_registered_model_alias(self._settings.prefix + method, alias)

    def versions(self, method: str) -> list[ModelVersion]:
        """Oldest first."""
        aliases = self._aliases(method)
        if aliases is None:
            return []
        found = self._client.search_model_versions(f"name = '{self._settings.prefix}{method}'")
        return sorted((_described(method, entry, aliases) for entry in found), key=lambda entry: entry.version)

    def load(self, model: ModelVersion) -> Model:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                return Model.load(Path(self._artifacts(model.run_id).download_artifacts("model/data/phevec", scratch)))
            except (OSError, _mlflow().MlflowException):
                place = self._artifact_uri(model.run_id)
                raise SetupError(f"The files of {model.model_id} are not at {place}. Put them back.") from None

    def params(self, model: ModelVersion) -> dict[str, str]:
        """Those of the run that registered it."""
        return self._client.get_run(model.run_id).data.params

    def attach(self, model: ModelVersion, name: str, content: bytes) -> None:
        """Keep a file that was fitted on this model's vectors, such as `probes/onset.safetensors`, with it."""
        path = Path("attached", name)
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, path.name)
            file.write_bytes(content)
            self._artifacts(model.run_id).log_artifact(str(file), path.parent.as_posix())

    def attachments(self, model: ModelVersion, folder: str) -> list[str]:
        """Names of the files attached under `folder`."""
        entries = self._artifacts(model.run_id).list_artifacts(Path("attached", folder).as_posix())
        return sorted(Path(entry.path).name for entry in entries if not entry.is_dir)

    def attachment(self, model: ModelVersion, name: str) -> bytes | None:
        path = Path("attached", name)
        if path.name not in self.attachments(model, Path(name).parent.as_posix()):
            return None
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self._artifacts(model.run_id).download_artifacts(path.as_posix(), scratch)).read_bytes()

    def _artifact_uri(self, run_id: str) -> str:
        return self._embedded.artifact_uri(run_id) if self._embedded else self._client.get_run(run_id).info.artifact_uri

    def _artifacts(self, run_id: str) -> Any:
        # The client's own artifact calls remember a place for each run id, which a site shares with its copy.
        return _mlflow().artifacts.get_artifact_repository(self._artifact_uri(run_id), self._settings.uri)

    def _experiment(self) -> str:
        if found := self._client.get_experiment_by_name(self._settings.experiment):
            return found.experiment_id
        artifacts = self._embedded.artifact_root if self._embedded else None
        return self._client.create_experiment(self._settings.experiment, artifacts)

    def _aliases(self, method: str) -> dict[str, int] | None:
        found = self._unless_missing(self._client.get_registered_model, self._settings.prefix + method)
        return None if found is None else {alias: int(number) for alias, number in found.aliases.items()}

    @staticmethod
    def _unless_missing(getter: Any, *arguments: str) -> Any:
        try:
            return getter(*arguments)
        except _mlflow().MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise


def _described(method: str, entry: Any, aliases: Mapping[str, int]) -> ModelVersion:
    number = int(entry.version)
    own = sorted((alias for alias in aliases if aliases[alias] == number), key=lambda alias: (alias != CHAMPION, alias))
    return ModelVersion(method, number, entry.run_id, tuple(own))


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


@cache
def _mlflow() -> Any:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    with warnings.catch_warnings(action="ignore"):
        import mlflow
        import mlflow.pyfunc

    return mlflow
