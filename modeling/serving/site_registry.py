"""The registry as commands see it: it also knows the names of imported vectors, of which MLflow holds nothing."""

from phevec.errors import NotReady, Unsupported
from phevec.modeling.serving.registry import ModelVersion, Registry
from phevec.modeling.settings import MlflowSettings
from phevec.warehouse.location import Location
from phevec.warehouse.store import Warehouse


class SiteRegistry(Registry):
    """Asking it for imported vectors as a model is refused. What is fitted on them is kept in the warehouse."""

    def __init__(self, settings: MlflowSettings, warehouse: Warehouse) -> None:
        super().__init__(settings)
        self._warehouse = warehouse

    def find(self, reference: str) -> ModelVersion | None:
        if entry := self._warehouse.manifest.external_named(reference.partition("@")[0]):
            raise no_encoder(entry.model_id)
        return super().find(reference)

    def attach(self, model: ModelVersion, name: str, content: bytes) -> None:
        if folder := self._folder_of(model):
            (folder / name).write(content)
        else:
            super().attach(model, name, content)

    def attachments(self, model: ModelVersion, folder: str) -> list[str]:
        if own := self._folder_of(model):
            return [file.name for file in (own / folder).children() if not file.name.endswith(".tmp")]
        return super().attachments(model, folder)

    def attachment(self, model: ModelVersion, name: str) -> bytes | None:
        if folder := self._folder_of(model):
            return (folder / name).read() if (folder / name).exists() else None
        return super().attachment(model, name)

    def _folder_of(self, model: ModelVersion) -> Location | None:
        return (
            self._warehouse.external / model.model_id if self._warehouse.manifest.is_external(model.model_id) else None
        )


def no_encoder(model_id: str) -> Unsupported:
    return Unsupported(
        f"This needs an encoder, and {model_id} has none: it is a file of vectors made elsewhere. phevec cannot make "
        "its vector of another day or of a changed history, keep its risks current, or hand it to another site. "
        "It works with evaluate, study, subtypes, sql and cohort, and import-vectors takes a newer file."
    )


def showing(warehouse: Warehouse, settings: MlflowSettings, reference: str | None) -> Warehouse:
    """The warehouse for queries whose embedding views show this model, or by default the served one."""
    if reference is None:
        return warehouse
    if entry := warehouse.manifest.external_named(reference):
        return warehouse.showing(entry.model_id)
    model_id = Registry(settings).resolve(reference).model_id
    if warehouse.manifest.vectors_of(model_id) is None:
        raise NotReady(f"The warehouse has no vectors of {model_id}. Run `phevec embed --model {model_id}` first.")
    return warehouse.showing(model_id)
