"""Reach a relational database over JDBC, and say what went wrong without its password or its rows."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from phevec.errors import InputError, SettingsError, SetupError

_DRIVERS = {
    "postgresql": "org.postgresql.Driver",
    "sqlserver": "com.microsoft.sqlserver.jdbc.SQLServerDriver",
    "oracle": "oracle.jdbc.OracleDriver",
    "redshift": "com.amazon.redshift.jdbc42.Driver",
    "snowflake": "net.snowflake.client.jdbc.SnowflakeDriver",
    "mysql": "com.mysql.cj.jdbc.Driver",
}
_LOGIN = "Check {section}.jdbc_user and the environment variable {variable}."
_RIGHTS = {
    "cdm": "this user may not read it. Grant SELECT on the CDM's tables, and USAGE on their schema.",
    "results": "this user may not write there. Grant USAGE and CREATE on the schema, and all rights on its tables.",
}
# Keyed by the start of the SQLSTATE. A driver's own message may quote the URL or a row.
_CAUSES = {
    "28": f"it refused the login. {_LOGIN}",
    "08004": f"it refused the connection. {_LOGIN}",
    "08": "it could not be reached. Check the host and port in the URL.",
    "3D": "the server has no such database. Check the URL.",
    "42501": "{rights}",
    "23": "a row breaks one of a table's constraints.",
    "42703": "a table lacks a column that is needed.",
    "53100": "its disk is full.",
}


class JdbcDatabase:
    """`section` is the group of settings that describes it: `cdm` or `results`."""

    def __init__(
        self, spark: SparkSession, url: str, section: str, user: str | None, password_variable: str, driver: str | None
    ) -> None:
        self.place = re.split(r"[?;]", url)[0]
        self._spark = spark
        self._url = url
        self._wording = {"section": section, "variable": password_variable, "rights": _RIGHTS[section]}
        login = {"user": user, "password": os.environ.get(password_variable)}
        self._login = {name: value for name, value in login.items() if value}
        self._driver = _load_driver(spark, driver or _DRIVERS.get(url.split(":")[1]), section)
        with self.explained(f"Connecting to {self.place}"), self.connection() as connection:
            self._quote = connection.getMetaData().getIdentifierQuoteString().strip()

    @property
    def options(self) -> dict[str, str]:
        """For Spark's JDBC reader and writer."""
        return {"url": self._url, "driver": self._driver, **self._login}

    def quoted(self, name: str) -> str:
        return f"{self._quote}{name.replace(self._quote, self._quote * 2)}{self._quote}"

    @contextmanager
    def connection(self) -> Iterator[Any]:
        """A java.sql.Connection."""
        jvm: Any = self._spark._jvm
        login = jvm.java.util.Properties()
        for key, value in self._login.items():
            login.setProperty(key, value)
        connection = jvm.java.sql.DriverManager.getConnection(self._url, login)
        try:
            yield connection
        finally:
            connection.close()

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (PySparkException, Py4JError) as error:
            state = _sql_state(self._spark, error)
            cause = next((text for start, text in _CAUSES.items() if state.startswith(start)), "see the server's log.")
            raise InputError(
                f"{doing} failed (SQLSTATE {state or 'unknown'}): {cause.format(**self._wording)}"
            ) from None


def _load_driver(spark: SparkSession, driver: str | None, section: str) -> str:
    if driver is None:
        raise SettingsError(
            f"This kind of JDBC URL needs the class of its driver in the setting {section}.jdbc_driver."
        )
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
