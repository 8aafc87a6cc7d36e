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
_NOT_NAMES = re.compile(r"--[^\n]*|/\*.*?\*/|'(?:[^'\\]|\\.)*'", re.DOTALL)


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
    """The views that `query` may name, and those that they need, each after its own needs."""
    derived, known = derived_views(), set(view_names())
    ordered: list[str] = []
    seen: set[str] = set()

    def visit(text: str) -> None:
        for name in re.findall(r"\w+", _NOT_NAMES.sub(" ", text).lower()):
            if name in known and name not in seen:
                seen.add(name)
                if name in derived:
                    visit(derived[name].query)
                ordered.append(name)

    visit(query)
    return ordered


def table_behind(view: str) -> Table | None:
    return _WHOLE_TABLES.get(view)


def create_views(spark: SparkSession, warehouse: Warehouse, names: Iterable[str] | None = None) -> None:
    """Create temporary views, all by default. Each costs a read of a Delta log. An unfilled table shows as empty."""
    derived = derived_views()
    for name in views_used(" ".join(view_names() if names is None else names)):
        if name in derived:
            frame = spark.sql(derived[name].query)
        elif table := table_behind(name):
            frame = warehouse.read(spark, table) if warehouse.has(table) else spark.sql(table.empty_query)
        else:
            served = warehouse.manifest.served_model
            frame = spark.sql(f"SELECT {literal(served or '')} AS model_id WHERE {served is not None}")
        frame.createOrReplaceTempView(name)
