"""The views and functions of sql/ on DuckDB."""

import sqlglot
from sqlglot import exp

from phevec.query.library import WHOLE_TABLES, derived_views
from phevec.warehouse.database import Database, Relation


def view(db: Database, name: str) -> Relation:
    """A view of sql/views, for an analysis that must agree with it."""
    query = sqlglot.parse_one(derived_views()[name].code, read="spark")
    for table in list(query.find_all(exp.Table)):
        table.replace(exp.to_table(db.view(WHOLE_TABLES[table.name]), dialect="duckdb"))
    return db.connection.sql(query.sql("duckdb"))
