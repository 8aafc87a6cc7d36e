"""The views: one over each table at its published version, and those in sql/views."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

from pyspark.sql import SparkSession

from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Table, literal
from phevec.warehouse.tables import TABLES

SERVED_MODEL = "served_model"
_WHOLE_TABLES = {table.view: table for table in TABLES.values()}
_COMMENTS = re.compile(r"^\s*--.*$", re.MULTILINE)


@dataclass(frozen=True)
class DerivedView:
    name: str
    description: str
    """The comment that its file starts with."""
    query: str


def derived_views() -> dict[str, DerivedView]:
    views = {}
    for file in sorted((files("phevec") / "sql" / "views").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".sql"):
            name, query = file.name.removesuffix(".sql"), file.read_text(encoding="utf-8")
            heading = re.match(r"(?:--.*\n)*", query)
            views[name] = DerivedView(name, " ".join(heading[0].replace("--", "").split()) if heading else "", query)
    return views


def view_names() -> list[str]:
    return sorted([*_WHOLE_TABLES, *derived_views(), SERVED_MODEL])


def views_used(query: str) -> list[str]:
    """The views that `query` may name, and those that they need, each after its own needs.

    Any word of a query may be a view. A file in sql/views names each view that it reads right after FROM or JOIN.
    """
    derived, known = derived_views(), set(view_names())
    ordered: list[str] = []
    seen: set[str] = set()

    def visit(text: str, pattern: str) -> None:
        for name in re.findall(pattern, _COMMENTS.sub(" ", text).lower()):
            if name in known and name not in seen:
                seen.add(name)
                if name in derived:
                    visit(derived[name].query, r"\b(?:from|join)\s+(\w+)")
                ordered.append(name)

    visit(query, r"\w+")
    return ordered


def unfilled_tables(warehouse: Warehouse, view: str) -> list[Table]:
    """The tables that `view` needs and no job has filled yet."""
    tables = [_WHOLE_TABLES[name] for name in views_used(view) if name in _WHOLE_TABLES]
    return [table for table in tables if not warehouse.has(table)]


def create_views(spark: SparkSession, warehouse: Warehouse, names: Iterable[str]) -> None:
    """Create these temporary views and those they need. Each table costs a read of its Delta log."""
    derived = derived_views()
    for name in views_used(" ".join(names)):
        if name in derived:
            frame = spark.sql(derived[name].query)
        elif table := _WHOLE_TABLES.get(name):
            frame = warehouse.read(spark, table) if warehouse.has(table) else spark.sql(table.empty_query)
        else:
            served = warehouse.manifest.served_model
            frame = spark.sql(f"SELECT {literal(served or '')} AS model_id WHERE {served is not None}")
        frame.createOrReplaceTempView(name)
