"""What the index page was drawn from. It is kept beside the page, so that a job reads only what is new."""

from pydantic import BaseModel, ValidationError

from phevec.warehouse.location import Location

FORMAT_VERSION = 1


class Source(BaseModel, frozen=True):
    """One kind of record. Counts are as a page may show them."""

    name: str
    people: str
    records: str
    people_by_year: dict[int, int]
    """Of the years that have enough people."""


class Coverage(BaseModel, frozen=True):
    data: str
    """The build's fingerprint."""
    min_cell_size: int
    people: str
    people_with_codes: str
    diagnoses_with_phecode: str
    sources: tuple[Source, ...]


class Report(BaseModel, frozen=True):
    path: str
    """Below `reports/`."""
    modified: float
    size: int
    title: str = ""
    lead: str = ""
    build_id: str | None = None
    """The latest build that the page names."""
    data: str = ""
    """That build's fingerprint, if it was the published one when the page was first seen."""


class IndexState(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    sequence: int = -1
    """The manifest's."""
    coverage: Coverage | None = None
    reports: tuple[Report, ...] = ()
    reviews: tuple[str, ...] = ()
    """The names of their folders."""

    @classmethod
    def read(cls, file: Location) -> "IndexState":
        """All of it can be made again, so a file that is missing, damaged or of another format is an empty state."""
        try:
            state = cls.model_validate_json(file.read())
        except (OSError, ValidationError):
            return cls()
        return state if state.format_version == FORMAT_VERSION else cls()
