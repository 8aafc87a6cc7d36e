"""The manifest: which version of each table is published. Writing it is what publishes a job."""

from datetime import date

from pydantic import BaseModel, Field

from phevec.split import SplitSettings

FORMAT_VERSION = 1


class Build(BaseModel, frozen=True):
    """What later jobs need to know about the published build."""

    build_id: str
    as_of: date | None = None
    split: SplitSettings
    phecodes: str
    """Name of the phecode map."""
    phecode_map_hash: str
    synthetic: bool = False
    """The CDM came from `phevec synth`, which reports must say."""
    versions: dict[str, int] = Field(default_factory=dict)
    """Delta version of each table that the build wrote; filled in when it is published."""


class Manifest(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    versions: dict[str, int] = Field(default_factory=dict)
    build: Build | None = None
    served_model: str | None = None
    """The model_id that the embedding views show."""
