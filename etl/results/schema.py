"""A connection to the results schema, and its tables as the database spells them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy import inspect
from sqlalchemy.schema import CreateColumn, CreateSchema
from sqlalchemy.types import TypeEngine

from phevec.errors import SettingsError, SetupError
from phevec.etl.results.address import Address
from phevec.etl.results.engine import engine_for
from phevec.etl.results.failures import step

# Oracle's limit is 4,000 bytes, and Redshift counts in bytes.
_TEXT = sa.Unicode(1000).with_variant(sa.Unicode(4000), "redshift")
_TYPES: dict[pa.DataType, TypeEngine] = {
    pa.bool_(): sa.Boolean(),
    pa.int32(): sa.Integer(),
    pa.int64(): sa.BigInteger(),
    pa.float32(): sa.REAL(),
    pa.float64(): sa.Double(),
    pa.date32(): sa.DATE(),
    pa.string(): _TEXT.with_variant(sa.Text(), "postgresql", "duckdb", "sqlite", "snowflake"),
}


class ResultsSchema:
    """Tables and columns are known here by their names in lower case."""

    def __init__(self, connection: sa.Connection, address: Address) -> None:
        self.connection, self.kind, self.place = connection, address.kind, address.place
        self._name = address.schema
        with self.transaction(f"Listing the tables of {self.place}"):
            self.spelled = self._find_schema()
            inspector = inspect(connection)
            names = [*inspector.get_table_names(self.spelled), *inspector.get_view_names(self.spelled)]
        # Of two that differ in case, the one in lower case is what an unquoted name means.
        self.tables = {str(name).lower(): name for name in sorted(names)}

    @property
    def has_arrays(self) -> bool:
        return self.kind in ("postgresql", "duckdb")

    @property
    def commits_at_ddl(self) -> bool:
        return self.kind in ("oracle", "snowflake")

    @cached_property
    def dates_are_seconds(self) -> bool:
        """SQLite has no dates. OHDSI's tools keep them as seconds since 1970, which no text would ever equal."""
        if self.kind != "sqlite" or "observation_period" not in self.tables:
            return False
        query = "SELECT typeof(observation_period_start_date) FROM observation_period LIMIT 1"
        return self.connection.exec_driver_sql(query).scalar() in ("real", "integer")

    @contextmanager
    def transaction(self, doing: str) -> Iterator[None]:
        with step(doing):
            begun = self.connection.begin()
        try:
            with step(doing):
                yield
        except BaseException:
            # The first fault is the one to report. A server undoes the work of a lost connection by itself.
            with suppress(Exception):
                begun.rollback()
            raise
        with step(f"{doing}: the commit"):
            begun.commit()

    def named(self, table: str) -> str:
        return f"{self._name}.{table}"

    def table(self, name: str) -> sa.Table:
        """One that exists. Its columns have no types."""
        spelled = self.tables[name]
        empty = sa.select(sa.text("*")).select_from(sa.table(spelled, schema=self.spelled)).where(sa.text("1 = 0"))
        with self.connection.execute(empty, execution_options={"driver_column_names": True}) as found:
            names = list(found.keys())
        columns: list[sa.Column] = [sa.Column(str(column), key=column.lower(), quote=True) for column in names]
        return sa.Table(spelled, sa.MetaData(), *columns, schema=self.spelled)

    def provide(self, name: str, fields: pa.Schema) -> sa.Table:
        """The table with these columns. It is created if it is missing, and so is a column of phevec's own table."""
        wanted = {field.name: self._type(field.type) for field in fields}
        if name not in self.tables:
            columns = (sa.Column(column, kind) for column, kind in wanted.items())
            table = sa.Table(name, sa.MetaData(), *columns, schema=self.spelled)
            table.create(self.connection)
            self.tables[name] = name
            return table
        found = self.table(name)
        table = sa.Table(found.name, sa.MetaData(), schema=self.spelled)
        for key, kind in wanted.items():
            if key in found.c:
                table.append_column(sa.Column(found.c[key].name, kind, key=key, quote=True))
            elif is_phevecs(name):
                table.append_column(column := sa.Column(key, kind))
                added = CreateColumn(column).compile(self.connection)
                self.connection.exec_driver_sql(f"ALTER TABLE {self.quoted(table)} ADD {added}")
            else:
                raise SettingsError(f"{self.named(name)} has no column {key}. Correct results.cohort_table.")
        return table

    def drop(self, name: str) -> None:
        sa.Table(self.tables.pop(name), sa.MetaData(), schema=self.spelled).drop(self.connection)

    def quoted(self, table: sa.Table) -> str:
        return self.connection.dialect.identifier_preparer.format_table(table)

    def count(self, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
        return int(
            self.connection.execute(sa.select(sa.func.count()).select_from(table).where(*conditions)).scalar_one()
        )

    def is_as_pushed(self, cohort_table: str, cohort_id: int) -> bool:
        """Whether the cohort has no rows, or as many as its ledger says."""
        if cohort_table not in self.tables:
            return True
        cohort = self.table(cohort_table)
        if "cohort_definition_id" not in cohort.c:
            raise SettingsError(f"{self.named(cohort_table)} is no cohort table. Correct results.cohort_table.")
        found = self.count(cohort, cohort.c.cohort_definition_id == cohort_id)
        if not found or ledger_of(cohort_table) not in self.tables:
            return not found
        ledger = self.table(ledger_of(cohort_table)).c
        written = sa.select(sa.func.max(ledger.n_intervals)).where(ledger.cohort_definition_id == cohort_id)
        return found == self.connection.execute(written).scalar()

    def _type(self, arrow: pa.DataType) -> TypeEngine:
        if pa.types.is_list(arrow):
            return sa.ARRAY(sa.REAL())
        if pa.types.is_timestamp(arrow):
            return sa.DateTime(timezone=self.kind == "postgresql")
        return sa.REAL() if pa.types.is_date(arrow) and self.dates_are_seconds else _TYPES[arrow]

    def _find_schema(self) -> str:
        if self.kind == "duckdb":
            # With the file's own name before it, since results.duckdb may well have a schema called results.
            database = self.connection.exec_driver_sql("SELECT current_database()").scalar()
            query = sa.text("SELECT schema_name FROM duckdb_schemas() WHERE database_name = :database")
            names = self.connection.scalars(query, {"database": database}).all()
            spelled = f"{database}.{next((name for name in names if name.lower() == self._name.lower()), self._name)}"
            self.connection.execute(CreateSchema(spelled, if_not_exists=True))
            return spelled
        found = [name for name in inspect(self.connection).get_schema_names() if name.lower() == self._name.lower()]
        if not found:
            remedy = "Leave out" if self.kind == "sqlite" else "Create it, or correct"
            server = self.place.rpartition(",")[0]
            raise SettingsError(f"{server} has no schema {self._name}. {remedy} results.jdbc_schema.")
        return max(found)


@contextmanager
def results_schema(address: Address) -> Iterator[ResultsSchema]:
    if address.file and not address.file.parent.is_dir():
        raise SetupError(f"There is no folder {address.file.parent}. Check results.jdbc_url.")
    with step(f"Connecting to {address.place}"):
        connection = engine_for(address).connect()
    try:
        yield ResultsSchema(connection, address)
    finally:
        with suppress(Exception):
            connection.close()


def ledger_of(cohort_table: str) -> str:
    """The table that lists the cohorts which phevec wrote there."""
    return f"phevec_{cohort_table}_definition"


def is_phevecs(table: str) -> bool:
    return table.startswith("phevec_")
