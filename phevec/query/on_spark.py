"""Give a session the views and functions, over the published version of each table."""

from collections.abc import Iterable

from pyspark.sql import SparkSession

from phevec.query.library import WHOLE_TABLES, function_statement, functions, view_query
from phevec.warehouse.store import Warehouse


def create_temporary(spark: SparkSession, warehouse: Warehouse, names: Iterable[str]) -> None:
    """`names` come each after its own needs. A table that is not yet filled is empty."""
    for name in names:
        if name in functions():
            spark.sql(function_statement(name))
        elif table := WHOLE_TABLES.get(name):
            frame = warehouse.read(spark, table) if warehouse.has(table) else spark.sql(table.empty_query)
            # Spark would pass an INSERT through a view that is a bare table.
            frame.where(warehouse.served_rows(table)).createOrReplaceTempView(name)
        else:
            spark.sql(view_query(name, warehouse.manifest.served_model)).createOrReplaceTempView(name)
