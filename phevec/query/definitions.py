"""How each view and function is defined in Spark SQL, for a session, for attach.sql and for a catalog."""

from sqlglot import exp

from phevec.query import library
from phevec.query.statements import tokens
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import literal


def current_pin(name: str, warehouse: Warehouse) -> str:
    """What a view's rows depend on: its table's version and the rows served, or the served model."""
    if name == library.SERVED_MODEL:
        return warehouse.manifest.served_model or ""
    table = library.WHOLE_TABLES.get(name)
    if table is None or not warehouse.has(table):
        return ""
    return f"{warehouse.manifest.versions[table.name]} {warehouse.served_rows(table)}"


def view_query(name: str, warehouse: Warehouse, database: str | None = None, pin: str | None = None) -> str:
    """By default for one session, and as published now."""
    pin = current_pin(name, warehouse) if pin is None else pin
    if name == library.SERVED_MODEL:
        return f"SELECT {literal(pin)} AS model_id WHERE {bool(pin)}"
    if table := library.WHOLE_TABLES.get(name):
        version, _, condition = pin.partition(" ")
        return warehouse.pinned_query(table, int(version) if version else None, condition)
    return _qualified(library.derived_views()[name], database)


def function_statement(name: str, database: str | None = None) -> str:
    """The statement that creates a function in `database`, which is quoted, or for one session."""
    code = _qualified(library.functions()[name], database).removeprefix("CREATE")
    body = next(token.start for token in tokens(code) if token.text == "RETURN")
    verb = "CREATE OR REPLACE" if database else "CREATE OR REPLACE TEMPORARY"
    return f"{verb}{code[:body]}COMMENT {literal(library.describe(name))}\n{code[body:]}"


def _qualified(file: library.SqlFile, database: str | None) -> str:
    """A bare name in a stored definition could be taken for a caller's own view."""
    code = file.code
    for node in reversed(file.references) if database else ():
        # Spark 4.1 allows no database before a table function, and finds it in the current one.
        if not (node.name in library.functions() and isinstance(node.parent, exp.Table)):
            start = node.meta["start"]
            # It allows no catalog before a call inside a function, either.
            qualifier = (database or "").rpartition(".")[2] if node.name in library.functions() else database
            code = f"{code[:start]}{qualifier}.{code[start:]}"
    return code
