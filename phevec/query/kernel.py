"""Python that stands in for the steps of a function that only Spark can run, or that NumPy runs far sooner."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from phevec.query.translation.values import Field
from phevec.warehouse.database import Database, Relation

StepsOf = Callable[[Relation], list[Relation]]
"""The steps that a kernel reads, as they are for some rows of the step `pooled`."""


class Kernel(NamedTuple):
    reads: Sequence[str]
    """Names of steps in the function's file."""
    fields: Sequence[Field]
    rows: Callable[[Database, Relation, StepsOf], Iterator[pa.Table | list[tuple[Any, ...]]]]

    def fill(self, db: Database, table: str, pooled: Relation, steps_of: StepsOf) -> None:
        db.connection.execute(f"CREATE TABLE {table} ({', '.join(f'{name} {kind.sql}' for name, kind in self.fields)})")
        for rows in filter(None, self.rows(db, pooled, steps_of)):
            names = [field.name for field in self.fields]
            found = pa.table(list(zip(*rows, strict=True)), names) if isinstance(rows, list) else rows
            db.connection.from_arrow(found).insert_into(table)
