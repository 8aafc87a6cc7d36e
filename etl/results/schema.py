"""A database's results schema: its tables, phevec's staging tables in it, and transactions."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from phevec.errors import SettingsError
from phevec.etl.settings import RESULTS_PASSWORD_VARIABLE, ResultsSettings
from phevec.etl.sources.jdbc_database import JdbcDatabase

_CONNECTIONS = 4
_BATCH_ROWS = 5000


class ResultsSchema:
    """The staging tables are named after `writer`, so only one job at a time may use that name."""

    def __init__(self, spark: SparkSession, settings: ResultsSettings, writer: str) -> None:
        self._spark = spark
        url, self._schema = settings.address()
        self.database = JdbcDatabase(
            spark, url, "results", settings.jdbc_user, RESULTS_PASSWORD_VARIABLE, settings.jdbc_driver
        )
        self.place = f"{self.database.place}, schema {self._schema}"
        self._staging_prefix = f"phevec_staging_{hashlib.sha256(writer.encode()).hexdigest()[:8]}_"

    @contextmanager
    def staging_tables(self, doing: str) -> Iterator[None]:
        with self.database.explained(doing):
            # A job that was killed leaves its staging tables.
            self._drop_staging()
            try:
                yield
            except BaseException:
                # The first fault is the one to report, and the next job clears what this one cannot.
                with suppress(PySparkException, Py4JError):
                    self._drop_staging()
                raise

    @contextmanager
    def transaction(self) -> Iterator[Any]:
        with self.database.connection() as connection:
            connection.setAutoCommit(False)
            try:
                yield connection
                connection.commit()
            except BaseException:
                with suppress(PySparkException, Py4JError):
                    connection.rollback()
                raise

    def stage(self, rows: DataFrame, table: str) -> None:
        writer = rows.coalesce(_CONNECTIONS).write.format("jdbc").options(**self.database.options)
        writer.options(dbtable=table, batchsize=_BATCH_ROWS).save()

    def is_as_pushed(self, connection: Any, cohort_table: str, cohort_id: int) -> bool:
        """Whether the cohort has no rows, or as many as its ledger says."""
        found, written = (
            _number(connection, f"SELECT {what} FROM {self.named(name)} WHERE cohort_definition_id = ?", cohort_id)
            for what, name in (("COUNT(*)", cohort_table), ("MAX(n_intervals)", ledger_of(cohort_table)))
        )
        return found in (0, written)

    def _drop_staging(self) -> None:
        with self.database.connection() as connection:
            for name in self.tables(connection):
                if name.startswith(self._staging_prefix):
                    update(connection, f"DROP TABLE {self.named(name)}")

    def tables(self, connection: Any) -> set[str]:
        schemas = column_values(connection.getMetaData().getSchemas(), "TABLE_SCHEM")
        spelled = next((schema for schema in schemas if schema.lower() == self._schema.lower()), None)
        if spelled is None:
            raise SettingsError(f"{self.database.place} has no schema {self._schema}. Correct results.jdbc_schema.")
        listed = connection.getMetaData().getTables(connection.getCatalog(), spelled, "%", None)
        return {name.lower() for name in column_values(listed, "TABLE_NAME")}

    def named(self, table: str) -> str:
        # The settings admit only plain names. Unquoted, as OHDSI writes them, they take the database's own case.
        return f"{self._schema}.{table}"

    def staging(self, number: int) -> str:
        return self.named(f"{self._staging_prefix}{number}")

    def read(self, query: str) -> DataFrame:
        reader = self._spark.read.format("jdbc").options(**self.database.options, fetchsize=_BATCH_ROWS)
        return reader.option("query", query).load()


def ledger_of(cohort_table: str) -> str:
    """The table that lists the cohorts which phevec wrote there."""
    return f"phevec_{cohort_table}_definition"


def prepared(connection: Any, statement: str, values: Sequence[int]) -> Any:
    prepared = connection.prepareStatement(statement)
    for place, value in enumerate(values, 1):
        prepared.setInt(place, value)
    return prepared


def update(connection: Any, statement: str, *values: int) -> int:
    return prepared(connection, statement, values).executeUpdate()


def _number(connection: Any, query: str, *values: int) -> int:
    rows = prepared(connection, query, values).executeQuery()
    rows.next()
    return rows.getLong(1)


def column_values(rows: Any, name: str) -> list[str]:
    values = []
    while rows.next():
        values.append(rows.getString(name))
    return values
