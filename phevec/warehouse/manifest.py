"""The manifest: which version of each table is published. Writing it is what publishes a job."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from pydantic import BaseModel, Field

from phevec.split import SplitSettings
from phevec.warehouse.tables.build import TABLES as BUILD_TABLES

FORMAT_VERSION = 1
_BUILDS_LISTED = 10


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

    @property
    def started(self) -> datetime:
        return datetime.fromisoformat(self.build_id.split("-")[0])


class Manifest(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    versions: dict[str, int] = Field(default_factory=dict)
    build: Build | None = None
    earlier_builds: tuple[str, ...] = ()
    """The latest build_ids before this one, newest first."""
    embedded: dict[str, str] = Field(default_factory=dict)
    """For each model_id with vectors, the build that they were computed from."""
    served_model: str | None = None
    """The model_id that the embedding views show."""

    def with_versions(self, versions: Mapping[str, int]) -> "Manifest":
        moved = self.model_copy(update={"versions": {**self.versions, **versions}})
        return moved.model_copy(update={"build": self.build and moved._pinned(self.build)})

    def with_state(
        self, build: Build | None, embedded: Mapping[str, str] | None, served_model: str | None
    ) -> "Manifest":
        changes: dict[str, Any] = {"served_model": served_model or self.served_model}
        if embedded is not None:
            changes["embedded"] = dict(embedded)
        if build is not None:
            changes["build"] = self._pinned(build)
            if self.build is not None:
                changes["earlier_builds"] = (self.build.build_id, *self.earlier_builds)[:_BUILDS_LISTED]
        return self.model_copy(update=changes)

    def _pinned(self, build: Build) -> Build:
        versions = {table.name: self.versions[table.name] for table in BUILD_TABLES if table.name in self.versions}
        return build.model_copy(update={"versions": versions})
