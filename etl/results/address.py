"""From the settings to SQLAlchemy's URL. A JDBC URL, as OHDSI's tools take it, is translated."""

import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from phevec.errors import SettingsError
from phevec.etl.settings import DATABASE_FILE, RESULTS_PASSWORD_VARIABLE, ResultsSettings

log = logging.getLogger(__name__)

SERVER_DRIVERS = {
    "postgresql": "postgresql+psycopg",
    "mssql": "mssql+mssqlpython",
    "oracle": "oracle+oracledb",
    "snowflake": "snowflake",
    "redshift": "redshift+redshift_connector",
}
_OTHERWISE = "Give a SQLAlchemy URL there instead, such as postgresql://host/database."
_HOST_AND_PORT = re.compile(r"\[?(?P<host>.*?)\]?(?::(?P<port>\d+))?")
_GUARDS_THE_CONNECTION = re.compile("ssl|tls|crypt|trust|cert|auth|security|key|binding")
# JDBC's names, in lower case, and the driver's.
_POSTGRESQL_OPTIONS = {
    **{name: name for name in ("user", "options", "sslmode", "sslcert", "sslkey", "sslrootcert", "sslnegotiation")},
    "applicationname": "application_name",
    "channelbinding": "channel_binding",
    "connecttimeout": "connect_timeout",
    "gssencmode": "gssencmode",
    "kerberosservername": "krbsrvname",
    "requireauth": "require_auth",
}
_SERVER_TYPES = {"primary": "read-write", "master": "read-write", "preferPrimary": "read-write"}
_SQL_SERVER_OPTIONS = {
    "user": "user",
    "databasename": "database",
    "database": "database",
    "encrypt": "Encrypt",
    "trustservercertificate": "TrustServerCertificate",
    "hostnameincertificate": "HostNameInCertificate",
    "servercertificate": "ServerCertificate",
    "integratedsecurity": "Trusted_Connection",
    "authentication": "Authentication",
    "multisubnetfailover": "MultiSubnetFailover",
}
_SNOWFLAKE_OPTIONS = {"db": "database", **{name: name for name in ("user", "warehouse", "role", "authenticator")}}


@dataclass(frozen=True)
class Address:
    url: URL
    schema: str
    place: str
    """For messages."""

    @property
    def kind(self) -> str:
        return self.url.get_backend_name()

    @property
    def file(self) -> Path | None:
        return Path(self.url.database or "") if self.kind in ("duckdb", "sqlite") else None


def address_of(settings: ResultsSettings) -> Address:
    text, named = settings.address()
    database, _, schema = named.rpartition(".")
    place = f"{re.split(r'[?;]', text)[0]}, schema {named}"
    if found := DATABASE_FILE.fullmatch(text):
        if database and database.lower() != Path(found["file"]).name.partition(".")[0].lower():
            raise SettingsError(f"The file's database is not called {database}. Correct results.jdbc_schema.")
        return Address(URL.create(found["kind"], database=found["file"]), schema, place)
    url = _from_jdbc(text) if text.startswith("jdbc:") else _from_sqlalchemy(text)
    if database and url.get_backend_name() == "oracle":
        raise SettingsError("Oracle has no database before a schema. Give the schema alone in results.jdbc_schema.")
    # No connection to PostgreSQL reaches a second database, so the schema's own is the one to connect to.
    if database and database.lower() != (url.database or "").lower():
        url = url.set(database=database)
    password = os.environ.get(RESULTS_PASSWORD_VARIABLE) or None
    return Address(url.set(username=settings.jdbc_user, password=password), schema, place)


def _from_sqlalchemy(text: str) -> URL:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise SettingsError("results.jdbc_url is neither a JDBC URL nor one of SQLAlchemy's.") from None
    kind = url.get_backend_name()
    if kind not in SERVER_DRIVERS:
        raise _unknown_database()
    # COPY is psycopg's.
    return url.set(drivername=SERVER_DRIVERS[kind]) if url.drivername == kind or kind == "postgresql" else url


def _from_jdbc(text: str) -> URL:
    _, kind, rest = text.split(":", 2)
    if kind not in _READERS:
        raise _unknown_database()
    if (url := _READERS[kind](rest)) is None:
        raise SettingsError(f"phevec does not know this form of JDBC URL in results.jdbc_url. {_OTHERWISE}")
    return url


def _unknown_database() -> SettingsError:
    return SettingsError(
        "results.jdbc_url must start with jdbc: and one of postgresql, sqlserver, oracle, snowflake, redshift, duckdb "
        "and sqlite, or be SQLAlchemy's URL of one of these."
    )


def _postgresql(rest: str) -> URL | None:
    found = re.fullmatch(r"(?://(?P<servers>[^/?]*)/?|/)?(?P<database>[^?]*)\??(?P<options>.*)", rest)
    if not found:
        return None
    given = _lower_names(parse_qsl(found["options"], keep_blank_values=True))
    options = {}
    factory = given.pop("sslfactory", "").rpartition(".")[2]
    if given.pop("ssl", "false").lower() != "false":
        options["sslmode"] = "require" if factory == "NonValidatingFactory" else "verify-full"
    if factory == "DefaultJavaSSLFactory":
        options["sslrootcert"] = "system"
    elif factory not in ("", "LibPQFactory", "NonValidatingFactory"):
        given["sslfactory"] = factory
    if wanted := _SERVER_TYPES.get(given.pop("targetservertype", "")):
        options["target_session_attrs"] = wanted
    servers = [_server(server) for server in (found["servers"] or "localhost").split(",")]
    options["host"] = ",".join(host for host, _ in servers)
    options["port"] = ",".join(str(port or 5432) for _, port in servers)
    options |= _translated(given, _POSTGRESQL_OPTIONS)
    return _url("postgresql", {"database": unquote(found["database"]), **options})


def _sql_server(rest: str) -> URL | None:
    found = re.fullmatch(r"//(?P<server>[^;]*)(?P<options>.*)", rest)
    if not found:
        return None
    pairs = re.findall(r";\s*([^;=]+?)\s*=\s*(?:\{([^}]*)\}|([^;]*))", found["options"])
    given = _lower_names([(name, braced or plain.strip()) for name, braced, plain in pairs])
    host, port = _server(found["server"] or given.pop("servername", "localhost"))
    if instance := given.pop("instancename", ""):
        host += f"\\{instance}"
    if (number := given.pop("portnumber", "")).isdecimal():
        port = port or int(number)
    given.pop("authenticationscheme", None)
    options = _translated(given, _SQL_SERVER_OPTIONS)
    switches = {"true": "yes", "false": "no"}
    return _url("mssql", {name: switches.get(value.lower(), value) for name, value in options.items()}, host, port)


def _oracle(rest: str) -> URL | None:
    found = re.fullmatch(r"(?:thin|oci):@(.+)", rest, re.DOTALL)
    if not found:
        return None
    if sid := re.fullmatch(r"([\w.-]+):(\d+):([\w.$#]+)", found[1]):
        return _url("oracle", {"database": sid[3]}, sid[1], int(sid[2]))
    # The driver reads the other forms itself: Easy Connect, a descriptor, or an alias of tnsnames.ora.
    return _url("oracle", {}, found[1].removeprefix("//"))


def _snowflake(rest: str) -> URL | None:
    found = re.fullmatch(r"//(?P<account>[\w.-]+)\.snowflakecomputing\.com(?::443)?/?\??(?P<options>.*)", rest)
    if not found:
        return None
    given = _lower_names(parse_qsl(found["options"]))
    given.pop("schema", None)
    options = _translated(given, {**_SNOWFLAKE_OPTIONS, "private_key_file": "private_key_file"})
    return _url("snowflake", options, found["account"])


def _redshift(rest: str) -> URL | None:
    found = re.fullmatch(r"//(?P<server>[^/]+)/(?P<database>[^?;]+)[?;]?(?P<options>.*)", rest)
    if not found:
        return None
    given = _lower_names(parse_qsl(found["options"].replace(";", "&")))
    # The dialect always verifies the server's certificate.
    given.pop("ssl", None)
    host, port = _server(found["server"])
    options = _translated(given, {"user": "user", "uid": "user", "sslmode": "sslmode"})
    return _url("redshift", {"database": found["database"], **options}, host, port or 5439)


_READERS: dict[str, Callable[[str], URL | None]] = {
    "postgresql": _postgresql,
    "sqlserver": _sql_server,
    "oracle": _oracle,
    "snowflake": _snowflake,
    "redshift": _redshift,
}


def _server(text: str) -> tuple[str, int | None]:
    found = _HOST_AND_PORT.fullmatch(text)
    assert found
    return found["host"], int(found["port"]) if found["port"] else None


def _lower_names(pairs: list[tuple[str, str]]) -> dict[str, str]:
    return {name.lower(): value for name, value in pairs}


def _translated(given: dict[str, str], names: dict[str, str]) -> dict[str, str]:
    """Most other options tune Java's driver. To ignore one that protects the connection would weaken it."""
    others = sorted(given.keys() - names.keys())
    if guards := list(filter(_GUARDS_THE_CONNECTION.search, others)):
        raise SettingsError(f"Only Java's driver knows {', '.join(guards)}, in results.jdbc_url. {_OTHERWISE}")
    if others:
        log.info("These options of results.jdbc_url are for Java's driver, and are ignored: %s.", ", ".join(others))
    return {names[name]: value for name, value in given.items() if name in names}


def _url(kind: str, options: dict[str, str], host: str | None = None, port: int | None = None) -> URL:
    user, database = options.pop("user", None), options.pop("database", None)
    return URL.create(SERVER_DRIVERS[kind], user, None, host, port, database or None, options)
