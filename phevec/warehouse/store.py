"""Reading a warehouse: its manifest, and its tables at the published versions."""

import json
from collections.abc import Iterable
from contextlib import AbstractContextManager
from copy import copy as shallow_copy
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from phevec.errors import InputError, NotReady
from phevec.formats import require_format
from phevec.warehouse.delta import Commit, DeltaLog
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.location import Location
from phevec.warehouse.manifest import FORMAT_VERSION, Build, Manifest
from phevec.warehouse.table import StoredRows, Table, literal
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.external import EXTERNAL_EMBEDDING

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

    from phevec.warehouse.database import Database


class Warehouse:
    """One consistent state of a warehouse: the manifest is read once, when this is made."""

    def __init__(self, place: str | Path) -> None:
        self.location = Location.of(place)
        self.staging = self.location / "staging"
        self.snapshots = self.location / "snapshots"
        self.checkpoints = self.location / "checkpoints"
        self.reports = self.location / "reports"
        self.index_page = self.reports / "index.html"
        self.reviews = self.location / "reviews"
        self.external = self.location / "external"
        self.set_aside = self.location / "set-aside"
        self.journal = self.location / "journal"
        self.forgotten_file = self.location / "forgotten.json"
        self.manifest = self.read_manifest()

    def read_manifest(self, file: Location | None = None) -> Manifest:
        """By default `manifest.json`, or the journal's copy if that is lost."""
        main = self.location / "manifest.json"
        file = file or (main if main.exists() else next(reversed(self.manifest_copies()), main))
        if not file.exists():
            return Manifest()
        try:
            content = json.loads(file.read())
            require_format(f"The warehouse {self.location}", content["format_version"], FORMAT_VERSION)
            if content["format_version"] == FORMAT_VERSION:
                return Manifest.model_validate(content)
            from phevec.warehouse.migration import from_format_1

            return from_format_1(content, self.log)
        except (ValueError, KeyError, TypeError, ValidationError):
            raise InputError(f"{file} is not a phevec manifest. Restore it, or choose another warehouse.") from None

    def write_manifest(self, manifest: Manifest) -> None:
        """A numbered copy goes first. By it, recovery knows a manifest that was restored from a backup."""
        manifest = manifest.changed(sequence=manifest.sequence + 1)
        content, earlier = manifest.model_dump_json(indent=2).encode(), self.manifest_copies()
        copy = self.journal / f"manifest-{manifest.sequence:010d}.json"
        copy.write(content)
        (self.location / "manifest.json").write(content)
        self.manifest = manifest
        for file in earlier:
            if file.name < copy.name:
                file.remove()

    def manifest_copies(self) -> list[Location]:
        """Oldest first."""
        return [
            file
            for file in self.journal.children()
            if file.name.startswith("manifest-") and file.name.endswith(".json")
        ]

    @property
    def forgotten(self) -> Forgotten:
        return Forgotten.read(self.forgotten_file)

    @property
    def build(self) -> Build:
        return self.require_build()

    def require_build(self) -> Build:
        if self.manifest.build is None:
            raise NotReady(f"There is no build in {self.location} yet. Run `phevec build` first.")
        return self.manifest.build

    def showing(self, model_id: str) -> "Warehouse":
        """The same state, for a reader whose embedding views show this model in place of the served one."""
        shown = shallow_copy(self)
        if model_id != self.manifest.served_model:
            # No job owes it vectors at the entries of cohorts.
            shown.manifest = self.manifest.changed(served_model=model_id, stored_cohorts=())
        return shown

    @property
    def shown_external(self) -> str | None:
        """The model_id of the imported vectors that the embedding views show, if they show any."""
        return self.manifest.served_model if self.manifest.is_external(self.manifest.served_model) else None

    def explorer_page(self, model_id: str) -> Location:
        return self.reports / f"subtypes-{model_id.replace('/', '-')}.html"

    def folder(self, name: str) -> Location:
        return self.location / "tables" / name

    def log(self, name: str) -> DeltaLog:
        return DeltaLog(self.folder(name))

    def has(self, table: Table) -> bool:
        return table.name in self.manifest.versions

    def awaits(self, table: Table) -> bool:
        """Whether the table's job has yet to run. One that a build left out is empty."""
        return not (self.has(table) or table.is_optional) and not (table.job == "build" and self.manifest.build)

    def stored(self, table: Table) -> StoredRows:
        """Every published row, current or not."""
        if self.awaits(table):
            raise NotReady(f"The warehouse has no {table.name} yet. Run `phevec {table.job}` first.")
        if not self.has(table):
            return StoredRows([], table.names)
        return self.log(table.name).at(self.manifest.versions[table.name])

    def connect(self) -> AbstractContextManager["Database"]:
        """The published tables in this process, for a reader who holds no lock."""
        from phevec.warehouse.database import connect

        return connect(self.stored)

    def read(self, spark: "SparkSession", table: Table) -> "DataFrame":
        """Delta's own reader would spend a Spark job on each table to list the same files."""
        return read_on_spark(spark, table, self.stored(table), self.folder(table.name))

    def served_rows(self, table: Table) -> str:
        """The condition on which a view shows a row of the table."""
        if table is EXTERNAL_EMBEDDING:
            last_day = (self.manifest.build and self.manifest.build.as_of) or date.max
            own = f" AND model_id = {literal(self.shown_external)}" if self.shown_external else ""
            return f"vector_date <= DATE '{last_day}'{own}"
        if table.holds is None:
            return "true"
        builds = ", ".join(map(literal, self.manifest.current_builds))
        return f"build_id IN ({builds})" if builds else "false"

    def pinned_query(self, table: Table, version: int | None, condition: str) -> str:
        """A view's query for any Spark with Delta. With a filter, no statement can write to the table through it."""
        if version is None:
            return table.empty_query
        has_grown = any(column.before for column in table.columns)
        columns = ", ".join(table.columns_from(self.log(table.name).at(version).columns if has_grown else table.names))
        return f"SELECT {columns} FROM delta.`{self.folder(table.name).url}` VERSION AS OF {version} WHERE {condition}"

    def unpublished_commits(self, name: str) -> list[Commit]:
        return self.log(name).commits_after(self.manifest.versions.get(name))

    def edited_outside(self, name: str) -> bool:
        """Whether somebody changed the table's rows since it was published. Compaction and vacuum change none."""
        return any(commit.changes_rows and not commit.is_ours for commit in self.unpublished_commits(name))

    def was_built_from(self, inputs: str) -> bool:
        """Whether a build of `inputs` would give the published one again, with no table to put right."""
        made_again = (table for table in TABLES.values() if not table.is_record)
        return (
            bool(inputs) and inputs == self.manifest.inputs and not any(self.edited_outside(t.name) for t in made_again)
        )

    def require_unedited(self, tables: Iterable[Table]) -> None:
        """The published version still holds rows that somebody has since deleted, so it must feed nothing new."""
        if edited := [table.name for table in tables if self.edited_outside(table.name)]:
            raise NotReady(
                f"Rows of {', '.join(edited)} were changed outside phevec since the last build. "
                "Make the change in the CDM, then run `phevec build`."
            )


def read_on_spark(spark: "SparkSession", table: Table, stored: StoredRows, folder: Location) -> "DataFrame":
    """`folder` holds the files, or the folders of their partitions."""
    if not stored.files:
        return spark.sql(table.empty_query)
    rows = spark.read.schema(table.schema).option("basePath", folder.url).parquet(*(file.url for file in stored.files))
    return rows.selectExpr(*table.columns_from(stored.columns))
