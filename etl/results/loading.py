"""Insert a stream of Arrow batches by each database's quickest way, inside the open transaction."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pyarrow import csv

from phevec.etl.results.schema import ResultsSchema

# Snowflake's driver makes one statement of them, whose VALUES may have 16,384 rows.
_ROWS_PER_CALL = 10_000
_REDSHIFT_PARAMETERS = 32_767
_SECONDS_PER_DAY = 86_400.0


def load(schema: ResultsSchema, table: sa.Table, batches: Iterable[pa.RecordBatch], as_pgvector: bool = False) -> None:
    """The batches have the table's columns, in its order."""
    if schema.kind == "postgresql":
        _copy(schema, table, batches, "[]" if as_pgvector else "{}")
        return
    insert = {"duckdb": _insert_arrow, "sqlite": _insert_tuples, "redshift": _insert_values}.get(schema.kind, _insert)
    for batch in batches:
        # The warehouse's times are in UTC, and so are these columns without a zone.
        fields = (field.with_type(pa.timestamp("us")) if _is_time(field) else field for field in batch.schema)
        insert(schema, table, batch.cast(pa.schema(fields)))


def _is_time(field: pa.Field) -> bool:
    return pa.types.is_timestamp(field.type)


def _copy(schema: ResultsSchema, table: sa.Table, batches: Iterable[pa.RecordBatch], brackets: str) -> None:
    def as_text(column: pa.Array) -> pa.Array:
        if not pa.types.is_list(column.type):
            return column
        # Arrow writes the shortest digits that give the same float again.
        numbers = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
        return pc.binary_join_element_wise(brackets[0], numbers, brackets[1], "")

    names = ", ".join(map(schema.connection.dialect.identifier_preparer.format_column, table.c))
    with (
        _driver(schema).cursor() as cursor,
        cursor.copy(f"COPY {schema.quoted(table)} ({names}) FROM STDIN CSV") as copy,
    ):
        for batch in batches:
            text = pa.BufferOutputStream()
            cells = pa.record_batch(list(map(as_text, batch.columns)), names=batch.schema.names)
            csv.write_csv(cells, text, csv.WriteOptions(include_header=False))
            copy.write(memoryview(text.getvalue()))


def _insert_arrow(schema: ResultsSchema, table: sa.Table, batch: pa.RecordBatch) -> None:
    _driver(schema).register("phevec_batch", pa.table(batch))
    rows: sa.Select = sa.select(*map(sa.column, batch.schema.names)).select_from(sa.table("phevec_batch"))
    schema.connection.execute(table.insert().from_select(list(table.c), rows))


def _insert_tuples(schema: ResultsSchema, table: sa.Table, batch: pa.RecordBatch) -> None:
    """SQLite is quicker than SQLAlchemy's handling of each value."""

    def values(column: pa.Array) -> list[Any]:
        if pa.types.is_date(column.type) and schema.dates_are_seconds:
            column = pc.multiply(column.cast(pa.int32()).cast(pa.float64()), _SECONDS_PER_DAY)
        elif pa.types.is_temporal(column.type):
            column = column.cast(pa.string())
        return column.to_pylist() if column.null_count else column.to_numpy(zero_copy_only=False).tolist()

    statement = str(table.insert().compile(schema.connection))
    _driver(schema).executemany(statement, zip(*map(values, batch.columns), strict=True))


def _insert_values(schema: ResultsSchema, table: sa.Table, batch: pa.RecordBatch) -> None:
    """Redshift's driver would send a statement for each row."""
    for some in pa.table(batch).to_batches(_REDSHIFT_PARAMETERS // batch.num_columns):
        schema.connection.execute(table.insert().values(some.to_pylist()))


def _insert(schema: ResultsSchema, table: sa.Table, batch: pa.RecordBatch) -> None:
    """Oracle's driver binds arrays, and SQLAlchemy keeps SQL Server's statements within its 2,100 parameters."""
    for some in pa.table(batch).to_batches(_ROWS_PER_CALL):
        schema.connection.execute(table.insert(), some.to_pylist())


def _driver(schema: ResultsSchema) -> Any:
    return schema.connection.connection.driver_connection
