"""The subtypes that are kept with a model: the latest fit of each disease, and the fits behind served subtypes."""

import json
from collections.abc import Iterable, Mapping

from phevec.analytics.subtypes.frozen import FOLDER, FrozenSubtypes, file_name, phecode_of
from phevec.errors import InputError, NotReady
from phevec.modeling.serving.registry import LoadedModel, Registry
from phevec.warehouse.manifest import Build


class StoredSubtypes:
    def __init__(self, registry: Registry, loaded: LoadedModel) -> None:
        self._registry, self._version, self._dimension = registry, loaded.version, loaded.model.encoder.dimension

    def phecodes(self) -> list[str]:
        return sorted(map(phecode_of, self._registry.attachments(self._version, FOLDER)))

    def latest(self, phecode: str) -> FrozenSubtypes:
        content = self._registry.attachment(self._version, f"{FOLDER}/{file_name(phecode)}")
        if content is None:
            raise NotReady(
                f"No subtypes of {phecode} are stored with {self._version.model_id}. Run it without --assign first."
            )
        return FrozenSubtypes.from_bytes(content, phecode, self._dimension)

    def keep_as_latest(self, fitted: Iterable[FrozenSubtypes]) -> None:
        for subtypes in fitted:
            self._registry.attach(self._version, f"{FOLDER}/{file_name(subtypes.phecode)}", subtypes.to_bytes())

    def pin(self, name: str, used: Mapping[str, FrozenSubtypes]) -> None:
        """Keep them where no later fit replaces them, so that a refresh finds the same mixtures."""
        content = json.dumps({phecode: subtypes.to_bytes().decode() for phecode, subtypes in used.items()})
        self._registry.attach(self._version, _pinned_file(name), content.encode())

    def to_assign(self, phecodes: Iterable[str], build: Build, pin: str | None) -> dict[str, FrozenSubtypes]:
        """Those pinned under `pin`, or else the latest."""
        pinned = json.loads((pin and self._registry.attachment(self._version, _pinned_file(pin))) or "{}")
        found = {}
        for phecode in phecodes:
            if phecode in pinned:
                found[phecode] = FrozenSubtypes.from_bytes(pinned[phecode].encode(), phecode, self._dimension)
            else:
                found[phecode] = self.latest(phecode)
            if found[phecode].phecode_map_hash != build.phecode_map_hash:
                raise InputError(
                    f"The subtypes of {phecode} were fitted with another phecode map than this build's. "
                    "Run it without --assign to fit them again."
                )
        return found


def _pinned_file(name: str) -> str:
    return f"served/{name}-subtypes.json"
