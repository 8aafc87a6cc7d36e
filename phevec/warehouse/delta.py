"""One Delta table's log, through delta-rs: its files at a version, commits, and deleting what no version needs."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Schema
from deltalake.transaction import AddAction, create_table_with_add_actions

from phevec import s3
from phevec.warehouse.location import Location
from phevec.warehouse.table import StoredRows

_MARK, _JOB = "phevec", "phevec.job"
_FOREVER = "interval 36500 days"
PROPERTIES = {
    # File statistics would copy person ids and dates into the log, where a vacuum never removes them.
    "delta.dataSkippingNumIndexedCols": "0",
    # Spark refuses to read a version older than these, unless it is the latest. `phevec prune` decides what is kept.
    "delta.deletedFileRetentionDuration": _FOREVER,
    "delta.logRetentionDuration": _FOREVER,
    "delta.appendOnly": "false",
}


class Commit(NamedTuple):
    version: int
    is_ours: bool
    job_id: str | None
    changes_rows: bool
    """False for compaction, vacuum and a change of properties."""


@dataclass(frozen=True)
class DeltaLog:
    folder: Location

    def open(self, version: int | None = None) -> DeltaTable:
        return DeltaTable(str(self.folder), version, storage_options=self._options)

    def at(self, version: int | None = None) -> StoredRows:
        """By default the latest."""
        table = self.open(version)
        paths = sorted(map(unquote, table.get_add_actions()["path"].to_pylist()))
        return StoredRows([self.folder / path for path in paths], [field.name for field in table.schema().fields])

    @property
    def latest(self) -> int | None:
        return max(self._entries(), default=None)

    def has(self, version: int) -> bool:
        return version in self._entries()

    def commits_after(self, version: int | None) -> list[Commit]:
        return [
            _summary(number, [json.loads(line) for line in file.read().splitlines()])
            for number, file in self._entries().items()
            if version is None or number > version
        ]

    def commit(
        self,
        staged: Sequence[Location],
        schema: pa.Schema,
        partition_by: Sequence[str],
        job_id: str,
        *,
        append: bool = False,
        partitions: dict[str, list[str]] | None = None,
    ) -> None:
        """Move the very files that were validated into the table, in place of all or those of `partitions`."""
        added: list[Any] = [action for folder in staged for action in self._moved(folder)]
        typed, by = Schema.from_arrow(schema), list(partition_by)
        options: dict[str, Any] = {"partition_by": by, "commit_properties": _marked(job_id)}
        if self.latest is None:
            options |= {"configuration": PROPERTIES, "storage_options": self._options}
            create_table_with_add_actions(str(self.folder), typed, added, **options)
            return
        filters: Any = partitions and [(column, "in", values) for column, values in partitions.items()]
        mode = "append" if append else "overwrite"
        self.open().create_write_transaction(added, mode, typed, partition_filters=filters, **options)

    def restore(self, version: int, job_id: str) -> None:
        self.open().restore(version, commit_properties=_marked(job_id))

    def keep_properties(self) -> None:
        table = self.open()
        if not PROPERTIES.items() <= table.metadata().configuration.items():
            table.alter.set_table_properties(PROPERTIES, commit_properties=_marked(None))

    def vacuum(self, published: int, keep_hours: int) -> None:
        """Delete the files that neither the published nor the latest version reads, unless retired in `keep_hours`.

        It writes nothing, so it works on a full disk.
        """
        if keep_hours:
            listed = self.open().vacuum(keep_hours, dry_run=True, enforce_retention_duration=False, full=True)
        else:
            names = (file.path.removeprefix(f"{self.folder.path}/") for file in self.folder.files())
            listed = [name for name in names if not name.startswith("_delta_log/")]
        needed = {file.path for version in (published, None) for file in self.at(version).files}
        for file in (self.folder / name for name in listed):
            if file.path not in needed:
                file.remove()

    @property
    def _options(self) -> dict[str, str] | None:
        return None if self.folder.is_local else s3.delta_options()

    def _entries(self) -> dict[int, Location]:
        files = (self.folder / "_delta_log").children()
        return {int(file.name[:20]): file for file in files if file.name[20:] == ".json" and file.name[:20].isdigit()}

    def _moved(self, staged: Location) -> Iterator[AddAction]:
        for file in staged.files():
            if not file.base_name.endswith(".parquet"):
                continue
            name = file.path.removeprefix(f"{staged.path}/")
            stats = json.dumps({"numRecords": pq.read_metadata(file.path, filesystem=staged.filesystem).num_rows})
            (staged / name).move(self.folder / name)
            folders = (folder.split("=", 1) for folder in name.split("/")[:-1])
            values = {column: unquote(value) for column, value in folders}
            yield AddAction(name, file.size, values, file.mtime_ns // 10**6, True, stats)


def _marked(job_id: str | None) -> CommitProperties:
    return CommitProperties(custom_metadata={"userMetadata": _MARK, _JOB: job_id or ""})


def _summary(version: int, actions: list[dict[str, Any]]) -> Commit:
    about: dict[str, Any] = next((action["commitInfo"] for action in actions if "commitInfo" in action), {})
    changes = any((action.get(kind) or {}).get("dataChange") for action in actions for kind in ("add", "remove"))
    return Commit(version, about.get("userMetadata") == _MARK, about.get(_JOB), changes)
