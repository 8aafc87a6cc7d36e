"""Write tables to a database's results schema: side by side into staging tables, then into place in one transaction."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from py4j.protocol import Py4JError
from pydantic import Field, field_validator
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phevec.errors import InputError, PhevecError, SettingsError
from phevec.etl.cdm.database import Database
from phevec.etl.settings import PASSWORD_IN_URL
from phevec.settings import Settings

RESULTS_PASSWORD_VARIABLE = "PHEVEC_RESULTS_PASSWORD"
_CONNECTIONS = 4
_BATCH_ROWS = 5000


class ResultsSettings(Settings):
    """The database schema that `phevec push` writes to."""

    jdbc_url: str | None = Field(None, pattern=r"^jdbc:\w+:")
    """Such as jdbc:postgresql://host/database."""
    jdbc_schema: str | None = Field(None, pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")
    """The results schema, which must exist."""
    jdbc_user: str | None = None
    """The database user. The password comes from the environment variable PHEVEC_RESULTS_PASSWORD."""
    jdbc_driver: str | None = None
    """Class of the JDBC driver, as for the CDM."""
    cohort_table: str = Field("cohort", pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,39}$")
    """The OHDSI cohort table in that schema. It is created if it is missing."""

    @field_validator("jdbc_url")
    @classmethod
    def _holds_no_password(cls, url: str | None) -> str | None:
        if url and PASSWORD_IN_URL.search(url):
            raise ValueError(f"take the password out of the URL, and put it in {RESULTS_PASSWORD_VARIABLE}")
        return url

    def address(self) -> tuple[str, str]:
        """The URL and the schema."""
        if self.jdbc_url is None or self.jdbc_schema is None:
            raise SettingsError("Name the database in the settings results.jdbc_url and results.jdbc_schema.")
        return self.jdbc_url, self.jdbc_schema


@dataclass(frozen=True)
class _Delivery:
    rows: DataFrame
    cohort_ids: Sequence[int] | None
    """The cohorts that the rows replace, or None if they replace all rows."""


class Results:
    """What is added is written by `write`. `writer` names the staging tables, so only one may have it at a time."""

    def __init__(self, spark: SparkSession, settings: ResultsSettings, writer: str) -> None:
        url, self._schema = settings.address()
        self._database = Database(
            spark, url, "results", settings.jdbc_user, RESULTS_PASSWORD_VARIABLE, settings.jdbc_driver
        )
        self.place = f"{self._database.place}, schema {self._schema}"
        self._cohort_table = settings.cohort_table.lower()
        self._ledger = f"phevec_{self._cohort_table}_definition"
        self._staging_prefix = f"phevec_staging_{writer}_"
        self._deliveries: dict[str, _Delivery] = {}
        self._guarded: Sequence[int] = ()

    def add_table(self, name: str, rows: DataFrame) -> None:
        self._deliveries[f"phevec_{name}"] = _Delivery(rows, None)

    def add_cohorts(self, ids: Sequence[int], intervals: DataFrame, definitions: DataFrame, *, replace: bool) -> None:
        """Without `replace`, an id is refused if its rows in the database are not those that phevec last wrote."""
        chosen = F.col("cohort_definition_id").isin(list(ids))
        sizes = intervals.groupBy("cohort_definition_id").agg(F.count("*").alias("n_intervals"))
        self._deliveries[self._cohort_table] = _Delivery(intervals.where(chosen), ids)
        self._deliveries[self._ledger] = _Delivery(definitions.join(sizes, "cohort_definition_id").where(chosen), ids)
        self._guarded = () if replace else ids

    def write(self) -> dict[str, int]:
        """The rows written, by table."""
        with self._database.explained(f"Writing to {self.place}"):
            # A push that was killed leaves its staging tables.
            self._drop_staging()
            try:
                counts = {name: self._stage(name) for name in self._deliveries}
                self._move_into_place(counts)
            except BaseException:
                # The first fault is the one to report, and the next push clears what this one cannot.
                with suppress(PySparkException, Py4JError):
                    self._drop_staging()
                raise
        return counts

    def _stage(self, name: str) -> int:
        rows = self._deliveries[name].rows
        writer = rows.coalesce(_CONNECTIONS).write.format("jdbc").options(**self._database.options)
        writer.options(dbtable=self._staging(name), batchsize=_BATCH_ROWS).save()
        return rows.count()

    def _move_into_place(self, counts: dict[str, int]) -> None:
        with self._database.connection() as connection:
            existing = self._tables(connection)
            # Some databases commit at a CREATE, so these come before any row changes.
            connection.setAutoCommit(False)
            try:
                for name in self._deliveries.keys() - existing:
                    _update(
                        connection,
                        f"CREATE TABLE {self._named(name)} AS SELECT * FROM {self._staging(name)} WHERE 1 = 0",
                    )
                for cohort_id in self._guarded:
                    self._require_own(connection, cohort_id)
                for name, count in counts.items():
                    self._replace(connection, name, count)
                for name in self._deliveries:
                    _update(connection, f"DROP TABLE {self._staging(name)}")
                connection.commit()
            except BaseException:
                with suppress(PySparkException, Py4JError):
                    connection.rollback()
                raise

    def _require_own(self, connection: Any, cohort_id: int) -> None:
        found, written = (
            _number(connection, f"SELECT {what} FROM {self._named(name)} WHERE cohort_definition_id = ?", cohort_id)
            for what, name in (("COUNT(*)", self._cohort_table), ("MAX(n_intervals)", self._ledger))
        )
        if found and found != written:
            raise InputError(
                f"{self._named(self._cohort_table)} has a cohort {cohort_id} that phevec did not write, or that has "
                "changed since. Nothing was written. Store yours under another id, or add --replace."
            )

    def _replace(self, connection: Any, name: str, count: int) -> None:
        delivery, table = self._deliveries[name], self._named(name)
        if delivery.cohort_ids is None:
            _update(connection, f"DELETE FROM {table}")
        for cohort_id in delivery.cohort_ids or ():
            _update(connection, f"DELETE FROM {table} WHERE cohort_definition_id = ?", cohort_id)
        columns = delivery.rows.columns
        # Spark quoted the staged names, and a table of the site's own may spell them in another case.
        staged = ", ".join(self._database.quoted(column) for column in columns)
        targets = staged if name != self._cohort_table else ", ".join(columns)
        inserted = _update(connection, f"INSERT INTO {table} ({targets}) SELECT {staged} FROM {self._staging(name)}")
        # A task that Spark retried may have staged its rows twice.
        if inserted != count:
            raise PhevecError(f"{table} took {inserted:,} rows of {count:,}, so nothing was written. Push again.")

    def _drop_staging(self) -> None:
        with self._database.connection() as connection:
            for name in self._tables(connection):
                if name.startswith(self._staging_prefix):
                    _update(connection, f"DROP TABLE {self._named(name)}")

    def _tables(self, connection: Any) -> set[str]:
        schemas = _column(connection.getMetaData().getSchemas(), "TABLE_SCHEM")
        spelled = next((schema for schema in schemas if schema.lower() == self._schema.lower()), None)
        if spelled is None:
            raise SettingsError(f"{self._database.place} has no schema {self._schema}. Correct results.jdbc_schema.")
        listed = connection.getMetaData().getTables(connection.getCatalog(), spelled, "%", None)
        return {name.lower() for name in _column(listed, "TABLE_NAME")}

    def _named(self, table: str) -> str:
        # The settings admit only plain names. Unquoted, as OHDSI writes them, they take the database's own case.
        return f"{self._schema}.{table}"

    def _staging(self, name: str) -> str:
        return self._named(f"{self._staging_prefix}{list(self._deliveries).index(name)}")


def _prepared(connection: Any, statement: str, values: Sequence[int]) -> Any:
    prepared = connection.prepareStatement(statement)
    for place, value in enumerate(values, 1):
        prepared.setInt(place, value)
    return prepared


def _update(connection: Any, statement: str, *values: int) -> int:
    return _prepared(connection, statement, values).executeUpdate()


def _number(connection: Any, query: str, *values: int) -> int:
    rows = _prepared(connection, query, values).executeQuery()
    rows.next()
    return rows.getLong(1)


def _column(rows: Any, name: str) -> list[str]:
    values = []
    while rows.next():
        values.append(rows.getString(name))
    return values
