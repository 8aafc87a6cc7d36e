"""MLflow: runs, registered models, and what is kept with a model. Only aggregate figures go there."""

import logging
import os
import re
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property, wraps
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from phevec.errors import NotReady, SettingsError, SetupError
from phevec.modeling.methods import require_method
from phevec.modeling.serving.embedded_store import EmbeddedStore
from phevec.modeling.serving.outbox import Attachment, Item, Outbox
from phevec.modeling.serving.run import Run, RunRecord, milliseconds
from phevec.modeling.settings import MlflowSettings

if TYPE_CHECKING:
    from phevec.modeling.model import Model

log = logging.getLogger(__name__)

CHAMPION = "champion"
PREVIOUS = "previous"
_REFERENCE = re.compile(r"(?P<method>[^@/]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\d{1,9}))?")
_REQUIREMENTS = ("numpy", "pandas", "pyarrow", "pydantic", "safetensors", "scipy", "torch")
_MODEL_FILES = "model/data/phevec"
_RETRY_SECONDS = 5
_BACKOFF_FACTOR = 20
"""After a failed call, logging pauses for this many times as long as the call took."""
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class ModelVersion:
    method: str
    version: int
    run_id: str
    aliases: tuple[str, ...]

    @property
    def model_id(self) -> str:
        return f"{self.method}/{self.version}"


class LoadedModel(NamedTuple):
    version: ModelVersion
    model: "Model"

    @property
    def model_id(self) -> str:
        return self.version.model_id


def _retried(
    method: Callable[Concatenate["Registry", _Arguments], _Result],
) -> Callable[Concatenate["Registry", _Arguments], _Result]:
    """For a call that a job cannot do without: repeat it while the server is away, for up to `wait_seconds`."""

    @wraps(method)
    def call(self: "Registry", /, *arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        if self._embedded:
            return method(self, *arguments, **named)
        deadline = time.monotonic() + self._settings.wait_seconds
        while True:
            try:
                return method(self, *arguments, **named)
            except (OSError, _mlflow().MlflowException) as error:
                if (status := _http_status(error)) in (401, 403):
                    raise SetupError(
                        f"MLflow's server refused this user (HTTP {status}). Check the login, and run it again."
                    ) from None
                if not _is_outage(error):
                    raise
                if time.monotonic() >= deadline:
                    raise SetupError(
                        f"MLflow's server has been away for over {self._settings.wait_seconds:g} seconds (setting "
                        "mlflow.wait_seconds). Run the command again when it is back."
                    ) from None
                log.warning("Waiting for MLflow's server")
                time.sleep(_RETRY_SECONDS)

    return call


class Registry:
    """MLflow is imported only to reach a server, or to write a run or an alias to the embedded store."""

    def __init__(self, settings: MlflowSettings) -> None:
        self._settings = settings
        self._outbox = Outbox(settings.folder, settings.tracking_uri)
        self._retry_at, self._has_used_outbox = 0.0, False
        self._embedded = None if settings.tracking_uri else EmbeddedStore(Path(settings.folder))
        self._experiment_id: str | None = None
        if self._embedded:
            self._embedded.relocate(settings.experiment)
        else:
            self.connect()

    def connect(self) -> None:
        """Create the store and the experiment if they are new, and send what the outbox holds."""
        if self._experiment_id is not None:
            return
        try:
            self._experiment_id = self._experiment()
        except _mlflow().MlflowException as error:
            # The library's message repeats the URI, which may hold a password.
            raise SetupError(
                f"MLflow's store cannot be used ({error.error_code}). Check the [mlflow] settings, that the server "
                "is up, and that the experiment has not been deleted."
            ) from None
        with suppress(OSError, _mlflow().MlflowException):
            self._send_outbox()

    @cached_property
    def _client(self) -> Any:
        if self._embedded:
            self._embedded.folder.mkdir(parents=True, exist_ok=True)
        return _mlflow().MlflowClient(self._settings.uri, self._settings.uri)

    @contextmanager
    def run(self, name: str, params: Mapping[str, Any]) -> Iterator[Run]:
        """Logging never fails the job. What the store has not taken by the end goes to the outbox."""
        with self.resumed(RunRecord(name=name)) as run:
            run.params(params)
            yield run

    @contextmanager
    def resumed(self, record: RunRecord) -> Iterator[Run]:
        """Go on with an earlier job's run. A store that does not have it gets a new one, with all that it logged."""
        self.connect()
        if record.run_id and not self._has_run(record.run_id):
            record.run_id, record.params_sent, record.metrics_sent = None, 0, 0
        status = "FAILED"
        try:
            yield Run(record, self._offer)
            status = "FINISHED"
        finally:
            record.status, record.ended = status, milliseconds()
            self._send_or_keep(record)

    @_retried
    def register(self, model: "Model", run: Run) -> ModelVersion:
        """Add a version, once for each run. It becomes the champion if the method has none."""
        run_id = self._send_run(run.record)
        earlier = [found.version for found in self.versions(model.method) if found.run_id == run_id]
        number = earlier[0] if earlier else self._add_version(model, run_id)
        if self.find(model.method) is None:
            self._client.set_registered_model_alias(self._settings.prefix + model.method, CHAMPION, str(number))
        return self.resolve(f"{model.method}/{number}")

    def _add_version(self, model: "Model", run_id: str) -> int:
        with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            model.save(Path(scratch, "phevec"))
            _mlflow().pyfunc.save_model(
                str(Path(scratch, "model")),
                loader_module="phevec.modeling.pyfunc",
                data_path=str(Path(scratch, "phevec")),
                # A local suffix such as +cu130 names a build that pip cannot find.
                pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in _REQUIREMENTS],
            )
            self._artifacts(run_id).log_artifacts(str(Path(scratch, "model")), "model")
        name = self._settings.prefix + model.method
        if self._unless_missing(self._client.get_registered_model, name) is None:
            self._client.create_registered_model(name)
        source = f"{self._artifact_uri(run_id)}/model"
        return int(self._client.create_model_version(name, source, run_id, {"build_id": model.build.build_id}).version)

    def find(self, reference: str) -> ModelVersion | None:
        """The version that `name`, `name@alias` or `name/version` means now, if there is one."""
        parts = _REFERENCE.fullmatch(reference)
        if parts is None:
            raise SettingsError(f"{reference!r} is not a model. Write a method's name, name@alias or name/version.")
        require_method(parts["method"])
        versions = self.versions(parts["method"])
        if parts["version"]:
            return next((found for found in versions if found.version == int(parts["version"])), None)
        return next((found for found in versions if (parts["alias"] or CHAMPION) in found.aliases), None)

    def resolve(self, reference: str) -> ModelVersion:
        found = self.find(reference)
        if found is None:
            method = re.split("[@/]", reference)[0]
            if numbers := ", ".join(str(entry.version) for entry in self.versions(method)):
                raise NotReady(f"There is no model {reference}. Name one of the versions of {method}: {numbers}.")
            raise NotReady(f"There is no model {reference} yet. Run `phevec train {method}` first.")
        return found

    @_retried
    def set_alias(self, model: ModelVersion, alias: str) -> None:
        self._client.set_registered_model_alias(self._settings.prefix + model.method, alias, str(model.version))

    @_retried
    def remove_alias(self, method: str, alias: str) -> None:
        self._client.delete_registered_model_alias(self._settings.prefix + method, alias)

    @_retried
    def versions(self, method: str) -> list[ModelVersion]:
        """Oldest first."""
        rows = (self._embedded.versions if self._embedded else self._server_versions)(self._settings.prefix + method)
        aliases = sorted((alias != CHAMPION, alias, number) for number, _, alias in rows if alias)
        return [
            ModelVersion(method, number, run_id, tuple(alias for _, alias, owner in aliases if owner == number))
            for number, run_id in sorted({row[:2] for row in rows})
        ]

    @_retried
    def load(self, model: ModelVersion) -> "Model":
        from phevec.modeling.model import FILES, Model

        if not set(FILES) <= set(self._file_names(model.run_id, _MODEL_FILES)):
            place = self._artifact_uri(model.run_id)
            raise SetupError(f"The files of {model.model_id} are not at {place}. Put them back.")
        return Model.from_files({name: self._read(model.run_id, f"{_MODEL_FILES}/{name}") for name in FILES})

    def loaded(self, reference: str) -> LoadedModel:
        version = self.resolve(reference)
        return LoadedModel(version, self.load(version))

    @_retried
    def params(self, model: ModelVersion) -> dict[str, str]:
        """Those of the run that registered it."""
        return self._embedded.params(model.run_id) if self._embedded else self._client.get_run(model.run_id).data.params

    def attach(self, model: ModelVersion, name: str, content: bytes) -> None:
        """Keep a file that was fitted on this model's vectors, such as `probes/onset.safetensors`, with it."""
        if self._embedded:
            file = self._embedded.artifacts(model.run_id) / "attached" / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        else:
            self._send_or_keep(Attachment(run_id=model.run_id, name=name, content=content))

    @_retried
    def attachments(self, model: ModelVersion, folder: str) -> list[str]:
        """Names of the files attached under `folder`."""
        if not self._embedded:
            self._send_outbox()
        return self._file_names(model.run_id, Path("attached", folder).as_posix())

    @_retried
    def attachment(self, model: ModelVersion, name: str) -> bytes | None:
        is_attached = Path(name).name in self.attachments(model, Path(name).parent.as_posix())
        return self._read(model.run_id, f"attached/{name}") if is_attached else None

    def _server_versions(self, name: str) -> list[tuple[int, str, str | None]]:
        """The rows that `EmbeddedStore.versions` gives."""
        if (registered := self._unless_missing(self._client.get_registered_model, name)) is None:
            return []
        runs = {int(entry.version): entry.run_id for entry in self._client.search_model_versions(f"name = '{name}'")}
        aliases = [(int(number), alias) for alias, number in registered.aliases.items() if int(number) in runs]
        return [(number, runs[number], alias) for number, alias in (*dict.fromkeys(runs).items(), *aliases)]

    def _file_names(self, run_id: str, folder: str) -> list[str]:
        if self._embedded:
            return sorted(file.name for file in (self._embedded.artifacts(run_id) / folder).glob("*") if file.is_file())
        entries = self._artifacts(run_id).list_artifacts(folder)
        return sorted(Path(entry.path).name for entry in entries if not entry.is_dir)

    def _read(self, run_id: str, path: str) -> bytes:
        if self._embedded:
            return (self._embedded.artifacts(run_id) / path).read_bytes()
        with tempfile.TemporaryDirectory() as scratch:
            return Path(self._artifacts(run_id).download_artifacts(path, scratch)).read_bytes()

    def _offer(self, item: Item) -> bool:
        """Whether the store took it. After a failure it backs off, so that the job is not held up."""
        if (started := time.monotonic()) < self._retry_at:
            return False
        try:
            self._send(item)
        except (OSError, _mlflow().MlflowException) as error:
            if isinstance(item, Attachment) and not _is_outage(error):
                raise
            log.warning("MLflow's store is not taking this job's records. The job goes on, and they are kept.")
            now = time.monotonic()
            self._retry_at = now + _BACKOFF_FACTOR * (now - started)
            return False
        return True

    def _send_or_keep(self, item: Item) -> None:
        if not self._has_used_outbox:
            self._retry_at = 0
        if not self._offer(item):
            self._has_used_outbox = True
            self._outbox.put(item)
            log.warning("Kept %s in %s. The next job that reaches MLflow sends it.", item.name, self._outbox.folder)

    def _send_outbox(self) -> None:
        for file, item in self._outbox.items():
            try:
                if not self._is_outdated(item):
                    self._send(item)
            except (OSError, _mlflow().MlflowException) as error:
                if not self._embedded and _is_outage(error):
                    raise
                if _http_status(error) not in (400, 404):
                    continue
                log.warning("MLflow refuses %s, perhaps because its run was deleted. It is dropped.", item.name)
            file.unlink(missing_ok=True)

    def _is_outdated(self, item: Item) -> bool:
        """Whether another job has attached the same file while this one waited."""
        if isinstance(item, RunRecord):
            return False
        return item.made < int(self._client.get_run(item.run_id).data.tags.get(item.tag, 0))

    def _send(self, item: Item) -> None:
        if isinstance(item, RunRecord):
            self._send_run(item)
            return
        path = Path("attached", item.name)
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, path.name).write_bytes(item.content)
            self._artifacts(item.run_id).log_artifact(str(Path(scratch, path.name)), path.parent.as_posix())
        self._client.set_tag(item.run_id, item.tag, item.made)

    def _send_run(self, record: RunRecord) -> str:
        """Safe to repeat: MLflow ignores a parameter or a metric that it already has."""
        client, entities = self._client, _mlflow().entities
        if record.run_id is None:
            record.run_id = client.create_run(self._experiment_id, record.started, run_name=record.name).info.run_id
        client.log_batch(
            record.run_id,
            metrics=[entities.Metric(*metric) for metric in record.metrics[record.metrics_sent :]],
            params=[entities.Param(*param) for param in list(record.params.items())[record.params_sent :]],
            tags=[entities.RunTag("mlflow.note.content", "\n\n".join(record.notes))] if record.notes else [],
        )
        record.params_sent, record.metrics_sent = len(record.params), len(record.metrics)
        if record.status:
            client.set_terminated(record.run_id, record.status, record.ended)
        return record.run_id

    @_retried
    def _has_run(self, run_id: str) -> bool:
        found = self._unless_missing(self._client.get_run, run_id)
        return found is not None and found.info.lifecycle_stage == "active"

    def _artifact_uri(self, run_id: str) -> str:
        if self._embedded:
            return self._embedded.artifacts(run_id).as_uri()
        return self._client.get_run(run_id).info.artifact_uri

    def _artifacts(self, run_id: str) -> Any:
        # The client's own artifact calls remember a place for each run id, which a site shares with its copy.
        return _mlflow().artifacts.get_artifact_repository(self._artifact_uri(run_id), self._settings.uri)

    def _experiment(self) -> str:
        if found := self._client.get_experiment_by_name(self._settings.experiment):
            return found.experiment_id
        artifacts = self._embedded.artifact_root if self._embedded else None
        return self._client.create_experiment(self._settings.experiment, artifacts)

    @staticmethod
    def _unless_missing(getter: Any, *arguments: str) -> Any:
        try:
            return getter(*arguments)
        except _mlflow().MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise


def _http_status(error: Any) -> int | None:
    """MLflow gives 500 for a server that does not answer. Files go through `requests`, whose errors are OSErrors."""
    if isinstance(error, OSError):
        return None if error.errno else getattr(getattr(error, "response", None), "status_code", 500)
    return error.get_http_status_code()


def _is_outage(error: Exception) -> bool:
    status = _http_status(error) or 0
    return status >= 500 or status == 429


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
