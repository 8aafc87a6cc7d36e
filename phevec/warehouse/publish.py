"""Writing to a warehouse: lock, recover, stage, validate, commit, and last of all the manifest."""

import itertools
import logging
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from phevec.errors import InputError, ValidationFailed
from phevec.spark import properties
from phevec.warehouse.catalog import keep_registered
from phevec.warehouse.commit import TABLE_PROPERTIES, Replace, append, commit
from phevec.warehouse.expectations import Outcome, validate
from phevec.warehouse.location import Location
from phevec.warehouse.lock import writer_lock
from phevec.warehouse.manifest import Build
from phevec.warehouse.store import COMMIT_MARK, Warehouse, changes_rows
from phevec.warehouse.table import Rule, Table
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.jobs import VALIDATION_RESULT

log = logging.getLogger(__name__)

_OWN_FOLDERS = ("tables", "staging", "snapshots", "checkpoints", "reports")
_COMMITS_AT_ONCE = 4
_LARGE_BYTES = 2**21
_DELTA_CONF = {
    "spark.databricks.delta.commitInfo.userMetadata": COMMIT_MARK,
    **{f"spark.databricks.delta.properties.defaults.{name}": value for name, value in TABLE_PROPERTIES.items()},
}


@dataclass(frozen=True)
class _Staged:
    table: Table
    frame: DataFrame
    folder: Location
    replace: Replace | None
    rules: Sequence[Rule]


class Publication:
    """The outputs of one job. Readers see all of them or none."""

    def __init__(self, spark: SparkSession, warehouse: Warehouse, job: str, confirm_lock: Callable[[], None]) -> None:
        self.spark = spark
        self.warehouse = warehouse
        self.job = job
        self.started = datetime.now(UTC)
        self.job_id = f"{self.started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(2)}"
        self._confirm_lock = confirm_lock
        self._staging = warehouse.location / "staging"
        self._staged: dict[str, _Staged] = {}
        self._scratch_numbers = itertools.count()

    def scratch_folder(self) -> Location:
        """A new place inside the warehouse, which goes when the job ends."""
        return self._staging / str(next(self._scratch_numbers))

    def scratch(self, frame: DataFrame) -> DataFrame:
        """Compute `frame` once, into a scratch folder."""
        return self._written(frame, self.scratch_folder())

    def stage(
        self, table: Table, rows: DataFrame | pa.Table, *, replace: Replace | None = None, rules: Sequence[Rule] = ()
    ) -> DataFrame:
        """Write a table's new rows aside and return them as read back, so that what is checked is what is published.

        They replace the whole table, or only the rows that `replace` picks. `rules` are checked beside the declared.
        """
        frame = rows if isinstance(rows, DataFrame) else self._from_driver(table, rows)
        if table.name in self._staged:
            raise ValueError(f"{table.name} is staged twice in one job")
        if missing := [column.name for column in table.columns if column.name not in frame.columns]:
            raise ValueError(f"{table.name} is staged without {', '.join(missing)}")
        typed = frame.selectExpr(*(f"CAST(`{c.name}` AS {c.type}) AS `{c.name}`" for c in table.columns))
        folder = self.scratch_folder()
        staged = self._written(typed, folder, table.partition)
        self._staged[table.name] = _Staged(table, staged, folder, replace, rules)
        return staged

    def read(self, table: Table) -> DataFrame:
        """A table as this job leaves it, if the job replaces it whole, and otherwise as it is published."""
        staged = self._staged.get(table.name)
        return staged.frame if staged and staged.replace is None else self.warehouse.read(self.spark, table)

    def publish(
        self, *, build: Build | None = None, embedded: Mapping[str, str] | None = None, served_model: str | None = None
    ) -> None:
        """Validate all that is staged, then publish it. After a failure only the expectation results are kept.

        The arguments that are given replace the manifest's.
        """
        log.info("Validating %d tables", len(self._staged))
        outcomes = [
            found
            for item in self._staged.values()
            for found in validate(item.table, item.frame, item.rules, is_large=item.folder.size() > _LARGE_BYTES)
        ]
        failures = [outcome for outcome in outcomes if not outcome.success]
        if failures:
            self._staged.clear()
        self._stage_results(outcomes)
        self._confirm_lock()
        with ThreadPoolExecutor(_COMMITS_AT_ONCE) as pool:
            versions = dict(zip(self._staged, pool.map(self._commit, self._staged.values()), strict=True))
        manifest = self.warehouse.manifest.with_versions(versions)
        if not failures:
            manifest = manifest.with_state(build, embedded, served_model)
        self._confirm_lock()
        self.warehouse.write_manifest(manifest)
        self._staged.clear()
        keep_registered(self.spark, self.warehouse)
        if failures:
            raise ValidationFailed(_explain(self.job, failures))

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

    def _commit(self, item: _Staged) -> int:
        table, target = item.table, self.warehouse.folder(item.table.name)
        replace = item.replace if self.warehouse.has(table) else None
        if replace and list(replace.values()) == [[self.job_id]]:
            # No earlier row can carry this job's id, so there is no need to search for one.
            append(table, item.frame, target)
        else:
            commit(table, item.frame, item.folder, target, replace)
        return _latest_version(self.warehouse, table.name)


@contextmanager
def publication(spark: SparkSession, warehouse: Warehouse, job: str) -> Iterator[Publication]:
    """Become the warehouse's one writer. Nothing changes for readers until `publish` is called."""
    staging = warehouse.location / "staging"
    with writer_lock(spark, warehouse.location) as confirm_lock, properties(spark, _DELTA_CONF):
        warehouse.manifest = warehouse.read_manifest()
        if not (warehouse.location / "manifest.json").exists():
            _claim(warehouse)
        staging.remove()
        _undo_unpublished(spark, warehouse)
        keep_registered(spark, warehouse)
        try:
            yield Publication(spark, warehouse, job, confirm_lock)
        finally:
            staging.remove()


def _claim(warehouse: Warehouse) -> None:
    """Recovery deletes what the manifest does not list, so a folder that holds other things is never adopted."""
    if found := [child.name for child in warehouse.location.children() if child.name in _OWN_FOLDERS]:
        raise InputError(
            f"{warehouse.location} has {', '.join(found)} but no manifest.json. "
            "Restore the manifest, or name an empty folder in the setting warehouse."
        )
    warehouse.write_manifest(warehouse.manifest)


def _undo_unpublished(spark: SparkSession, warehouse: Warehouse) -> None:
    """Take back the commits of a job that died before its manifest, so that this one does not build on them."""
    for name in TABLES:
        published = warehouse.manifest.versions.get(name)
        commits = warehouse.unpublished_commits(name)
        if published is None:
            warehouse.folder(name).remove()
        elif commits and not warehouse.edited_outside(name):
            if any(map(changes_rows, commits.values())):
                spark.sql(f"RESTORE TABLE delta.`{warehouse.folder(name).url}` TO VERSION AS OF {published}").collect()
            # The latest version has the published rows again. Pinning it makes a vacuum safe.
            warehouse.write_manifest(warehouse.manifest.with_versions({name: _latest_version(warehouse, name)}))


def _latest_version(warehouse: Warehouse, name: str) -> int:
    # Delta skips a commit that would change nothing.
    return max(warehouse.unpublished_commits(name), default=warehouse.manifest.versions.get(name, 0))


def _explain(job: str, failures: list[Outcome]) -> str:
    lines = [
        f"  {failure.table_name}: expected that {failure.expectation}"
        + (f"; {failure.n_unexpected:,} of {failure.n_rows:,} rows fail" if failure.n_unexpected else "")
        for failure in failures
    ]
    closing = "The views are unchanged. The view validation_result has every check."
    return "\n".join([f"The {job} job failed validation and was not published:", *lines, closing])
