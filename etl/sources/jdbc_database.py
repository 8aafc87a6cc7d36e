"""Ask a relational database through Spark's JDBC reader, and say what went wrong without its password or its rows."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from phevec.errors import InputError, SettingsError, SetupError
from phevec.etl.settings import PASSWORD_VARIABLE, CdmSettings
from phevec.spark import text_of
from phevec.spark_conf import is_unreachable


class Dialect(NamedTuple):
    driver: str
    tables: str
    """A query for the `table_schema` and `table_name` of each table and view."""
    quote: str = '"'


_STANDARD = "SELECT table_schema, table_name FROM information_schema.tables"
_OWN_DATABASE = f"{_STANDARD} WHERE table_schema = coalesce(database(), table_schema)"
_DIALECTS = {
    # Its information_schema leaves out materialized views, and tables that the user may not read.
    "postgresql": Dialect(
        "org.postgresql.Driver",
        "SELECT nspname::text AS table_schema, relname::text AS table_name FROM pg_catalog.pg_class "
        "JOIN pg_catalog.pg_namespace AS n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v', 'm', 'f')",
    ),
    "sqlserver": Dialect(
        "com.microsoft.sqlserver.jdbc.SQLServerDriver",
        "SELECT schema_name(schema_id) AS table_schema, name AS table_name "
        "FROM sys.objects WHERE type IN ('U', 'V', 'SN')",
    ),
    "oracle": Dialect(
        "oracle.jdbc.OracleDriver",
        "SELECT owner AS table_schema, object_name AS table_name FROM all_objects "
        "WHERE object_type IN ('TABLE', 'VIEW', 'SYNONYM')",
    ),
    "redshift": Dialect("com.amazon.redshift.jdbc42.Driver", "SELECT table_schema, table_name FROM svv_tables"),
    "snowflake": Dialect("net.snowflake.client.jdbc.SnowflakeDriver", _STANDARD),
    "mysql": Dialect("com.mysql.cj.jdbc.Driver", _OWN_DATABASE, "`"),
    "mariadb": Dialect("org.mariadb.jdbc.Driver", _OWN_DATABASE, "`"),
}
_AWAY = "it could not be reached from where Spark runs. Check that it is up, and the host and port in the URL."
# Spark passes on a driver's message and not its SQLSTATE. The message may quote the URL or a row.
_CAUSES = {
    r"authentication failed|password-based authentication|pg_hba|Login failed|ORA-01017|Access denied for user"
    r"|Incorrect username": (
        f"it refused the login. Check cdm.jdbc_user and the environment variable {PASSWORD_VARIABLE}."
    ),
    r"database \S+ (does not exist|not found)|Cannot open database|Unknown database|ORA-1251[45]": (
        "the server has no such database. Check the URL."
    ),
    r"permission (was )?denied|ORA-01031|command denied|Insufficient privileges|does not have \w+ permission": (
        "this user may not read it. Grant SELECT on the CDM's tables, and USAGE on their schema."
    ),
    r"ConnectException|UnknownHost|SocketTimeout|Connection refused|TCP/IP connection|link failure|ORA-12541"
    r"|database system is (starting up|shutting down)": _AWAY,
}
_NO_TABLE = re.compile(r"does not exist|no such table|not found|_NOT_FOUND|undefined name|SQLCODE=-204", re.IGNORECASE)
_FETCH_ROWS = 10_000


class JdbcDatabase:
    def __init__(self, spark: SparkSession, url: str, settings: CdmSettings) -> None:
        self.place = re.split(r"[?;]", url)[0]
        self._spark, self._dialect = spark, _DIALECTS.get(url.split(":")[1])
        self._driver = settings.jdbc_driver or (self._dialect.driver if self._dialect else None)
        if self._driver is None:
            raise SettingsError("This kind of JDBC URL needs the class of its driver in the setting cdm.jdbc_driver.")
        login = {"user": settings.jdbc_user, "password": os.environ.get(PASSWORD_VARIABLE)}
        self._options = {"url": url, "driver": self._driver, **{name: value for name, value in login.items() if value}}

    def load(self, **options: str) -> DataFrame:
        # Read as an instant, a timestamp without a zone would move by the offset of the JVM's zone.
        reader = self._spark.read.format("jdbc").options(fetchsize=_FETCH_ROWS, preferTimestampNTZ=True)
        return reader.options(**self._options, **options).load()

    def quoted(self, name: str) -> str:
        """A database of an unknown kind is left to find names in its own case."""
        quote = self._dialect.quote if self._dialect else ""
        return f"{quote}{name.replace(quote, quote * 2)}{quote}"

    def find(self, names: Sequence[str], schema: str | None) -> list[tuple[str, str]]:
        """The schema and spelling of each table that has one of the lower-case `names`."""
        if self._dialect is None:
            return [(schema or "", name) for name in names if self._exists(f"{schema}.{name}" if schema else name)]
        listed = ", ".join(f"'{name}'" for name in names)
        query = f"SELECT table_schema, table_name FROM ({self._dialect.tables}) t WHERE lower(table_name) IN ({listed})"
        rows = self.load(query=query).collect()
        return [(own, name) for own, name in rows if schema is None or own.lower() == schema.lower()]

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (PySparkException, Py4JError) as error:
            if is_unreachable(error):
                raise
            text = text_of(error)
            if re.search(rf"ClassNotFoundException\W+{re.escape(self._driver or '')}", text):
                raise SetupError(
                    f"Spark has no JDBC driver {self._driver}. Add its Maven coordinates to the setting spark.packages "
                    "(PostgreSQL: org.postgresql:postgresql:42.7.15), or its jar to the folder spark.jars. A Spark "
                    "that is already running must have been started with it."
                ) from None
            kind = re.search(r"\b\w*SQL\w*Exception\b", text)
            cause = _cause(text) or f"the driver raised {kind[0] if kind else 'an error'}. See the server's log."
            raise (SetupError if cause == _AWAY else InputError)(f"{doing} failed: {cause}") from None

    def _exists(self, table: str) -> bool:
        try:
            return bool(self.load(dbtable=table).columns)
        except (PySparkException, Py4JError) as error:
            # Any other fault must not pass for a table that the CDM lacks.
            text = text_of(error)
            if _NO_TABLE.search(text) and not _cause(text):
                return False
            raise


def _cause(text: str) -> str | None:
    return next((cause for signs, cause in _CAUSES.items() if re.search(signs, text, re.IGNORECASE)), None)
