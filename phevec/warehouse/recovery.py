"""Put a warehouse in order before a job. Only what the journal proves to be an unfinished job's is removed."""

import logging
from contextlib import suppress

from phevec.errors import InputError
from phevec.warehouse.location import Location
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Table
from phevec.warehouse.tables import TABLES

log = logging.getLogger(__name__)

_OWN_FOLDERS = ("tables", "staging", "snapshots", "checkpoints", "reports", "reviews", "set-aside")


def committing(warehouse: Warehouse) -> Location:
    """The file that names a job from before its first commit until after its manifest."""
    return warehouse.journal / "committing"


def recover(warehouse: Warehouse) -> None:
    """The caller holds the lock, and has read the manifest under it."""
    _resume_from_newest_manifest(warehouse)
    clear_staging(warehouse)
    note = committing(warehouse)
    unfinished = note.read().decode() if note.exists() else None
    pins = {name: version for name in TABLES if (version := _settle(warehouse, name, unfinished)) is not None}
    if not pins.items() <= warehouse.manifest.versions.items():
        warehouse.write_manifest(warehouse.manifest.with_versions(pins))
    note.remove()


def clear_staging(warehouse: Warehouse) -> None:
    """The Java of a killed job may still be writing to that job's folder, which then goes with a later job."""
    with suppress(OSError):
        warehouse.staging.remove()


def set_aside(warehouse: Warehouse, table: Table, job_id: str) -> None:
    """Copy the files that are in a table of records but not published, before a job writes over them."""
    delta, published = warehouse.log(table.name), warehouse.manifest.versions.get(table.name)
    kept = {file.path for file in ([] if published is None else delta.at(published).files)}
    files = [file for file in delta.at().files if file.path not in kept]
    if not (table.is_record and files):
        return
    folder = warehouse.set_aside / f"{table.name}-{job_id}"
    for number, file in enumerate(files):
        (folder / f"part-{number}.parquet").write(file.read())
    log.warning(
        "The table %s has rows that phevec did not publish. They are left out, and kept in %s.", table.name, folder
    )


def _resume_from_newest_manifest(warehouse: Warehouse) -> None:
    """A manifest that was restored alone is older than its tables. One that was restored with them stands."""
    for copy in reversed(warehouse.manifest_copies()):
        newest = warehouse.read_manifest(copy)
        if newest.sequence <= warehouse.manifest.sequence:
            break
        if all(warehouse.log(name).has(version) for name, version in newest.versions.items()):
            log.warning("manifest.json is older than the tables. Going on from the last job that finished.")
            warehouse.write_manifest(newest)
            break
        copy.remove()
    if not (warehouse.location / "manifest.json").exists():
        _claim(warehouse)


def _claim(warehouse: Warehouse) -> None:
    found = [child.name for child in warehouse.location.children() if child.name in _OWN_FOLDERS]
    if found and not warehouse.manifest_copies():
        raise InputError(
            f"{warehouse.location} has {', '.join(found)} but no manifest.json. "
            "Restore the manifest, or name an empty folder in the setting warehouse."
        )
    warehouse.write_manifest(warehouse.manifest)


def _settle(warehouse: Warehouse, name: str, unfinished: str | None) -> int | None:
    """Undo the unfinished job's commits to a table. Gives its latest version, if that has the published rows."""
    delta, published = warehouse.log(name), warehouse.manifest.versions.get(name)
    commits = warehouse.unpublished_commits(name)
    is_proven = unfinished is not None and all(
        commit.job_id == unfinished or not commit.changes_rows for commit in commits
    )
    if published is None:
        if is_proven and all(commit.job_id == unfinished for commit in commits):
            delta.folder.remove()
        elif commits:
            delta.keep_properties()
        return None
    has_other_rows = any(commit.changes_rows for commit in commits)
    if has_other_rows and is_proven:
        # Marked as the unfinished job's own, in case this job is killed too.
        delta.restore(published, str(unfinished))
    delta.keep_properties()
    return None if has_other_rows and not is_proven else delta.latest
