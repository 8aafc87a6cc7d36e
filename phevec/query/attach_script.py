"""The script that gives a plain `spark-sql` the views and functions. It is an output: the manifest stays the truth."""

import logging
from dataclasses import dataclass

from phevec.query.definitions import function_statement, view_query
from phevec.query.library import WHOLE_TABLES, every_name, functions
from phevec.warehouse.manifest import FORMAT_VERSION
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import literal

log = logging.getLogger(__name__)

SCRIPT = "attach.sql"


@dataclass(frozen=True)
class Registered:
    script: str
    database: str | None

    def __str__(self) -> str:
        catalog = (
            f"The views and functions are in the catalog's database {self.database}."
            if self.database
            else "To register them in a catalog too, name a database in the setting spark.catalog_database."
        )
        return f"`spark-sql -i {self.script}` loads the views and functions.\n{catalog}"


def write_script(warehouse: Warehouse) -> None:
    heading = f"-- phevec, format {FORMAT_VERSION}. Every publish rewrites this file. Load it with spark-sql -i.\n"
    statements = [_statement(name, warehouse) for name in every_name()]
    (warehouse.location / SCRIPT).write("\n".join([heading, *(f"{text};\n" for text in statements)]).encode())


def follow_manifest(warehouse: Warehouse) -> None:
    """The manifest has already published the job, so a failure here must not call that job failed."""
    try:
        write_script(warehouse)
    except OSError:
        log.warning("%s could not be rewritten and is out of date. Run `phevec register`.", warehouse.location / SCRIPT)


def _statement(name: str, warehouse: Warehouse) -> str:
    if name in functions():
        return function_statement(name)
    create = f"CREATE OR REPLACE TEMPORARY VIEW {name} AS {view_query(name, warehouse)}"
    # spark-sql would split a path between backticks at a semicolon, but not a string.
    return f"EXECUTE IMMEDIATE {literal(create)}" if name in WHOLE_TABLES else create
