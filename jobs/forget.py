"""`phevec forget`: erase people, and keep them out of later builds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from phevec.errors import InputError
from phevec.etl.results import ResultsErased, erase_from_results
from phevec.jobs.site import SiteLike, load_site
from phevec.query.catalog import keep_registered
from phevec.spark import session
from phevec.warehouse.erasure import erase, share_forgotten
from phevec.warehouse.forgotten import Forgotten
from phevec.warehouse.publish import publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import PERSON

ARGUMENTS = {
    "person_ids": {"nargs": "*", "metavar": "PERSON_ID"},
    "--file": {"metavar": "FILE", "help": "one id per line, which keeps them out of the shell's history"},
}

MAX_PEOPLE = 1_000_000
_ID = re.compile(r"([+-]?\d{1,19})(?:\.0+)?")


@dataclass(frozen=True)
class Erased:
    named: int
    found: int
    """Of those named, the ones who were in the published build."""
    pushed: ResultsErased | None = None

    def __str__(self) -> str:
        return (
            f"People named: {self.named:,}. Found in the build and erased: {self.found:,}. "
            "Later builds leave out everyone named.\n"
            + (f"{self.pushed}\n" if self.pushed else "")
            + "The reports were deleted. Trained models are unchanged: retrain to remove these people's influence."
        )


def forget(site: SiteLike, person_ids: Iterable[int | str] = (), *, file: str | Path | None = None) -> Erased:
    """Erase the people named in `person_ids` and in `file`, which has one id per line. It is safe to repeat."""
    ids = {_parse(str(value), f"Id number {place}") for place, value in enumerate(person_ids, 1)}
    ids |= _read_ids(Path(file)) if file else set()
    if not 0 < len(ids) <= MAX_PEOPLE:
        raise InputError(f"Name between 1 and {MAX_PEOPLE:,} people, as arguments or with --file.")
    site = load_site(site)
    warehouse = Warehouse(site.warehouse)
    # A catalog that is down must not hold the erasure back, so it follows afterwards.
    offline = site.spark.model_copy(update={"catalog_database": None})
    with session(offline) as spark, publication(spark, warehouse, "forget") as job:
        # First, so that after a kill not even the next build brings them back.
        forgotten = share_forgotten(site, warehouse, frozenset(ids))
        found = (
            Forgotten().including(ids).mark(job.read(PERSON)).where("forgotten").count() if warehouse.has(PERSON) else 0
        )
        erase(job, forgotten)
        with session(site.spark):
            try:
                pushed = erase_from_results(spark, site.results, forgotten)
            finally:
                keep_registered(spark, warehouse)
    return Erased(len(ids), found, pushed)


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
