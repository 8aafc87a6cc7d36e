"""Writing to a warehouse: lock, recover, stage, validate, commit, and last of all the manifest."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, overload
from urllib.parse import quote
from uuid import uuid4

import pyarrow as pa

from phevec.errors import LockHeld, ValidationFailed
from phevec.warehouse.database import Database, Relation, connect, constant
from phevec.warehouse.expectations import ExpectationResult, validate, validate_on_spark
from phevec.warehouse.fingerprint import fingerprint
from phevec.warehouse.location import Location
from phevec.warehouse.lock import writer_lock
from phevec.warehouse.manifest import Build
from phevec.warehouse.recording import month_end
from phevec.warehouse.recovery import clear_staging, committing, recover, set_aside
from phevec.warehouse.results import Result, Scope
from phevec.warehouse.store import Warehouse, read_on_spark
from phevec.warehouse.table import Rule, StoredRows, Table
from phevec.warehouse.tables.jobs import VALIDATION_RESULT

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

log = logging.getLogger(__name__)

MAX_ROWS_IN_PROCESS = 20_000_000
"""A larger table that Spark staged is validated on Spark."""


@dataclass
class _Staged:
    """A table's new rows, which may come in several parts."""

    table: Table
    folders: list[Location] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)
    """The published rows that go."""
    rules: list[Rule] = field(default_factory=list)
    by_spark: bool = False

    @property
    def is_whole(self) -> bool:
        return {} in self.scopes


class Publication:
    """The outputs of one job. Readers see all of them or none."""

    db: Database
    """The tables in this process, each as `stored` gives it."""

    def __init__(
        self,
        warehouse: Warehouse,
        job: str,
        start_spark: Callable[[], "SparkSession"],
        confirm_lock: Callable[[], None],
        announce: Callable[[], None],
        has_chosen_spark: Callable[[], bool],
    ) -> None:
        self.warehouse = warehouse
        self.job = job
        self.started = datetime.now(UTC)
        # Ids must sort by time, and several jobs can start in one second. So the suffix is the second's fraction.
        self.job_id = f"{self.started:%Y%m%dT%H%M%SZ}-{self.started.microsecond // 16:04x}"
        self.manifest = warehouse.manifest
        """As this job will publish it."""
        self.has_chosen_spark = has_chosen_spark
        """Whether `spark` is one that the site named or was started in. It starts no Java."""
        self._start_spark, self._confirm_lock, self._announce = start_spark, confirm_lock, announce
        self._staging = warehouse.staging / self.job_id
        self._staged: dict[str, _Staged] = {}
        self._scratch_numbers = itertools.count()

    @cached_property
    def spark(self) -> "SparkSession":
        """Java starts only when a job first asks for this."""
        from phevec.warehouse.cluster_probe import require_reach

        spark = self._start_spark()
        require_reach(spark, self.warehouse.location, self.scratch_folder())
        return spark

    @property
    def build(self) -> Build:
        """The one that this job has staged, or else the published one."""
        return self.manifest.build or self.warehouse.build

    def scratch_folder(self) -> Location:
        """A new place inside the warehouse, which goes when the job ends."""
        return self._staging / str(next(self._scratch_numbers))

    def scratch(self, rows: "DataFrame | Relation") -> "DataFrame":
        """Compute `rows` once, into a scratch folder, for Spark to read."""
        from phevec.driver import frame_of

        folder = self.scratch_folder()
        if not isinstance(rows, Relation):
            rows.write.parquet(folder.url)
            return self.spark.read.schema(rows.schema).parquet(folder.url)
        empty = frame_of(self.spark, rows.limit(0).to_arrow_table())
        self._write(rows, folder)
        return self.spark.read.schema(empty.schema).parquet(folder.url) if folder.parquet_files() else empty

    @overload
    def stage(
        self, table: Table, rows: "DataFrame", *, replace: Scope | None = None, rules: Sequence[Rule] = ()
    ) -> "DataFrame": ...

    @overload
    def stage(
        self, table: Table, rows: Relation | pa.Table, *, replace: Scope | None = None, rules: Sequence[Rule] = ()
    ) -> Relation: ...

    def stage(
        self,
        table: Table,
        rows: "DataFrame | Relation | pa.Table",
        *,
        replace: Scope | None = None,
        rules: Sequence[Rule] = (),
    ) -> "DataFrame | Relation":
        """Write a table's new rows aside and return them as read back, so that what is checked is what is published.

        They replace the whole table, or only the rows that `replace` picks. `rules` are checked beside the declared.
        """
        if isinstance(rows, pa.Table):
            rows = self.db.keep(rows) if rows.num_rows else self._in_process(table, [])
        if missing := [name for name in table.names if name not in rows.columns]:
            raise ValueError(f"{table.name} is staged without {', '.join(missing)}")
        folder, staged = self.scratch_folder(), self._staged.get(table.name) or _Staged(table)
        if isinstance(rows, Relation):
            self._write(self.db.typed(table, rows), folder, table.partition)
        else:
            typed = rows.selectExpr(*(column.cast() for column in table.columns))
            typed.write.partitionBy(*table.partition).parquet(folder.url)
            staged.by_spark = True
        self._staged[table.name] = staged
        staged.folders = [*staged.folders, folder] if replace else [folder]
        staged.scopes.append(replace or {})
        staged.rules += rules
        return self._in_process(table, [folder]) if isinstance(rows, Relation) else self._on_spark(table, [folder])

    def stage_files(
        self,
        tables: Sequence[Table],
        files: Iterable[tuple[str, bytes]],
        partition: Mapping[str, str] | None = None,
        *,
        by_spark: bool = True,
    ) -> None:
        """Replace whole tables, or one `partition` of each, by Parquet files. Each is given with its table's name."""
        folders, values = {table.name: self.scratch_folder() for table in tables}, (partition or {}).items()
        within = "".join(f"{column}={quote(value, safe='')}/" for column, value in values)
        for number, (name, content) in enumerate(files):
            (folders[name] / f"{within}part-{number:05d}-{uuid4()}.parquet").write(content)
        for table in tables:
            staged = self._staged.setdefault(table.name, _Staged(table))
            staged.folders = [*staged.folders, folders[table.name]] if partition else [folders[table.name]]
            staged.scopes.append({column: [value] for column, value in values})
            staged.by_spark |= by_spark

    def drop(self, table: Table, scope: Scope | None = None) -> None:
        """Remove the published rows that `scope` picks, or all."""
        if self.warehouse.has(table):
            self._staged.setdefault(table.name, _Staged(table)).scopes.append(scope or {})

    def stored(self, table: Table) -> StoredRows:
        """A table as this job leaves it, if the job replaces it whole, and otherwise as it is published."""
        if self._replaces(table):
            return _files_in(table, self._staged[table.name].folders)
        return self.warehouse.stored(table)

    def staged(self, table: Table) -> Relation:
        """The new rows of a table, whichever engine staged them."""
        return self._in_process(table, self._staged.get(table.name, _Staged(table)).folders)

    def read(self, table: Table) -> "DataFrame":
        """The rows of `stored`, on Spark."""
        if self._replaces(table):
            return self._on_spark(table, self._staged[table.name].folders)
        return self.warehouse.read(self.spark, table)

    def require_unedited(self, tables: Sequence[Table]) -> None:
        self.warehouse.require_unedited(table for table in tables if not self._replaces(table))

    def adopt(self, build: Build, inputs: str) -> None:
        """Make the build whose tables are staged the one that the rest of the job works on."""
        query = "SELECT greatest(max(event_date), (SELECT max(death_date) FROM {person})) FROM {code_event}"
        [(last,)] = self.db.sql(query).fetchall()
        build = build.model_copy(update={"last_month": last and month_end(last)})
        self.manifest = self.manifest.with_build(build, fingerprint(self.read, build), inputs)

    def record(self, result: Result) -> None:
        """List a result that this job has staged, with the build that it was made from."""
        build = self.build
        inputs = {"build_id": build.build_id, "data": self.manifest.data, "phecode_map_hash": build.phecode_map_hash}
        self.manifest = self.manifest.with_result(result.model_copy(update={"job_id": self.job_id, **inputs}))

    def serve(self, model_id: str) -> None:
        self.manifest = self.manifest.changed(served_model=model_id)

    def publish(self, *, despite_failures: bool = False) -> None:
        """Validate all that is staged, then publish it. After a failure only the expectation results are kept.

        `despite_failures` is for a job that only removes rows, and that nothing may hold back.
        """
        new = [staged for staged in self._staged.values() if staged.folders]
        log.info("Validating %d tables", len(new))
        outcomes = [outcome for staged in new for outcome in self._validate(staged)]
        failures = [outcome for outcome in outcomes if not (outcome.success or despite_failures)]
        if failures:
            self._staged.clear()
            self.manifest = self.warehouse.manifest
        if outcomes:
            self._stage_results(outcomes)
        commits = {name: self._prepare(staged) for name, staged in self._staged.items()}
        self._confirm_lock()
        committing(self.warehouse).write(self.job_id.encode())
        for commit in commits.values():
            commit()
        versions = {name: self.warehouse.log(name).latest or 0 for name in commits}
        self._confirm_lock()
        self.warehouse.write_manifest(self.manifest.with_versions(versions))
        committing(self.warehouse).remove()
        self.manifest = self.warehouse.manifest
        self._staged.clear()
        self._announce()
        if failures:
            raise ValidationFailed(_explain(self.job, failures))

    def _replaces(self, table: Table) -> bool:
        return table.name in self._staged and self._staged[table.name].is_whole

    def _write(self, rows: Relation, folder: Location, partition: Sequence[str] = ()) -> None:
        folder.write_parquet(self.db.batches(rows), partition)

    def _in_process(self, table: Table, folders: Sequence[Location]) -> Relation:
        return self.db.read(table, _files_in(table, folders))

    def _on_spark(self, table: Table, folders: Sequence[Location]) -> "DataFrame":
        parts = [read_on_spark(self.spark, table, _files_in(table, [folder]), folder) for folder in folders]
        return reduce(lambda one, other: one.union(other), parts or [self.spark.sql(table.empty_query)])

    def _validate(self, staged: _Staged) -> list[ExpectationResult]:
        table = staged.table
        rows = self.staged(table)
        if staged.by_spark and len(rows) > MAX_ROWS_IN_PROCESS:
            return validate_on_spark(table, self._on_spark(table, staged.folders), staged.rules)
        return validate(self.db, table, rows, staged.rules)

    def _stage_results(self, outcomes: list[ExpectationResult]) -> None:
        origin = {"job_id": self.job_id, "job": self.job, "checked_at": self.started}
        rows = pa.Table.from_pylist([origin | asdict(outcome) for outcome in outcomes])
        staged = self.stage(VALIDATION_RESULT, rows, replace={"job_id": [self.job_id]})
        if failures := [outcome for outcome in validate(self.db, VALIDATION_RESULT, staged) if not outcome.success]:
            raise ValidationFailed(_explain(self.job, failures))

    def _prepare(self, staged: _Staged) -> Callable[[], None]:
        """The commit of one table. Rows that stay come from the published version, and never from a later one."""
        table, scopes, warehouse = staged.table, staged.scopes, self.warehouse
        delta, folders = warehouse.log(table.name), list(staged.folders)
        schema = self._in_process(table, []).to_arrow_table().schema
        commit = partial(delta.commit, folders, schema, table.partition, self.job_id)
        has_strayed = any(found.changes_rows for found in warehouse.unpublished_commits(table.name))
        if has_strayed:
            set_aside(warehouse, table, self.job_id)
        if staged.is_whole or not warehouse.has(table):
            return commit
        kept = self.db.read(table).filter(f"NOT ({' OR '.join(map(picked, scopes))})")
        if not has_strayed and delta.at().columns == table.names:
            if all([self.job_id] in scope.values() for scope in scopes):
                # No earlier row can carry this job's id.
                return partial(commit, append=True)
            if table.partition and all(set(table.partition) <= set(scope) for scope in scopes):
                touched = {name: [value for scope in scopes for value in scope[name]] for name in table.partition}
                commit, kept = partial(commit, partitions=touched), kept.filter(picked(touched))
                if all(set(scope) == set(table.partition) for scope in scopes):
                    return commit
        folders.append(self.scratch_folder())
        self._write(kept, folders[-1], table.partition)
        return commit


@contextmanager
def publication(
    warehouse: Warehouse,
    job: str,
    start_spark: Callable[[], "SparkSession"],
    announce: Callable[[], None],
    has_chosen_spark: Callable[[], bool] = lambda: False,
) -> Iterator[Publication]:
    """Become the warehouse's one writer. Nothing changes for readers until `publish` is called.

    `announce` is called after recovery and after each publish, to bring what follows the manifest up to it.
    """
    with writer_lock(warehouse.location) as confirm_lock:
        warehouse.manifest = warehouse.read_manifest()
        recover(warehouse)
        announce()
        opened = Publication(warehouse, job, start_spark, confirm_lock, announce, has_chosen_spark)
        spill = opened.scratch_folder()
        try:
            with connect(opened.stored, spill) as opened.db:
                yield opened
        finally:
            # After a lost lease, the folder holds the new writer's files.
            with suppress(LockHeld, OSError):
                confirm_lock()
                clear_staging(warehouse)


def _files_in(table: Table, folders: Sequence[Location]) -> StoredRows:
    return StoredRows([file for folder in folders for file in folder.parquet_files()], table.names)


def picked(scope: Scope) -> str:
    """DuckDB's condition for the rows of a scope."""
    conditions = (f'"{column}"::VARCHAR IN {constant(values)}' for column, values in scope.items())
    return f"coalesce({' AND '.join(conditions)}, false)"


def _explain(job: str, failures: list[ExpectationResult]) -> str:
    lines = [
        f"  {failure.table_name}: expected that {failure.expectation}"
        + (f"; {failure.n_unexpected:,} of {failure.n_rows:,} rows fail" if failure.n_unexpected else "")
        for failure in failures
    ]
    closing = "The views are unchanged. The view validation_result has every check."
    return "\n".join([f"The {job} job failed validation and was not published:", *lines, closing])
