"""The script that gives a plain `spark-sql` the views and functions. It is an output: the manifest stays the truth."""

import logging

from phevec.warehouse.library import WHOLE_TABLES, every_name, function_statement, functions, view_query
from phevec.warehouse.location import Location
from phevec.warehouse.manifest import FORMAT_VERSION, Manifest
from phevec.warehouse.table import literal

log = logging.getLogger(__name__)

SCRIPT = "attach.sql"


def write_script(warehouse: Location, manifest: Manifest) -> None:
    heading = f"-- phevec, format {FORMAT_VERSION}. Every publish rewrites this file. Load it with spark-sql -i.\n"
    statements = [_statement(name, warehouse, manifest) for name in every_name()]
    (warehouse / SCRIPT).write("\n".join([heading, *(f"{statement};\n" for statement in statements)]).encode())


def follow_manifest(warehouse: Location, manifest: Manifest) -> None:
    """The manifest has already published the job, so a failure here must not call that job failed."""
    try:
        write_script(warehouse, manifest)
    except OSError:
        log.warning("%s could not be rewritten and is out of date. Run `phevec register`.", warehouse / SCRIPT)


def _statement(name: str, warehouse: Location, manifest: Manifest) -> str:
    if name in functions():
        return function_statement(name)
    create = f"CREATE OR REPLACE TEMPORARY VIEW {name}"
    table = WHOLE_TABLES.get(name)
    if table is None:
        return f"{create} AS\n{view_query(name, manifest.served_model)}"
    if table.name not in manifest.versions:
        return f"{create} AS\n{table.empty_query}"
    source = f"delta.`{(warehouse / 'tables' / table.name).url}` VERSION AS OF {manifest.versions[table.name]}"
    # With a filter, no statement can write to the table through the view.
    view = f"{create} AS SELECT * FROM {source} WHERE true"
    # spark-sql would split a path between backticks at a semicolon, but not a string.
    return f"EXECUTE IMMEDIATE {literal(view)}"
