"""Take forgotten people out of a warehouse, and keep them out of every warehouse of the site."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from phevec.errors import PhevecError
from phevec.warehouse.departures import stage_removal_counts
from phevec.warehouse.fingerprint import fingerprint
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.location import Location
from phevec.warehouse.publish import Publication
from phevec.warehouse.recovery import set_aside
from phevec.warehouse.results import Result
from phevec.warehouse.settings import WarehouseSettings
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Table
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.build import CODE_NAME, CODE_WEEK, PERSON
from phevec.warehouse.tables.cohorts import COHORT

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)


def share_forgotten(
    site: WarehouseSettings, warehouse: Warehouse, person_ids: frozenset[int] = frozenset()
) -> Forgotten:
    """Everyone whom the warehouse or the site lists, and `person_ids`. Both lists then have them all."""
    own = Location.plain(site.forgotten)
    everyone = Forgotten.of_site(own, warehouse.forgotten_file).including(person_ids)
    everyone.write(warehouse.forgotten_file)
    try:
        everyone.write(own)
    except OSError:
        log.warning("%s cannot be written, so a new warehouse would not know who was erased (setting forgotten).", own)
    return everyone


def count_in_build(job: Publication, person_ids: frozenset[int]) -> int:
    if not job.warehouse.has(PERSON):
        return 0
    named = pa.table({"person_id": pa.array(list(person_ids), pa.int64())})
    return len(job.db.sql("FROM {person} SEMI JOIN {named} USING (person_id)", named=named))


def erase(job: Publication, forgotten: Forgotten, restage_aggregates: Callable[[Publication], None]) -> None:
    """Publish every table without them, and delete each file that held them.

    `restage_aggregates` derives the build's tables that name nobody, and whose rare rows can still be one person's.
    """
    warehouse = job.warehouse
    for folder in (warehouse.snapshots, warehouse.checkpoints, warehouse.reports):
        folder.remove()
    named = [table for table in TABLES.values() if table.person_column]
    for table in named:
        if warehouse.has(table):
            marked = forgotten.mark(_surviving(job, table), str(table.person_column))
            job.stage(table, marked.where("NOT forgotten"))
            if table is COHORT:
                stage_removal_counts(job, marked.where("forgotten"))
        elif warehouse.unpublished_commits(table.name):
            set_aside(warehouse, table, job.job_id)
            warehouse.folder(table.name).remove()
    if warehouse.manifest.build:
        restage_aggregates(job)
        _keep_results_current(job)
    job.publish(despite_failures=True)
    for table in filter(warehouse.has, (*named, CODE_WEEK, CODE_NAME)):
        warehouse.log(table.name).vacuum(warehouse.manifest.versions[table.name], keep_hours=0)
    for folder in warehouse.set_aside.children():
        for file in folder.children():
            _rewrite_without(forgotten, file)


def require_no_leftovers(job: Publication) -> None:
    """Other jobs put up with a staging folder that cannot be deleted, but it may hold the erased people's rows."""
    if left := [folder for folder in job.warehouse.staging.children() if folder.name != job.job_id]:
        raise PhevecError(
            f"The tables no longer hold these people, but {left[0]} may. An interrupted job left it, and it could not "
            "be deleted. Delete it, and run `phevec forget` again."
        )


def _surviving(job: Publication, table: Table) -> "DataFrame":
    """The published rows, less those of a build that somebody has deleted by hand."""
    rows, warehouse = job.read(table), job.warehouse
    if table.job != "build" or not warehouse.edited_outside(table.name):
        return rows
    latest = job.spark.read.format("delta").load(warehouse.folder(table.name).url)
    return rows.join(latest, list(table.key), "semi") if set(table.key) <= set(latest.columns) else rows


def _keep_results_current(job: Publication) -> None:
    """No result about one person depends on another."""
    before, data = job.manifest, fingerprint(job.read, job.build)
    if any(job.warehouse.edited_outside(table.name) for table in TABLES.values() if table.job == "build"):
        # The rows that somebody deleted by hand go too, and nothing says whose results rested on them.
        for table in (table for table in TABLES.values() if table.holds and job.warehouse.has(table)):
            job.stage(table, pa.table({}))
        job.manifest = before.with_results(map(Result.emptied, before.results))
    else:
        kept = (one.model_copy(update={"data": data}) if before.is_current(one) else one for one in before.results)
        job.manifest = before.with_results(kept)
    # These tables are no longer what a build gave, so the next refresh must not skip its own.
    job.manifest = job.manifest.changed(data=data, inputs="")


def _rewrite_without(forgotten: Forgotten, file: Location) -> None:
    """A file that cannot be searched goes whole."""
    try:
        rows = pq.read_table(pa.BufferReader(file.read()))
        for column in {"person_id", "subject_id"}.intersection(rows.column_names):
            erased = [one for one in pc.unique(rows[column]).to_pylist() if forgotten.has(one)]
            rows = rows.filter(~pc.field(column).isin(pa.array(erased, rows[column].type)))
    except pa.ArrowException:
        file.remove()
        return
    content = pa.BufferOutputStream()
    pq.write_table(rows, content)
    file.write(content.getvalue().to_pybytes())
