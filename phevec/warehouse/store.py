"""Reading a warehouse: its manifest, and its tables at the published versions."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pyspark.sql import DataFrame, SparkSession

from phevec.errors import InputError, NotReady
from phevec.warehouse.attach_script import follow_manifest
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.location import Location
from phevec.warehouse.manifest import FORMAT_VERSION, Build, Manifest
from phevec.warehouse.table import Table

COMMIT_MARK = "phevec"
"""Marks our commits in a Delta log, to tell a killed job's from somebody else's."""


class Warehouse:
    """One consistent state of a warehouse: the manifest is read once, when this is made."""

    def __init__(self, place: str | Path) -> None:
        self.location = Location.of(place)
        self.snapshots = self.location / "snapshots"
        self.checkpoints = self.location / "checkpoints"
        self.reports = self.location / "reports"
        self.manifest = self.read_manifest()

    def read_manifest(self) -> Manifest:
        file = self.location / "manifest.json"
        if not file.exists():
            return Manifest()
        try:
            content = json.loads(file.read())
            if content["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"The warehouse {self.location} has format {content['format_version']}, and this phevec reads "
                    f"up to {FORMAT_VERSION}. Upgrade phevec."
                )
            return Manifest.model_validate(content)
        except (ValueError, KeyError, TypeError, ValidationError):
            raise InputError(f"{file} is not a phevec manifest. Restore it, or choose another warehouse.") from None

    def write_manifest(self, manifest: Manifest) -> None:
        (self.location / "manifest.json").write(manifest.model_dump_json(indent=2).encode())
        self.manifest = manifest
        follow_manifest(self.location, manifest)

    @property
    def forgotten(self) -> Forgotten:
        file = self.location / "forgotten.json"
        return Forgotten.model_validate_json(file.read()) if file.exists() else Forgotten()

    def forget(self, person_ids: Iterable[int]) -> None:
        """Keep these people out of every later build."""
        (self.location / "forgotten.json").write(self.forgotten.including(person_ids).model_dump_json().encode())

    @property
    def build(self) -> Build:
        return self.require_build()

    def require_build(self) -> Build:
        if self.manifest.build is None:
            raise NotReady(f"There is no build in {self.location} yet. Run `phevec build` first.")
        return self.manifest.build

    def folder(self, name: str) -> Location:
        return self.location / "tables" / name

    def has(self, table: Table) -> bool:
        return table.name in self.manifest.versions

    def read(self, spark: SparkSession, table: Table) -> DataFrame:
        if not self.has(table):
            raise NotReady(f"The warehouse has no {table.name} yet. Run `phevec {table.job}` first.")
        version = self.manifest.versions[table.name]
        return spark.read.format("delta").option("versionAsOf", version).load(self.folder(table.name).url)

    def unpublished_commits(self, name: str) -> dict[int, list[dict[str, Any]]]:
        """The actions of each Delta commit after the published version of a table."""
        published = self.manifest.versions.get(name, -1)
        return {
            int(file.name[:20]): [json.loads(line) for line in file.read().splitlines()]
            for file in (self.folder(name) / "_delta_log").children()
            if file.name[20:] == ".json" and file.name[:20].isdigit() and int(file.name[:20]) > published
        }

    def edited_outside(self, name: str) -> bool:
        """Whether somebody changed the table's rows since it was published. Compaction and vacuum change none."""
        return any(
            changes_rows(actions) and not is_ours(actions) for actions in self.unpublished_commits(name).values()
        )

    def require_unedited(self, tables: Iterable[Table]) -> None:
        """The published version still holds rows that somebody has since deleted, so it must feed nothing new."""
        if edited := [table.name for table in tables if self.edited_outside(table.name)]:
            raise NotReady(
                f"Rows of {', '.join(edited)} were changed outside phevec since the last build. "
                "Make the change in the CDM, then run `phevec build`."
            )


def changes_rows(actions: list[dict[str, Any]]) -> bool:
    return any(action.get(kind, {}).get("dataChange") for action in actions for kind in ("add", "remove"))


def is_ours(actions: list[dict[str, Any]]) -> bool:
    return any(action.get("commitInfo", {}).get("userMetadata") == COMMIT_MARK for action in actions)
