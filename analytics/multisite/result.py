"""One site's results: a description and some tables, all fit to leave it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, Self

import pandas as pd
from pydantic import BaseModel, Field

from phevec.analytics.multisite.settings import SiteName
from phevec.analytics.multisite.tables import TABLES
from phevec.warehouse.table import Table

FORMAT_VERSION = 1
Row = dict[str, Any]


class About(BaseModel, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True):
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
    notes: tuple[str, ...]
    """What was left out, and why."""


@dataclass(frozen=True)
class Result:
    about: About
    tables: Mapping[Table, pd.DataFrame]
    reference: "Result | None" = None
    """The same figures at the site that trained the model."""

    @classmethod
    def of(cls, about: About, rows: Mapping[Table, Iterable[Row]], reference: "Result | None" = None) -> Self:
        return cls(about, {table: frame_of(table, rows.get(table, ())) for table in TABLES}, reference)

    def __getitem__(self, table: Table) -> pd.DataFrame:
        return self.tables[table]


def frame_of(table: Table, rows: Iterable[Row]) -> pd.DataFrame:
    """Only the declared columns get through. Missing text is empty, and a missing figure is NaN."""
    frame = pd.DataFrame(list(rows), columns=table.names, dtype=object)
    for column in table.columns:
        values = frame[column.name]
        frame[column.name] = values.astype(float) if column.type == "double" else values.where(values.notna(), "")
    return frame
