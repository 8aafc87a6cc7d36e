"""The folders of chart reviews. Each lists everyone on its pages, so that it goes when any of them does."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import date

from pydantic import BaseModel, ValidationError

from phevec.warehouse.location import Location
from phevec.warehouse.store import Warehouse

FORMAT_VERSION = 1
CONTENTS, FRONT_PAGE, WORKLIST = "contents.json", "index.html", "worklist.csv"
_NAME = re.compile(r"(?P<job_id>\d{8}T\d{6}Z-[0-9a-f]{4})-(?:cohort-(?P<cohort>\d+)|list)")
_OWN_FILE = re.compile(rf"{CONTENTS}|{FRONT_PAGE}|{WORKLIST}|chart-\d+\.html")


class _Contents(BaseModel):
    format_version: int = FORMAT_VERSION
    people: dict[int, date]
    """The birth date of everyone who is reviewed, or named as a neighbour."""
    worklist: str
    """Its SHA-256 as it was written."""


@dataclass(frozen=True)
class ReviewFolder:
    """No file's name holds a person's id, since paths reach logs and errors."""

    location: Location

    @classmethod
    def new(cls, warehouse: Warehouse, job_id: str, cohort: int | None) -> "ReviewFolder":
        return cls(warehouse.reviews / f"{job_id}-{'list' if cohort is None else f'cohort-{cohort}'}")

    @property
    def job_id(self) -> str | None:
        """None for anything that `phevec review` did not name."""
        found = _NAME.fullmatch(self.location.name)
        return found and found["job_id"]

    @property
    def cohort(self) -> str | None:
        found = _NAME.fullmatch(self.location.name)
        return found and found["cohort"]

    def write(self, people: dict[int, date], worklist: bytes, pages: Iterable[tuple[str, str]]) -> None:
        """The list of people goes first, so that even a killed job leaves no page that an erasure would miss."""
        contents = _Contents(people=people, worklist=hashlib.sha256(worklist).hexdigest())
        try:
            (self.location / CONTENTS).write(contents.model_dump_json().encode())
            (self.location / WORKLIST).write(worklist)
            for name, page in pages:
                (self.location / name).write(page.encode())
        except BaseException:
            self.location.remove()
            raise

    def is_untouched(self) -> bool:
        """Whether nobody has saved notes in its worklist, or beside it."""
        contents, worklist = self._contents(), self.location / WORKLIST
        if contents is None or not all(_OWN_FILE.fullmatch(file.name) for file in self.location.children()):
            return False
        return not worklist.exists() or hashlib.sha256(worklist.read()).hexdigest() == contents.worklist

    def people(self) -> dict[int, date] | None:
        """None if it cannot be told who is in it."""
        contents = self._contents()
        return None if contents is None else contents.people

    def _contents(self) -> _Contents | None:
        try:
            contents = _Contents.model_validate_json((self.location / CONTENTS).read())
        except (OSError, ValidationError):
            return None
        return contents if contents.format_version == FORMAT_VERSION else None


def chart_file(number: int) -> str:
    return f"chart-{number:04d}.html"


def review_folders(warehouse: Warehouse) -> list[ReviewFolder]:
    """Oldest first."""
    return [ReviewFolder(child) for child in warehouse.reviews.children()]


def remove_reviews(warehouse: Warehouse, gone_among: Callable[[dict[int, date]], Collection[int]]) -> int:
    """Delete each review that names, or may name, somebody whom `gone_among` picks. Gives their number."""
    removed = 0
    for folder in review_folders(warehouse):
        people = folder.people()
        if people is None or gone_among(people):
            folder.location.remove()
            removed += 1
    return removed
