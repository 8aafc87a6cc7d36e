"""Bring the index up to a warehouse. Every job ends with this, so with nothing new it only lists two folders."""

import html
import logging
import re
from collections.abc import Iterator

from phevec.analytics.site_index.state import IndexState, Report
from phevec.errors import PhevecError
from phevec.warehouse.database import connect
from phevec.warehouse.location import Location
from phevec.warehouse.manifest import Manifest
from phevec.warehouse.publish import Publication
from phevec.warehouse.reviews import review_folders
from phevec.warehouse.store import Warehouse

log = logging.getLogger(__name__)

_STATE = "index.json"
_MAX_PAGE_BYTES = 2**28
_MAX_TEXT = 300


def update_index(job: Publication, min_cell_size: int) -> None:
    """The job's own work is done, so a failure here must not call it failed."""
    try:
        _update(job, min_cell_size)
    except (OSError, PhevecError):
        log.warning("%s could not be rewritten, and is out of date until the next job.", job.warehouse.index_page)


def _update(job: Publication, min_cell_size: int) -> None:
    warehouse, manifest = job.warehouse, job.warehouse.manifest
    if manifest.build is None:
        return
    before = IndexState.read(warehouse.reports / _STATE)
    covered = before.coverage
    if covered is None or (covered.data, covered.min_cell_size) != (manifest.data, min_cell_size):
        from phevec.analytics.site_index.coverage import coverage

        # Not the job's own database, which after a failure still shows what was staged.
        with connect(warehouse.stored, job.scratch_folder()) as db:
            covered = coverage(db, manifest.data, min_cell_size)
    state = IndexState(
        sequence=manifest.sequence,
        coverage=covered,
        reports=tuple(_reports(warehouse, before)),
        reviews=tuple(folder.location.name for folder in review_folders(warehouse) if folder.job_id),
    )
    if state != before or not warehouse.index_page.exists():
        from phevec.analytics.site_index.page import index_page

        warehouse.index_page.write(index_page(warehouse, state, min_cell_size).encode())
        (warehouse.reports / _STATE).write(state.model_dump_json().encode())


def _reports(warehouse: Warehouse, before: IndexState) -> Iterator[Report]:
    seen = {(report.path, report.modified, report.size): report for report in before.reports}
    for file in sorted(warehouse.reports.files(), key=lambda file: file.path):
        path, modified = file.path.removeprefix(f"{warehouse.reports.path}/"), (file.mtime_ns or 0) / 1e9
        if path in (warehouse.index_page.name, _STATE) or path.endswith(".tmp") or file.base_name.startswith("."):
            continue
        if (known := seen.get((path, modified, file.size))) is None:
            known = Report(path=path, modified=modified, size=file.size)
            if path.endswith(".html") and file.size <= _MAX_PAGE_BYTES:
                known = _described(known, warehouse.reports / path, warehouse.manifest)
        yield known


def _described(report: Report, file: Location, manifest: Manifest) -> Report:
    """From the page itself, so that any page of any job or version is listed, with no word from its writer."""
    page = file.read().decode(errors="replace")
    published = manifest.build and manifest.build.build_id
    build_id = next((one for one in (published, *manifest.earlier_builds) if one and one in page), None)
    found = {
        "title": _text_between(page, "<title>", "</title>"),
        "lead": _text_between(page, '<p class="lead">', "</p>"),
        "build_id": build_id,
        "data": manifest.data if build_id == published else "",
    }
    return report.model_copy(update=found)


def _text_between(page: str, start: str, end: str) -> str:
    markup = page.partition(start)[2].partition(end)[0][: 10 * _MAX_TEXT]
    return " ".join(html.unescape(re.sub("<[^<>]*>", "", markup)).split())[:_MAX_TEXT]
