"""What folders, catalogs and databases have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from phevec.etl.sources.tables import CdmTable
from phevec.etl.sources.text_table import column_names

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MALFORMED = "_malformed"
"""A column that a source may add: true where a row's cells cannot be trusted to be in their columns."""


@dataclass(frozen=True)
class TablePart:
    """Rows of one table that share their columns, which are named in lower case and typed as stored."""

    place: str
    frame: "DataFrame"
    head: Mapping[str, Sequence[str]] | None = None
    """The first values of each column, where the source has seen them anyway."""


@dataclass(frozen=True)
class Extras:
    """What a MEDS dataset gives besides tables."""

    other_rows: Mapping[str, int] = field(default_factory=dict)
    """By outcome, its rows that are no row of a table."""
    notes: tuple[str, ...] = ()
    splits: "DataFrame | None" = None
    """person_id and split, once for each person who is listed."""


class CdmSource(Protocol):
    place: str
    """Names the source in messages."""

    def read(self, table: CdmTable) -> list[TablePart]:
        """The table's parts, or none if it is absent."""
        ...


def named_part(frame: "DataFrame", table: CdmTable, place: str) -> TablePart:
    return TablePart(place, frame.toDF(*column_names(frame.columns, table.headers, place)))
