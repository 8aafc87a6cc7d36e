"""A warehouse's tables in this process, on DuckDB. It starts no Java."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from string import Formatter
from typing import Any

import duckdb
import psutil
import pyarrow as pa
import sqlglot
from duckdb import DuckDBPyRelation as Relation

from phevec import s3
from phevec.errors import PhevecError, require_at_most
from phevec.limits import limit_behind, memory_limit
from phevec.warehouse.location import Location
from phevec.warehouse.table import StoredRows, Table
from phevec.warehouse.tables import TABLES

__all__ = ["Database", "Relation", "arrow_schema", "collect", "connect", "constant", "from_spark_sql"]

_BASE_MB, _THREAD_MB = 1024, 256
_READER_MB, _READER_THREADS = 3072, 8
_ROWS_PER_BATCH = 100_000


class Database:
    """Queries are DuckDB's SQL. Like a Spark frame, a relation is a plan, and reads the rows that its tables had."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, stored: Callable[[Table], StoredRows]) -> None:
        self.connection = connection
        self._stored = stored
        self._views: dict[tuple[str, ...], str] = {}
        self._numbers = itertools.count()

    def sql(self, query: str, /, **values: Any) -> Relation:
        """Each `{name}` stands for a relation, an Arrow table or a constant in `values`, or else for that table."""
        names = {name for _, name, _, _ in Formatter().parse(query) if name}
        return self.connection.sql(
            query.format_map(
                {name: self._text(name, values[name] if name in values else TABLES[name]) for name in names}
            )
        )

    def read(self, table: Table, stored: StoredRows | None = None) -> Relation:
        """Every row, current or not."""
        return self.connection.sql(f"FROM {self.view(table, stored)}")

    def view(self, table: Table, stored: StoredRows | None = None) -> str:
        """The name of a view of the table. It ends in the table's own, so a query can write `person.sex`."""
        stored = stored or self._stored(table)
        key = (table.name, *map(str, stored.files))
        if key not in self._views:
            self._views[key] = self._new_name(table.name)
            self.connection.execute(f"CREATE VIEW {self._views[key]} AS {self._scan(table, stored)}")
        return self._views[key]

    def keep(self, rows: Relation | pa.Table) -> Relation:
        """Compute `rows` once."""
        name = f"kept_{next(self._numbers)}"
        (rows if isinstance(rows, Relation) else self.connection.from_arrow(rows)).create(name)
        return self.connection.table(name)

    def keep_all(self, parts: Iterable[pa.Table]) -> Relation:
        """One table from a stream of at least one part, which may itself run queries."""
        parts = iter(parts)
        kept = self.keep(next(parts))
        for part in parts:
            self.connection.from_arrow(part).insert_into(kept.alias)
        return kept

    def batches(self, rows: Relation, size: int = _ROWS_PER_BATCH) -> pa.RecordBatchReader:
        """Stream `rows` on a cursor of their own, since any other query would end a connection's stream."""
        return self.connection.cursor().sql(f"FROM {self._text('streamed', rows)}").to_arrow_reader(size)

    def typed(self, table: Table, rows: Relation) -> Relation:
        """The table's columns, with their declared types."""
        return rows.select(", ".join(from_spark_sql(column.cast()) for column in table.columns))

    def _text(self, name: str, value: Any) -> str:
        if isinstance(value, Table):
            return self.view(value)
        if not isinstance(value, Relation | pa.Table):
            return constant(value)
        view = self._new_name(name)
        rows = value if isinstance(value, Relation) else self.keep(value)
        self.connection.execute(f"CREATE VIEW {view} AS {rows.sql_query()}")
        return view

    def _new_name(self, name: str) -> str:
        schema = f"s{next(self._numbers)}"
        self.connection.execute(f"CREATE SCHEMA {schema}")
        return f'{schema}."{name}"'

    def _scan(self, table: Table, stored: StoredRows) -> str:
        if not stored.files:
            return from_spark_sql(table.empty_query)
        self._reach(stored.files[0])
        # Spark writes a timestamp without its zone, and a partition's value is read as text.
        columns = (
            f'"{column.name}"'
            if column.name in stored.columns and column.type != "timestamp" and column.name not in table.partition
            else from_spark_sql(column.cast(None if column.name in stored.columns else column.before))
            for column in table.columns
        )
        options = f"hive_partitioning = {bool(table.partition)}, hive_types_autocast = false"
        files = ", ".join(constant(str(file)) for file in stored.files)
        return f"SELECT {', '.join(columns)} FROM read_parquet([{files}], {options})"

    def _reach(self, place: Location) -> None:
        """DuckDB's own S3 client is a download, so it reads through the warehouse's filesystem."""
        if not (place.is_local or self.connection.filesystem_is_registered("s3")):
            self.connection.register_filesystem(s3.fsspec_filesystem())


@contextmanager
def connect(stored: Callable[[Table], StoredRows], spill: Location | None = None) -> Iterator[Database]:
    """Rows that do not fit in memory go to `spill`, if that is on a disk. Errors are raised without their rows."""
    limit, threads = memory_limit(), os.cpu_count() or 1
    machine_mb = (limit.size if limit else psutil.virtual_memory().total) // 2**20
    folder = spill.path if spill and spill.is_local else ""
    if folder:
        # `phevec prune` must start on a full disk.
        with suppress(OSError):
            Path(folder).mkdir(parents=True)
    # A reader's query that does not fit goes to Spark. A job on S3 has neither that way out nor a disk.
    wanted_mb = _BASE_MB + threads * _THREAD_MB if folder else machine_mb if spill else _READER_MB
    config: dict[str, Any] = {
        "memory_limit": f"{min(wanted_mb, machine_mb // 2)}MiB",
        "temp_directory": folder,
        **({"threads": _READER_THREADS} if threads > _READER_THREADS and not folder else {}),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    with closing(duckdb.connect(config=config)) as connection:
        connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
        try:
            yield Database(connection, stored)
        except duckdb.Error as error:
            if os.environ.get("PHEVEC_DEBUG"):
                raise
            cause = "the disk is full" if "No space left" in str(error) else limit_behind(str(error))
            raise PhevecError(
                f"DuckDB failed: {cause or type(error).__name__}. Its full message is withheld because it may quote "
                "patient data; set PHEVEC_DEBUG=1 to see it."
            ) from None


def collect(rows: Relation, *, limit: int, what: str, remedy: str) -> pa.Table:
    """All of `rows`, or an error when there are more than `limit`. `what` is their plural."""
    found = rows.limit(limit + 1).to_arrow_table()
    require_at_most(found.num_rows, limit, what, remedy)
    return found


def constant(value: Any) -> str:
    """A number, date, text, None or collection of them, as DuckDB's SQL."""
    if isinstance(value, list | tuple | set | frozenset):
        return f"[{', '.join(map(constant, value))}]"
    if isinstance(value, str):
        return sqlglot.exp.Literal.string(value).sql("duckdb")
    return (
        f"{value!r}::DOUBLE".replace("inf", "'inf'") if type(value) is float else str(duckdb.ConstantExpression(value))
    )


def arrow_schema(table: Table) -> pa.Schema:
    with closing(duckdb.connect()) as connection:
        return connection.sql(from_spark_sql(table.empty_query)).to_arrow_table().schema


@cache
def from_spark_sql(declared: str) -> str:
    """For the types and rules of table declarations, which a test holds to the same meaning on both engines."""
    return sqlglot.transpile(declared, read="spark", write="duckdb")[0]
