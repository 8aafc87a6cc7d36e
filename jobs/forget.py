"""`phevec forget`: erase people from the warehouse, and keep them out of later builds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pyspark.sql import functions as F

from phevec.errors import InputError
from phevec.etl.digest import Digest
from phevec.jobs.site import SiteLike, load_site
from phevec.spark import session
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.publish import Publication, publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.build import CODE_EVENT, CODE_WEEK, PERSON
from phevec.warehouse.vacuum import vacuum

MAX_PEOPLE = 1_000_000
_ID = re.compile(r"([+-]?\d{1,19})(?:\.0+)?")


@dataclass(frozen=True)
class Erased:
    named: int
    found: int
    """Of those named, the ones who were in the published build."""

    def __str__(self) -> str:
        return (
            f"People named: {self.named:,}. Found in the build and erased: {self.found:,}. "
            "Later builds leave out everyone named.\n"
            "The reports were deleted. Trained models are unchanged: retrain to remove these people's influence."
        )


def forget(site: SiteLike, person_ids: Iterable[int | str] = (), *, file: str | Path | None = None) -> Erased:
    """Erase the people named in `person_ids` and in `file`, which has one id per line. It is safe to repeat."""
    ids = {_parse(str(value), f"Id number {place}") for place, value in enumerate(person_ids, 1)}
    ids |= _read_ids(Path(file)) if file else set()
    if not 0 < len(ids) <= MAX_PEOPLE:
        raise InputError(f"Name between 1 and {MAX_PEOPLE:,} people, as arguments or with --file.")
    site = load_site(site)
    warehouse = Warehouse(site.warehouse)
    with session(site.spark) as spark, publication(spark, warehouse, "forget") as job:
        # First, so that after a kill not even the next build brings them back.
        warehouse.forget(ids)
        for folder in (warehouse.snapshots, warehouse.checkpoints, warehouse.reports):
            folder.remove()
        if not warehouse.has(PERSON):
            return Erased(len(ids), 0)
        found = Forgotten().including(ids).mark(job.read(PERSON)).where("forgotten").count()
        rewritten = _stage_without_them(job)
        job.publish()
        vacuum(job, rewritten, keep_hours=0)
    return Erased(len(ids), found)


def _stage_without_them(job: Publication) -> list[str]:
    forgotten = job.warehouse.forgotten
    rewritten = [CODE_WEEK.name]
    for table in filter(job.warehouse.has, TABLES.values()):
        if table.person_column:
            # The latest version, which is the published one unless somebody has deleted more rows by hand.
            rows = job.spark.read.format("delta").load(job.warehouse.folder(table.name).url)
            job.stage(table, forgotten.mark(rows, table.person_column).where("NOT forgotten"))
            rewritten.append(table.name)
    # A rare code in one week of age can be one person's.
    events = job.read(CODE_EVENT).withColumn("source", F.lit(0))
    job.stage(CODE_WEEK, Digest.of(events, job.read(CODE_WEEK), job.read(PERSON), None, job.scratch).code_weeks)
    return rewritten


def _read_ids(file: Path) -> set[int]:
    """Lines up to a header that says person_id are skipped. Nothing else is: no request may be lost silently."""
    try:
        lines = [line.strip(" \t,;\"'") for line in file.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, UnicodeDecodeError):
        raise InputError(f"{file} cannot be read. Give a UTF-8 text file with one person_id per line.") from None
    headers = [number for number, line in enumerate(lines, 1) if line.lower() in ("person_id", "subject_id")]
    first = headers[0] if headers and not any(map(_ID.fullmatch, lines[: headers[0]])) else 0
    return {_parse(line, f"Line {number} of {file}") for number, line in enumerate(lines, 1) if line and number > first}


def _parse(text: str, place: str) -> int:
    found = _ID.fullmatch(text.strip())
    if found is None or not -(2**63) <= int(found[1]) < 2**63:
        raise InputError(f"{place} is not one person_id, a whole number of up to 19 digits. Nobody was erased.")
    return int(found[1])
