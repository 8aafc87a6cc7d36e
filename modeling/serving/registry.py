"""Registered models, their runs, and what is kept with them. Only aggregate figures go to MLflow."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from phevec.errors import NotReady, SettingsError, SetupError
from phevec.modeling.methods import METHODS, require_method
from phevec.modeling.serving.mlflow_api.store import Store, retried, unless_missing
from phevec.modeling.serving.mlflow_api.tracking import Tracking
from phevec.modeling.serving.run import Run, RunRecord
from phevec.modeling.settings import MlflowSettings

if TYPE_CHECKING:
    from phevec.modeling.model import Model
    from phevec.modeling.serving.servable import Servable

CHAMPION = "champion"
PREVIOUS = "previous"
_REFERENCE = re.compile(r"(?P<method>[^@/]+)(?:@(?P<alias>[\w-]+)|/(?P<version>\d{1,9}))?")
_MODEL_FILES = "model/data/phevec"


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


class Registry:
    def __init__(self, settings: MlflowSettings) -> None:
        self.store = Store(settings)
        self._tracking, self._name = Tracking(self.store), settings.registered_name
        if self.store.is_remote:
            self.connect()

    def connect(self) -> None:
        """Create the store and the experiment if they are new, and send what the outbox holds."""
        self._tracking.connect()

    @contextmanager
    def run(self, name: str, params: Mapping[str, Any]) -> Iterator[Run]:
        """Logging never fails the job. What the store has not taken by the end goes to the outbox."""
        with self.resumed(RunRecord(name=name)) as run:
            run.params(params)
            yield run

    def resumed(self, record: RunRecord) -> AbstractContextManager[Run]:
        """Go on with an earlier job's run. A store that does not have it gets a new one, with all that it logged."""
        return self._tracking.resumed(record)

    def register(self, model: "Model", run: Run) -> ModelVersion:
        """Add a version, once for each run. It becomes the champion if the method has none."""
        from phevec.modeling.serving.servable import encoder_of

        added = self.add_version(model.method, encoder_of(model), run)
        if self.find(model.method) is None:
            self.set_alias(added, CHAMPION)
        return self.resolve(added.model_id)

    @retried
    def add_version(self, name: str, servable: "Servable", run: Run) -> ModelVersion:
        """Once for each run. `name` lacks the site's prefix. Its files never change afterwards."""
        from phevec.modeling.serving.mlflow_api.saving import save

        client, run_id = self.store.client, self._tracking.send_run(run.record)
        for earlier in self.versions(name):
            if earlier.run_id == run_id:
                return earlier
        with tempfile.TemporaryDirectory() as scratch:
            save(servable, Path(scratch, "model"))
            source = self._tracking.upload(run_id, Path(scratch, "model"))
        if unless_missing(client.get_registered_model, self._name(name)) is None:
            client.create_registered_model(self._name(name))
        added = client.create_model_version(
            self._name(name), source, run_id, {"build_id": servable.model.build.build_id}
        )
        return ModelVersion(name, int(added.version), run_id, ())

    def find(self, reference: str) -> ModelVersion | None:
        """The version that `name`, `name@alias` or `name/version` means now, if there is one."""
        parts = _REFERENCE.fullmatch(self._short(reference))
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
            method = re.split("[@/]", self._short(reference))[0]
            if numbers := ", ".join(str(entry.version) for entry in self.versions(method)):
                raise NotReady(f"There is no model {reference}. Name one of the versions of {method}: {numbers}.")
            raise NotReady(f"There is no model {reference} yet. Run `phevec train {method}` first.")
        return found

    @retried
    def set_alias(self, model: ModelVersion, alias: str) -> None:
        self.store.client.set_registered_model_alias(self._name(model.method), alias, str(model.version))

    @retried
    def remove_alias(self, method: str, alias: str) -> None:
        self.store.client.delete_registered_model_alias(self._name(method), alias)

    @retried
    def versions(self, method: str) -> list[ModelVersion]:
        """Oldest first."""
        embedded = None if self.store.is_remote else self.store.embedded
        rows = (embedded.versions if embedded else self._server_versions)(self._name(method))
        aliases = sorted((alias != CHAMPION, alias, number) for number, _, alias in rows if alias)
        return [
            ModelVersion(method, number, run_id, tuple(alias for _, alias, owner in aliases if owner == number))
            for number, run_id in sorted({row[:2] for row in rows})
        ]

    @retried
    def load(self, model: ModelVersion) -> "Model":
        """From its three files. The code that it carries is never run here."""
        from phevec.modeling.model import FILES, Model

        if not set(FILES) <= set(self._tracking.file_names(model.run_id, _MODEL_FILES)):
            place = self._tracking.artifact_uri(model.run_id)
            raise SetupError(f"The files of {model.model_id} are not at {place}. Put them back.")
        return Model.from_files({name: self._tracking.read(model.run_id, f"{_MODEL_FILES}/{name}") for name in FILES})

    def loaded(self, reference: str) -> LoadedModel:
        version = self.resolve(reference)
        return LoadedModel(version, self.load(version))

    @retried
    def params(self, model: ModelVersion) -> dict[str, str]:
        """Those of the run that registered it."""
        return self._tracking.params(model.run_id)

    def attach(self, model: ModelVersion, name: str, content: bytes) -> None:
        """Keep a file that was fitted on this model's vectors, such as `probes/onset.safetensors`, with its run."""
        self._tracking.attach(model.run_id, name, content)

    @retried
    def attachments(self, model: ModelVersion, folder: str) -> list[str]:
        """Names of the files attached under `folder`."""
        return self._tracking.attachments(model.run_id, folder)

    @retried
    def attachment(self, model: ModelVersion, name: str) -> bytes | None:
        is_attached = Path(name).name in self.attachments(model, Path(name).parent.as_posix())
        return self._tracking.read(model.run_id, f"attached/{name}") if is_attached else None

    def _short(self, reference: str) -> str:
        """A model may also be named in full, as the registry has it."""
        name = reference.removeprefix("models:/")
        return name if re.split("[@/]", name)[0] in METHODS else name.removeprefix(self._name(""))

    def _server_versions(self, name: str) -> list[tuple[int, str, str | None]]:
        """The rows that `EmbeddedStore.versions` gives."""
        client = self.store.client
        if (registered := unless_missing(client.get_registered_model, name)) is None:
            return []
        runs: dict[int, str] = {}
        token = None
        while True:
            page = client.search_model_versions(f"name = '{name}'", page_token=token)
            # Unity Catalog also lists a version whose files it failed to copy.
            runs |= {int(entry.version): entry.run_id for entry in page if entry.status == "READY"}
            if not (token := page.token):
                break
        aliases = [(int(number), alias) for alias, number in registered.aliases.items() if int(number) in runs]
        return [(number, runs[number], alias) for number, alias in (*dict.fromkeys(runs).items(), *aliases)]
