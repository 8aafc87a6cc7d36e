"""The views and functions on DuckDB, over the published tables."""

from collections.abc import Sequence

from sqlglot import exp

from phevec.query import library
from phevec.query.statements import Parameters, parse
from phevec.query.translation.allow_list import allowed_tree
from phevec.query.translation.queries import Matches, Translated, Translator
from phevec.query.translation.values import STRING, Field, declared_type
from phevec.warehouse.database import Database, Relation, constant, from_spark_sql
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import TABLES


def translate(
    db: Database, warehouse: Warehouse, statement: str, parameters: Parameters, matches: Matches | None = None
) -> Translated:
    """A user's query. It raises `NeedsSpark` unless all of it is on the allow-list."""
    tree = allowed_tree(statement)
    own = {step.alias.lower() for step in tree.find_all(exp.CTE)}
    for name in (table.this.name.lower() for table in tree.find_all(exp.Table)):
        if name not in own and (error := library.not_ready(name, warehouse)):
            raise error
    return Translator(db, lambda name: _stored(db, name, warehouse), matches).translate(tree, parameters)


def view(db: Database, name: str) -> Relation:
    """A view of sql/views, for an analysis that must agree with it. It may not rest on what is served."""
    return Translator(db, lambda name: _stored(db, name, None)).translate(parse(f"SELECT * FROM {name}"), {}).relation()


def _stored(db: Database, name: str, warehouse: Warehouse | None) -> tuple[str, Sequence[Field]] | None:
    """DuckDB's query for a view that has no file, and its columns."""
    if name == library.SERVED_MODEL and warehouse:
        served = warehouse.manifest.served_model
        return f"SELECT {constant(served or '')} WHERE {served is not None}", [Field("model_id", STRING)]
    if warehouse and (file := library.external_views(warehouse).get(name)):
        rows = Translator(db, lambda name: _stored(db, name, warehouse)).translate(file.tree, {})
        return rows.relation().sql_query(), rows.step.fields
    # A view of the served model has a file, whose semi join makes DuckDB expect a fifth of the rows.
    is_served_view = warehouse and name in TABLES and TABLES[name].every_model and TABLES[name].holds == "vectors"
    table = TABLES[name] if is_served_view else library.WHOLE_TABLES.get(name)
    if table is None or (table.holds and not warehouse):
        return None
    condition = from_spark_sql(warehouse.served_rows(table)) if warehouse else "true"
    if warehouse and is_served_view:
        condition += f" AND model_id = {constant(warehouse.manifest.served_model)}"
    fields = [Field(column.name, declared_type(column.type)) for column in table.columns]
    return f"FROM {db.view(table)} WHERE {condition}", fields
