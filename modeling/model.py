"""A trained model as three plain files, with all that is needed to apply it and no pickle."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from phevec.formats import require_format
from phevec.histories import Histories
from phevec.modeling.method import Encoder, MethodSettings, Vectors
from phevec.modeling.methods import method_named
from phevec.modeling.training_profile import TrainingProfile
from phevec.modeling.vocabulary import Vocabulary
from phevec.warehouse.manifest import Build

FORMAT_VERSION = 1
FILES = ("model.json", "vocabulary.json", "weights.safetensors")


@dataclass(frozen=True)
class Model:
    method: str
    settings: MethodSettings
    vocabulary: Vocabulary
    encoder: Encoder
    build: Build
    """What it was trained on: Delta versions, split and phecode map."""
    training_profile: TrainingProfile | None = None
    is_foreign: bool = False
    """It came in a kit from another site, and has seen none of this one's people."""
    ancestors: tuple[str, ...] = ()
    """The build_ids of the models that its training went on from."""

    @property
    def column_names(self) -> Sequence[str]:
        """Of a sparse model's vectors."""
        return self.encoder.column_names or self.vocabulary.names

    def encode(self, histories: Histories) -> Vectors:
        """One vector per person, from histories of source codes."""
        return self.encoder.encode(self.vocabulary.tokenize(histories))

    def on_gpu(self, number: int) -> Self:
        """A copy that encodes on this GPU, if the host has one. A model that has moved there can do nothing else."""
        copy = self.from_files(self.to_files())
        copy.encoder.use_gpu(number)
        return copy

    def to_files(self) -> dict[str, bytes]:
        description = {
            "format_version": FORMAT_VERSION,
            "method": self.method,
            "settings": self.settings.model_dump(mode="json"),
            "build": self.build.model_dump(mode="json"),
            "reference": self.training_profile and asdict(self.training_profile),
            "is_foreign": self.is_foreign,
            "ancestors": self.ancestors,
        }
        vocabulary = {field.name: getattr(self.vocabulary, field.name) for field in fields(self.vocabulary)}
        weights = {name: np.asarray(array, order="C") for name, array in self.encoder.arrays().items()}
        contents = json.dumps(description, indent=2).encode(), json.dumps(vocabulary).encode()
        return dict(zip(FILES, (*contents, safetensors.numpy.save(weights)), strict=True))

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        description = json.loads(files["model.json"])
        require_format("The model", description["format_version"], FORMAT_VERSION)
        method = method_named(description["method"])
        settings = method.settings.parse(description["settings"])
        vocabulary = Vocabulary(**json.loads(files["vocabulary.json"]))
        encoder = method.restore(vocabulary, settings, safetensors.numpy.load(files["weights.safetensors"]))
        profile = TrainingProfile(**description["reference"]) if description.get("reference") else None
        build = Build.model_validate(description["build"])
        origin = description.get("is_foreign", False), tuple(map(str, description.get("ancestors", ())))
        return cls(method.name, settings, vocabulary, encoder, build, profile, *origin)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.to_files().items():
            (folder / name).write_bytes(content)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.from_files({name: (folder / name).read_bytes() for name in FILES})
