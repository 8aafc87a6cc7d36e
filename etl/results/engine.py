"""SQLAlchemy's engine for a results database, set up so that a transaction is whole and no row is logged."""

import logging
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import NoSuchModuleError

from phevec.errors import SetupError
from phevec.etl.results.address import SERVER_DRIVERS, Address

_EXTRAS = {"mssql": "sqlserver", "oracle": "oracle", "snowflake": "snowflake", "redshift": "redshift"}
_SECONDS_TO_WAIT = 30


def engine_for(address: Address) -> sa.Engine:
    url, arguments = _connect_arguments(address)
    try:
        engine = sa.create_engine(
            url,
            connect_args=arguments,
            poolclass=sa.NullPool,
            hide_parameters=True,
            logging_name="phevec",
            pool_logging_name="phevec",
        )
    except (ImportError, NoSuchModuleError):
        is_ours = address.kind in _EXTRAS and url.drivername == SERVER_DRIVERS[address.kind]
        remedy = f"In phevec's source folder, run: pip install '.[{_EXTRAS[address.kind]}]'" if is_ours else ""
        raise SetupError(f"The driver {url.drivername} is not installed. {remedy or 'Install it with pip.'}") from None
    # At level DEBUG the engine logs the rows of results, and at ERROR the pool logs whole tracebacks.
    for name in ("sqlalchemy.engine.Engine.phevec", "sqlalchemy.pool.impl.NullPool.phevec"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if address.kind == "sqlite":
        sa.event.listen(engine, "begin", _begin_on_sqlite)
    return engine


def _connect_arguments(address: Address) -> tuple[sa.URL, dict[str, Any]]:
    url = address.url
    arguments: dict[str, Any] = {}
    if address.kind == "postgresql":
        defaults = {"connect_timeout": str(_SECONDS_TO_WAIT), "application_name": "phevec"}
        url = url.set(query={**defaults, **url.query})
        # A prepared statement does not survive every pooler.
        arguments = {"client_encoding": "utf8", "prepare_threshold": None}
    elif address.kind == "sqlite":
        arguments = {"isolation_level": None, "timeout": _SECONDS_TO_WAIT}
    elif address.kind == "duckdb":
        # So that an older DuckDB, such as R's, opens a new file.
        old = {} if address.file and address.file.exists() else {"storage_compatibility_version": "v1.2.0"}
        arguments = {"config": {"autoinstall_known_extensions": False, "autoload_known_extensions": False, **old}}
    elif address.kind == "snowflake":
        arguments = {"session_parameters": {"CLIENT_TELEMETRY_ENABLED": False}, "platform_detection_timeout_seconds": 0}
        if key := url.query.get("private_key_file"):
            # The dialect takes no file from a URL.
            arguments |= {"private_key_file": key, **({"private_key_file_pwd": url.password} if url.password else {})}
            query = url.difference_update_query(["private_key_file"]).query
            url = sa.URL.create(url.drivername, url.username, None, url.host, url.port, url.database, query)
    return url, arguments


def _begin_on_sqlite(connection: sa.Connection) -> None:
    """Python's sqlite3 would begin only at the first changed row, after a CREATE. Deleted rows are overwritten."""
    connection.exec_driver_sql("PRAGMA secure_delete = ON")
    connection.exec_driver_sql("BEGIN IMMEDIATE")
