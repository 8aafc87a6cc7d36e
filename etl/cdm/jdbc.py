"""A CDM in a relational database, read in ranges of person_id. Only SELECT is ever sent."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from phevec.errors import InputError, SettingsError, SetupError
from phevec.etl.cdm.source import Part, named_part
from phevec.etl.cdm.tables import TABLES, CdmTable
from phevec.etl.settings import PASSWORD_VARIABLE, CdmSettings

_DRIVERS = {
    "postgresql": "org.postgresql.Driver",
    "sqlserver": "com.microsoft.sqlserver.jdbc.SQLServerDriver",
    "oracle": "oracle.jdbc.OracleDriver",
    "redshift": "com.amazon.redshift.jdbc42.Driver",
    "snowflake": "net.snowflake.client.jdbc.SnowflakeDriver",
    "mysql": "com.mysql.cj.jdbc.Driver",
}
_FETCH_ROWS = 10_000
_LOGIN = f"Check cdm.jdbc_user and the environment variable {PASSWORD_VARIABLE}."
# Keyed by the start of the SQLSTATE. A driver's own message may quote the URL or a row.
_CAUSES = {
    "28": f"it refused the login. {_LOGIN}",
    "08004": f"it refused the connection. {_LOGIN}",
    "08": "it could not be reached. Check the host and port in the URL.",
    "3D": "the server has no such database. Check the URL.",
    "42501": "this user may not read it. Grant SELECT on the CDM's tables, and USAGE on their schema.",
}


class JdbcSource:
    def __init__(self, spark: SparkSession, url: str, schema: str | None, settings: CdmSettings) -> None:
        self.place = re.split(r"[?;]", url)[0]
        self._spark = spark
        self._url = url
        self._schema = schema
        self._partitions = settings.jdbc_partitions
        login = {"user": settings.jdbc_user, "password": os.environ.get(PASSWORD_VARIABLE)}
        self._login = {name: value for name, value in login.items() if value}
        self._driver = _load_driver(spark, settings.jdbc_driver or _DRIVERS.get(url.split(":")[1]))
        with self._explained(self.place):
            self._quote, self._tables = self._list_tables()
        if schema:
            self.place += f", schema {schema}"

    def read(self, table: CdmTable) -> list[Part]:
        found = self._tables.get(table.name)
        if not found:
            return []
        if len(found) > 1:
            raise SettingsError(
                f"{self.place} has several tables named {table.name}: {', '.join(sorted(map('.'.join, found)))}. "
                "Name the CDM's schema in the setting cdm.jdbc_schema."
            )
        name = ".".join(self._quoted(part) for part in found[0] if part)
        place = f"table {table.name} of {self.place}"
        with self._explained(place):
            frame = self._load(dbtable=name)
            for column in frame.schema:
                if column.name.lower() == "person_id" and isinstance(column.dataType, T.IntegralType | T.DecimalType):
                    frame = self._load(dbtable=name, **self._ranges(name, column.name))
        return [named_part(frame, table, place)]

    def _ranges(self, table: str, column: str) -> dict[str, str]:
        key = self._quoted(column)
        lowest, highest = self._load(query=f"SELECT MIN({key}) AS lowest, MAX({key}) AS highest FROM {table}").first()
        if lowest is None:
            return {}
        # The bounds only spread the work: the first and last ranges are open, and the first takes nulls.
        return {
            "partitionColumn": column,
            "lowerBound": str(max(int(lowest), -(2**63))),
            "upperBound": str(min(int(highest), 2**63 - 1)),
            "numPartitions": str(self._partitions),
        }

    def _load(self, **options: str) -> Any:
        # Read as an instant, a timestamp without a zone would move by the offset of the JVM's zone.
        reader = self._spark.read.format("jdbc").options(fetchsize=_FETCH_ROWS, preferTimestampNTZ=True)
        return reader.options(url=self._url, driver=self._driver, **self._login, **options).load()

    def _quoted(self, name: str) -> str:
        return f"{self._quote}{name.replace(self._quote, self._quote * 2)}{self._quote}"

    def _list_tables(self) -> tuple[str, dict[str, list[tuple[str, str]]]]:
        """The database's quotation mark, and the schemas and spellings in which it has each CDM table."""
        jvm: Any = self._spark._jvm
        login = jvm.java.util.Properties()
        for key, value in self._login.items():
            login.setProperty(key, value)
        wanted = {table.name for table in TABLES}
        tables = defaultdict(list)
        connection = jvm.java.sql.DriverManager.getConnection(self._url, login)
        try:
            metadata = connection.getMetaData()
            rows = metadata.getTables(connection.getCatalog(), None, "%", None)
            while rows.next():
                if (name := rows.getString("TABLE_NAME")).lower() in wanted:
                    schema = rows.getString("TABLE_SCHEM") or ""
                    if self._schema is None or schema.lower() == self._schema.lower():
                        tables[name.lower()].append((schema, name))
            return metadata.getIdentifierQuoteString().strip(), tables
        finally:
            connection.close()

    @contextmanager
    def _explained(self, place: str) -> Iterator[None]:
        try:
            yield
        except (PySparkException, Py4JError) as error:
            state = _sql_state(self._spark, error)
            cause = next((text for start, text in _CAUSES.items() if state.startswith(start)), "see the server's log.")
            raise InputError(f"Reading {place} failed (SQLSTATE {state or 'unknown'}): {cause}") from None


def _load_driver(spark: SparkSession, driver: str | None) -> str:
    if driver is None:
        raise SettingsError("This kind of JDBC URL needs the class of its driver in the setting cdm.jdbc_driver.")
    jvm: Any = spark._jvm
    try:
        jvm.org.apache.spark.sql.execution.datasources.jdbc.DriverRegistry.register(driver)
    except (PySparkException, Py4JError):
        raise SetupError(
            f"Spark has no JDBC driver {driver}. Add its Maven coordinates to the setting spark.packages (PostgreSQL: "
            "org.postgresql:postgresql:42.7.15), or its jar to the folder spark.jars."
        ) from None
    return driver


def _sql_state(spark: SparkSession, error: Exception) -> str:
    jvm: Any = spark._jvm
    sql_exception = jvm.java.lang.Class.forName("java.sql.SQLException")
    cause = getattr(error, "java_exception", None) or getattr(error, "_origin", None)
    while cause is not None and not sql_exception.isInstance(cause):
        cause = cause.getCause()
    return (cause.getSQLState() if cause is not None else None) or ""
