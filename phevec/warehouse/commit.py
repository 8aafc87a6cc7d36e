"""Commit staged rows to a Delta table."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import pyarrow.parquet as pq
from pyspark.sql import DataFrame
from pyspark.sql.types import StructType

from phevec.warehouse.location import Location
from phevec.warehouse.store import COMMIT_MARK
from phevec.warehouse.table import Table, literal

Replace = Mapping[str, Sequence[str]]
"""Picks the rows whose every named column holds one of the given values."""

# File statistics would copy person ids and dates into the Delta log, where a vacuum never removes them.
TABLE_PROPERTIES = {"dataSkippingNumIndexedCols": "0"}


def commit(table: Table, rows: DataFrame, staged: Location, target: Location, replace: Replace | None) -> None:
    """`rows` are those in the folder `staged`. They replace the whole table, or the rows that `replace` picks."""
    if set(replace or ()) <= set(table.partition) and _commit_files(table, rows, staged, target, replace or {}):
        return
    writer = rows.write.format("delta").mode("overwrite").partitionBy(*table.partition)
    writer = writer.option("replaceWhere", _predicate(replace)) if replace else writer.option("overwriteSchema", "true")
    writer.save(target.url)


def append(table: Table, rows: DataFrame, target: Location) -> None:
    rows.write.format("delta").mode("append").partitionBy(*table.partition).save(target.url)


def _commit_files(table: Table, rows: DataFrame, staged: Location, target: Location, replace: Replace) -> bool:
    """Move the very files that were validated into the table, unless its columns have changed.

    Delta's writer would read and write every row again. Its transactions take files as they are, but only in Scala.
    """
    spark = rows.sparkSession
    jvm: Any = spark._jvm
    # Delta finds its session by thread, and commits run on threads of their own.
    jvm.org.apache.spark.sql.SparkSession.setActiveSession(spark._jsparkSession)
    delta = jvm.org.apache.spark.sql.delta
    transaction = delta.DeltaLog.forTable(spark._jsparkSession, target.url).startTransaction()

    def action(kind: str, values: dict[str, Any]) -> Any:
        return delta.actions.Action.fromJson(json.dumps({kind: values}))

    actions = []
    if transaction.readVersion() < 0:
        transaction.updateMetadata(action("metaData", _metadata(table, rows.schema)), False)
    elif StructType.fromJson(json.loads(transaction.metadata().schemaString())) != rows.schema:
        return False
    else:
        present = transaction.filterFiles().iterator()
        while present.hasNext():
            file = present.next()
            if all(file.partitionValues().apply(column) in values for column, values in replace.items()):
                actions.append(file.remove())
    actions += [action("add", added) for added in _moved(staged, target)]
    nothing, mark = jvm.scala.Option.empty(), jvm.scala.Option.apply(COMMIT_MARK)
    mode = jvm.org.apache.spark.sql.SaveMode.Overwrite
    operation = getattr(delta, "DeltaOperations$Write")(mode, nothing, nothing, mark, *[nothing] * 5)
    transaction.commit(jvm.PythonUtils.toSeq(actions), operation)
    return True


def _metadata(table: Table, schema: StructType) -> dict[str, Any]:
    return {
        "id": str(uuid.uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema.json(),
        "partitionColumns": table.partition,
        "configuration": {f"delta.{name}": value for name, value in TABLE_PROPERTIES.items()},
    }


def _moved(staged: Location, target: Location) -> Iterator[dict[str, Any]]:
    """Each staged file as Delta's log describes it, once it lies in the table's folder."""
    for file in staged.files():
        if not file.base_name.endswith(".parquet"):
            continue
        name = file.path.removeprefix(f"{staged.path}/")
        n_rows = pq.read_metadata(file.path, filesystem=staged.filesystem).num_rows
        (staged / name).move(target / name)
        folders = (folder.split("=", 1) for folder in name.split("/")[:-1])
        yield {
            "path": quote(name, safe="/="),
            "partitionValues": {column: unquote(value) for column, value in folders},
            "size": file.size,
            "modificationTime": file.mtime_ns // 10**6,
            "dataChange": True,
            "stats": json.dumps({"numRecords": n_rows}),
        }


def _predicate(replace: Replace) -> str:
    return " AND ".join(
        f"`{column}` IN ({', '.join(map(literal, values))})" if values else "false"
        for column, values in replace.items()
    )
