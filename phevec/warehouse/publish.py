"""Writing to a warehouse: lock, recover, stage, validate, commit, and last of all the manifest."""

import itertools
import logging
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import partial, reduce

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from phevec.errors import ValidationFailed
from phevec.query.attach_script import follow_manifest
from phevec.query.catalog import keep_registered
from phevec.warehouse.expectations import Outcome, validate
from phevec.warehouse.fingerprint import fingerprint
from phevec.warehouse.location import Location
from phevec.warehouse.lock import writer_lock
from phevec.warehouse.manifest import Build
from phevec.warehouse.recovery import committing, recover, set_aside
from phevec.warehouse.results import Result, Scope
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Rule, Table, literal
from phevec.warehouse.tables.jobs import VALIDATION_RESULT

log = logging.getLogger(__name__)

_LARGE_BYTES = 2**21


@dataclass
class _Staged:
    """A table's new rows, which may come in several parts."""

    table: Table
    frames: list[DataFrame] = field(default_factory=list)
    folders: list[Location] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)
    """The published rows that go."""
    rules: list[Rule] = field(default_factory=list)

    @property
    def rows(self) -> DataFrame:
        return reduce(DataFrame.union, self.frames)

    @property
    def is_whole(self) -> bool:
        return {} in self.scopes


class Publication:
    """The outputs of one job. Readers see all of them or none."""

    def __init__(self, spark: SparkSession, warehouse: Warehouse, job: str, confirm_lock: Callable[[], None]) -> None:
        self.spark = spark
        self.warehouse = warehouse
        self.job = job
        self.started = datetime.now(UTC)
        self.job_id = f"{self.started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(2)}"
        self.manifest = warehouse.manifest
        """As this job will publish it."""
        self._confirm_lock = confirm_lock
        self._staging = warehouse.location / "staging" / self.job_id
        self._staged: dict[str, _Staged] = {}
        self._scratch_numbers = itertools.count()

    @property
    def build(self) -> Build:
        """The one that this job has staged, or else the published one."""
        return self.manifest.build or self.warehouse.build

    def scratch_folder(self) -> Location:
        """A new place inside the warehouse, which goes when the job ends."""
        return self._staging / str(next(self._scratch_numbers))

    def scratch(self, frame: DataFrame) -> DataFrame:
        """Compute `frame` once, into a scratch folder."""
        return self._written(frame, self.scratch_folder())

    def stage(
        self, table: Table, rows: DataFrame | pa.Table, *, replace: Scope | None = None, rules: Sequence[Rule] = ()
    ) -> DataFrame:
        """Write a table's new rows aside and return them as read back, so that what is checked is what is published.

        They replace the whole table, or only the rows that `replace` picks. `rules` are checked beside the declared.
        """
        frame = rows if isinstance(rows, DataFrame) else self._from_driver(table, rows)
        if missing := [column.name for column in table.columns if column.name not in frame.columns]:
            raise ValueError(f"{table.name} is staged without {', '.join(missing)}")
        typed = frame.selectExpr(*(f"CAST(`{c.name}` AS {c.type}) AS `{c.name}`" for c in table.columns))
        folder = self.scratch_folder()
        written = self._written(typed, folder, table.partition)
        staged = self._staged.setdefault(table.name, _Staged(table))
        staged.table = table
        if not replace:
            staged.frames, staged.folders = [], []
        staged.frames.append(written)
        staged.folders.append(folder)
        staged.scopes.append(replace or {})
        staged.rules += rules
        return written

    def drop(self, table: Table, scope: Scope | None = None) -> None:
        """Remove the published rows that `scope` picks, or all."""
        if self.warehouse.has(table):
            self._staged.setdefault(table.name, _Staged(table)).scopes.append(scope or {})

    def read(self, table: Table) -> DataFrame:
        """A table as this job leaves it, if the job replaces it whole, and otherwise as it is published."""
        if not self._replaces(table):
            return self.warehouse.read(self.spark, table)
        staged = self._staged[table.name]
        return staged.rows if staged.frames else self.spark.sql(table.empty_query)

    def require_unedited(self, tables: Sequence[Table]) -> None:
        self.warehouse.require_unedited(table for table in tables if not self._replaces(table))

    def adopt(self, build: Build) -> None:
        """Make the build whose tables are staged the one that the rest of the job works on."""
        self.manifest = self.manifest.with_build(build, fingerprint(self.read, build))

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
        new = [staged for staged in self._staged.values() if staged.frames]
        log.info("Validating %d tables", len(new))
        outcomes = [
            found
            for item in new
            for found in validate(
                item.table, item.rows, item.rules, is_large=sum(map(Location.size, item.folders)) > _LARGE_BYTES
            )
        ]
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
        follow_manifest(self.warehouse)
        keep_registered(self.spark, self.warehouse)
        if failures:
            raise ValidationFailed(_explain(self.job, failures))

    def _replaces(self, table: Table) -> bool:
        return table.name in self._staged and self._staged[table.name].is_whole

    def _written(self, frame: DataFrame, folder: Location, partition: Sequence[str] = ()) -> DataFrame:
        frame.write.partitionBy(*partition).parquet(folder.url)
        written = self.spark.read.schema(frame.schema).parquet(folder.url)
        return written.select(*frame.columns) if partition else written

    def _from_driver(self, table: Table, rows: pa.Table) -> DataFrame:
        if rows.num_rows == 0:
            return self.spark.sql(table.empty_query)
        return self.spark.createDataFrame(rows).coalesce(1)

    def _stage_results(self, outcomes: list[Outcome]) -> None:
        origin = {"job_id": self.job_id, "job": self.job, "checked_at": self.started}
        rows = pa.Table.from_pylist([origin | asdict(outcome) for outcome in outcomes])
        frame = self.stage(VALIDATION_RESULT, rows, replace={"job_id": [self.job_id]})
        if failures := [outcome for outcome in validate(VALIDATION_RESULT, frame) if not outcome.success]:
            raise ValidationFailed(_explain(self.job, failures))

    def _prepare(self, staged: _Staged) -> Callable[[], None]:
        """The commit of one table. Rows that stay come from the published version, and never from a later one."""
        table, scopes, warehouse = staged.table, staged.scopes, self.warehouse
        delta, folders = warehouse.log(table.name), list(staged.folders)
        schema = self.spark.read.schema(table.schema).parquet().schema.jsonValue()
        commit = partial(delta.commit, folders, schema, table.partition, self.job_id)
        has_strayed = any(found.changes_rows for found in warehouse.unpublished_commits(table.name))
        if has_strayed:
            set_aside(warehouse, table, self.job_id)
        if staged.is_whole or not warehouse.has(table):
            return commit
        kept = warehouse.read(self.spark, table).where(~reduce(Column.__or__, map(_picked, scopes)))
        if not has_strayed and delta.at().columns == table.names:
            if all(list(scope.values()) == [[self.job_id]] for scope in scopes):
                # No earlier row can carry this job's id.
                return partial(commit, append=True)
            if table.partition and all(set(table.partition) <= set(scope) for scope in scopes):
                touched = {name: [value for scope in scopes for value in scope[name]] for name in table.partition}
                commit, kept = partial(commit, partitions=touched), kept.where(_picked(touched))
                if all(set(scope) == set(table.partition) for scope in scopes):
                    return commit
        folders.append(self.scratch_folder())
        kept.write.partitionBy(*table.partition).parquet(folders[-1].url)
        return commit


@contextmanager
def publication(spark: SparkSession, warehouse: Warehouse, job: str) -> Iterator[Publication]:
    """Become the warehouse's one writer. Nothing changes for readers until `publish` is called."""
    with writer_lock(spark, warehouse.location) as confirm_lock:
        found = warehouse.manifest = warehouse.read_manifest()
        recover(warehouse)
        if warehouse.manifest != found:
            follow_manifest(warehouse)
        keep_registered(spark, warehouse)
        try:
            yield Publication(spark, warehouse, job, confirm_lock)
        finally:
            (warehouse.location / "staging").remove()


def _picked(scope: Scope) -> Column:
    conditions = (
        f"`{column}` IN ({', '.join(map(literal, values))})" if values else "false" for column, values in scope.items()
    )
    return F.coalesce(F.expr(" AND ".join(conditions)), F.lit(False))


def _explain(job: str, failures: list[Outcome]) -> str:
    lines = [
        f"  {failure.table_name}: expected that {failure.expectation}"
        + (f"; {failure.n_unexpected:,} of {failure.n_rows:,} rows fail" if failure.n_unexpected else "")
        for failure in failures
    ]
    closing = "The views are unchanged. The view validation_result has every check."
    return "\n".join([f"The {job} job failed validation and was not published:", *lines, closing])
