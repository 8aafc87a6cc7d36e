"""One declaration per table. The Spark schema, the expectations and the reference page all derive from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from phevec.warehouse.location import Location
from phevec.warehouse.results import Kind


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """A Spark SQL type, such as `bigint` or `array<float>`."""
    meaning: str
    nullable: bool = False
    values: tuple[str, ...] = ()
    """The only values allowed, if any are given."""
    before: str | None = None
    """For a column that a released format lacks: Spark SQL for its value in the rows written then."""

    def cast(self, value: str | None = None) -> str:
        """Spark SQL that gives `value`, by default the column itself, this name and type."""
        return f"CAST({value or f'`{self.name}`'} AS {self.type}) AS `{self.name}`"


@dataclass(frozen=True)
class Rule:
    """Something true of every row. A row for which `condition` is null passes."""

    statement: str
    condition: str
    """A Spark SQL predicate over the table's columns."""


@dataclass(frozen=True)
class Table:
    name: str
    row: str
    """What one row means."""
    job: str
    """The command that fills it."""
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    rules: tuple[Rule, ...] = ()
    may_be_empty: bool = True
    partition: tuple[str, ...] = ()
    every_model: bool = False
    """The table's own name is then a view of the served model, and `all_NAME` shows every row."""
    holds: Kind | None = None
    """The kind of result about people that it holds. Its views show only the current ones."""
    is_optional: bool = False
    """Its job may have nothing to put in it, so until then it is empty and not awaited."""

    @property
    def is_record(self) -> bool:
        """Whether its rows tell of the past, so that no job could make them again."""
        return self.job.split()[0] in ("cohort", "evaluate", "study", "import-vectors")

    @property
    def view(self) -> str:
        """The view that shows the whole table."""
        return f"all_{self.name}" if self.every_model else self.name

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def person_column(self) -> str | None:
        """The column that names a person, by which `phevec forget` finds their rows."""
        return next((name for name in self.names if name in ("person_id", "subject_id")), None)

    @property
    def schema(self) -> str:
        return ", ".join(f"`{column.name}` {column.type}" for column in self.columns)

    def columns_from(self, stored: Sequence[str]) -> list[str]:
        """SQL for each column, in a version of the table that has the columns `stored`."""
        return [f"`{column.name}`" if column.name in stored else column.cast(column.before) for column in self.columns]

    @property
    def empty_query(self) -> str:
        """SQL that gives the table's columns and no row."""
        return f"SELECT {', '.join(column.cast('NULL') for column in self.columns)} WHERE false"


class StoredRows(NamedTuple):
    """The Parquet files of a table in one state, and the columns that it had then."""

    files: Sequence[Location]
    columns: Sequence[str]


def literal(text: str) -> str:
    """`text` as a Spark SQL string, for the few places that take no bound parameter."""
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("$", "\\u0024")
    return f"'{escaped}'"


def database_name(name: str) -> str:
    """A user's `database` or `catalog.schema`, quoted for Spark SQL. A part may be between backticks already."""
    parts = re.findall(r"`(?:[^`]|``)+`|[^.]+", name)
    return ".".join(part if re.fullmatch(r"`([^`]|``)+`", part) else f"`{part.replace('`', '``')}`" for part in parts)


PERSON_ID = Column("person_id", "bigint", "The CDM's person_id.")
MODEL_ID = Column("model_id", "string", "The model, as `method/version`.")
BUILD_ID = Column("build_id", "string", "The build that the row was computed from.")
VOCABULARY_ID = Column("vocabulary_id", "string", "OMOP's name of the code system, such as `ICD10CM`.")
CODE = Column("code", "string", "The code: dotted, upper case.")
