"""One site's results: a description and some tables, all fit to leave it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import BaseModel, Field, StringConstraints

from phevec.analytics.evaluation.tasks.catalogue import STUDY_NAME
from phevec.analytics.multisite.results.tables import TABLES
from phevec.analytics.multisite.settings import SiteName
from phevec.warehouse.table import Table

FORMAT_VERSION = 2
_MIN_SIZE_RATIO = 0.8
Row = dict[str, Any]


class ResultDescription(BaseModel, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True):
    """result.json."""

    format_version: int = FORMAT_VERSION
    """The format of these files."""
    site: SiteName
    """The site's name."""
    kit: str | None
    """The kit's id."""
    model_id: str
    """The model, as the kit's site calls it."""
    build_id: str
    """The build of this site's warehouse that was read."""
    synthetic: bool
    """Whether the people are synthetic."""
    is_internal: bool
    """Whether the model was trained here. Only test people are then scored."""
    people_compared: bool = False
    """Whether the kit let this site check that their people are not the same."""
    is_scored: bool
    """False if the model can represent too little of the site's coding."""
    min_cell_size: int = Field(ge=1)
    """No count under this is shown, or can be worked out."""
    n_people: str
    """People with a code, rounded up."""
    coverage: float = Field(ge=0, le=1)
    """The share of events that the model can represent."""
    uses_stand_ins: bool
    """Whether unknown codes were read as their parent, or as a code of their phecode."""
    drift: float | None
    """How far the mean vector lies from training's, in units of the spread between people."""
    index_dates: dict[str, date]
    """The last day that each task's predictions saw: a month's end, or the one asked for."""
    studies: dict[Annotated[str, StringConstraints(pattern=f"^{STUDY_NAME}$")], str] = {}
    """Who is in each study that was run, as the kit describes it."""
    notes: tuple[str, ...]
    """What was left out, and why."""

    def resembles(self, site: str, n_people: str) -> bool:
        """Whether a site has this one's name and about its size. The name alone is often just a folder's."""
        if site.casefold() != self.site.casefold() or not (n_people.isdecimal() and self.n_people.isdecimal()):
            return False
        smaller, larger = sorted((float(n_people), float(self.n_people)))
        return smaller >= _MIN_SIZE_RATIO * larger


@dataclass(frozen=True)
class SiteResult:
    about: ResultDescription
    tables: Mapping[Table, pd.DataFrame]
    reference: "SiteResult | None" = None
    """The same figures at the site that trained the model."""

    @classmethod
    def of(
        cls, about: ResultDescription, rows: Mapping[Table, Iterable[Row]], reference: "SiteResult | None" = None
    ) -> Self:
        return cls(about, {table: frame_of(table, rows.get(table, ())) for table in TABLES}, reference)

    def with_own_kit_recognised(self) -> Self:
        """Marked internal if it seems to be from the kit's maker, whose kit had no sketch to recognise it by."""
        about, home = self.about, self.reference and self.reference.about
        if about.is_internal or about.people_compared or not (home and home.resembles(about.site, about.n_people)):
            return self
        note = (
            f"{about.site} has the name and the size of the site that made the kit, so its figures may come from "
            "training people. If it is another site, change `site` in its result.json."
        )
        return replace(self, about=about.model_copy(update={"is_internal": True, "notes": (*about.notes, note)}))

    def __getitem__(self, table: Table) -> pd.DataFrame:
        return self.tables[table]


def frame_of(table: Table, rows: Iterable[Row]) -> pd.DataFrame:
    """Only the declared columns get through. Missing text is empty, and a missing figure is NaN."""
    frame = pd.DataFrame(list(rows), columns=table.names, dtype=object)
    for column in table.columns:
        values = frame[column.name]
        frame[column.name] = values.astype(float) if column.type == "double" else values.where(values.notna(), "")
    return frame
