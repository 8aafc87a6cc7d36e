"""Register the views and functions in a database of Spark's catalog, pinned to the published versions."""

import hashlib
import logging
import secrets
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from phevec.errors import SettingsError, SetupError
from phevec.query import library
from phevec.query.definitions import current_pin, function_statement, view_query
from phevec.spark import condition_of
from phevec.spark_conf import property_of
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Column, database_name, literal

log = logging.getLogger(__name__)

_OWNER = "phevec.warehouse"
_DIGEST = "phevec.digest"
_PIN, _NEXT_PIN, _POSITION = "phevec.pin", "phevec.next_pin", "phevec.position"
_SWITCH = "phevec_switch"
_LONGEST_COMMENT = 255  # in Hive's metastore

Properties = dict[str, str]


def keep_registered(spark: SparkSession, warehouse: Warehouse, database: str) -> None:
    """Bring a database, or a `catalog.schema`, up to the manifest. Views that are current are not touched."""
    try:
        _register(spark, warehouse, database_name(database))
    except (PySparkException, Py4JError) as error:
        raise SetupError(
            f"The warehouse is sound, but the catalog's database {database} could not be brought up to date with it: "
            f"{condition_of(error)}. Check the metastore and this user's rights, then run `phevec register`."
        ) from None


def warn_if_in_memory(spark: SparkSession, database: str) -> None:
    in_memory = property_of(spark, "spark.sql.catalogImplementation") in ("in-memory", None)
    if in_memory and (database.rpartition(".")[0] or spark.catalog.currentCatalog()) == "spark_catalog":
        log.warning("This session's catalog is in memory and ends with it. Name a metastore under [spark.conf].")


def _register(spark: SparkSession, warehouse: Warehouse, database: str) -> None:
    if not spark.catalog.databaseExists(database):
        spark.sql(f"CREATE DATABASE {database}")
    registered = _own_views(spark, warehouse, database)
    stored_functions = _stored_functions(spark, database)
    if not registered and (taken := stored_functions & set(library.functions())):
        raise _taken(database, taken)
    # Functions carry no property, so the views' digests cover them: a new release rewrites everything.
    release = "".join(file.code for file in [*library.functions().values(), *library.derived_views().values()])
    pins = {name: current_pin(name, warehouse) for name in library.every_name() if name not in library.functions()}
    queries = {name: view_query(name, warehouse, database, pin) for name, pin in pins.items()}
    digests = {name: hashlib.sha256(f"{release}{query}".encode()).hexdigest()[:16] for name, query in queries.items()}
    stale = {name for name in pins if registered.get(name, {}).get(_DIGEST) != digests[name]}
    moving = {
        name: registered[name] for name in pins if name in stale & registered.keys() - library.derived_views().keys()
    }
    # This view comes last, so that while it is stale the next run takes up a killed one's work on the functions.
    last = library.SERVED_MODEL
    stale |= {name for name in library.functions() if last in stale or name not in stored_functions}
    if not stale:
        return
    with _inside(spark, database):
        if len(moving) > 1:
            _switch_together(spark, warehouse, database, moving)
        for name in sorted(library.every_name(), key=lambda name: name == last and last in registered):
            if name in stale & pins.keys():
                marks = {_DIGEST: digests[name], _PIN: pins[name]}
                _create_view(spark, warehouse, database, name, queries[name], marks)
            elif name in stale:
                spark.sql(function_statement(name, database))


@contextmanager
def _inside(spark: SparkSession, database: str) -> Iterator[None]:
    """Make a function's bare name mean the database's, for a while. Spark Connect has no second session to do it in."""
    catalog, current = spark.catalog.currentCatalog(), spark.catalog.currentDatabase()
    listed = {row.function for row in spark.sql(f"SHOW USER FUNCTIONS IN {database}").collect()}
    attached = [name for name in library.every_name() if name in listed]
    try:
        for name in attached:
            spark.sql(f"DROP TEMPORARY FUNCTION {name}")
        spark.sql(f"USE {database}")
        yield
    finally:
        spark.catalog.setCurrentCatalog(catalog)
        if current:
            spark.catalog.setCurrentDatabase(current)
        for name in attached:
            # One whose views the user has dropped did not work before either.
            with suppress(AnalysisException):
                spark.sql(function_statement(name))


def _switch_together(spark: SparkSession, warehouse: Warehouse, database: str, views: dict[str, Properties]) -> None:
    """A catalog replaces one view at a time. So each first learns to follow a switch, and one statement throws it."""
    switch, position = f"{database}.{_SWITCH}", secrets.token_hex(8)
    spark.sql(f"CREATE VIEW IF NOT EXISTS {switch} AS SELECT '' AS position")
    current = spark.table(switch).collect()[0][0]
    is_thrown = f"(SELECT position FROM {switch}) = '{position}'"
    for name, found in views.items():
        shown = found.get(_NEXT_PIN if found.get(_POSITION) == current else _PIN, "")
        new = current_pin(name, warehouse)
        before, after = (view_query(name, warehouse, database, pin) for pin in (shown, new))
        # A table that an upgrade gave other columns has no state in common with its last.
        before = before if spark.sql(before).columns == spark.sql(after).columns else after
        query = f"SELECT * FROM ({before}) WHERE NOT {is_thrown} UNION ALL SELECT * FROM ({after}) WHERE {is_thrown}"
        _create_view(spark, warehouse, database, name, query, {_PIN: shown, _NEXT_PIN: new, _POSITION: position})
    spark.sql(f"CREATE OR REPLACE VIEW {switch} AS SELECT '{position}' AS position")


def _own_views(spark: SparkSession, warehouse: Warehouse, database: str) -> dict[str, Properties]:
    """Each view registered from this warehouse. Anything else under one of our names is refused."""
    listed = {row.tableName for row in spark.sql(f"SHOW TABLES IN {database}").collect() if not row.isTemporary}
    properties = {
        name: {row.key: row.value for row in spark.sql(f"SHOW TBLPROPERTIES {database}.{name}").collect()}
        for name in listed & set(library.view_names())
    }
    if taken := {name for name, found in properties.items() if found.get(_OWNER) != _mark(warehouse)}:
        raise _taken(database, taken)
    return properties


def _stored_functions(spark: SparkSession, database: str) -> set[str]:
    listed = [row.function for row in spark.sql(f"SHOW USER FUNCTIONS IN {database}").collect()]
    return {name.rsplit(".", 1)[-1] for name in listed if "." in name}


def _taken(database: str, names: set[str]) -> SettingsError:
    shown = textwrap.shorten(", ".join(sorted(names)), 80, placeholder=" ...")
    return SettingsError(
        f"The catalog's database {database.replace('`', '')} already has {shown}, and not from this warehouse, "
        "so it was left alone. Name an empty database in the setting spark.catalog_database."
    )


def _mark(warehouse: Warehouse) -> str:
    # Spark hides a property whose value holds a word such as "secret", as a path may.
    return hashlib.sha256(warehouse.location.url.encode()).hexdigest()[:16]


def _create_view(
    spark: SparkSession, warehouse: Warehouse, database: str, name: str, query: str, properties: Properties
) -> None:
    listed = ", ".join(f"'{key}' = {literal(value)}" for key, value in {_OWNER: _mark(warehouse), **properties}.items())
    # A derived view's column means what it does in the nearest table.
    declared = {column.name: column for table in reversed(library.tables_behind(name)) for column in table.columns}
    columns = ", ".join(f"`{column}`{_comment(declared.get(column))}" for column in spark.sql(query).columns)
    spark.sql(
        f"CREATE OR REPLACE VIEW {database}.{name} ({columns}) COMMENT {literal(library.describe(name))} "
        f"TBLPROPERTIES ({listed}) AS {query}"
    )


def _comment(column: Column | None) -> str:
    return f" COMMENT {literal(textwrap.shorten(column.meaning, _LONGEST_COMMENT))}" if column else ""
