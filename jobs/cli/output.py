"""Write a query's result as a table, CSV or JSON."""

import csv
import logging
from collections.abc import Callable
from typing import TextIO

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, DataType, MapType, NumericType, StringType, StructType
from tabulate import tabulate

log = logging.getLogger(__name__)

TABLE_ROWS = 100
_CELL_WIDTH = 80
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(result: DataFrame, out: TextIO) -> None:
    rows = _as_text(result).limit(TABLE_ROWS + 1).collect()
    cells = [["NULL" if cell is None else _shorten(cell) for cell in row] for row in rows[:TABLE_ROWS]]
    sides = ["right" if isinstance(field.dataType, NumericType) else "left" for field in result.schema]
    print(tabulate(cells, result.columns, disable_numparse=True, colalign=sides if cells else None), file=out)
    if len(rows) > TABLE_ROWS:
        log.info("These are the first %d rows. --format csv or json gives them all.", TABLE_ROWS)


def write_csv(result: DataFrame, out: TextIO) -> None:
    is_text = [isinstance(field.dataType, StringType) for field in result.schema]
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_inert, result.columns))
    for row in _as_text(result).toLocalIterator():
        writer.writerow(_inert(cell) if text and cell else cell for cell, text in zip(row, is_text, strict=True))


def write_json(result: DataFrame, out: TextIO) -> None:
    """One array, with an object per line."""
    columns = _numbered(result)
    record = F.struct(*(columns[place].alias(name) for place, name in enumerate(result.columns)))
    out.write("[")
    for number, (line,) in enumerate(columns.select(_json(record)).toLocalIterator()):
        out.write(f"{',' if number else ''}\n{line}")
    out.write("\n]\n")


FORMATS: dict[str, Callable[[DataFrame, TextIO], None]] = {"table": write_table, "csv": write_csv, "json": write_json}


def _numbered(result: DataFrame) -> DataFrame:
    """A result may have two columns of one name."""
    return result.toDF(*(f"column_{place}" for place in range(len(result.columns))))


def _as_text(result: DataFrame) -> DataFrame:
    columns = _numbered(result)
    return columns.select(*(_text(F.col(field.name), field.dataType) for field in columns.schema))


def _text(column: Column, kind: DataType) -> Column:
    if isinstance(kind, BinaryType):
        return F.hex(column)
    return _json(column) if isinstance(kind, ArrayType | MapType | StructType) else column.cast("string")


def _json(column: Column) -> Column:
    return F.to_json(column, {"ignoreNullFields": "false"})


def _shorten(cell: str) -> str:
    return cell if len(cell) <= _CELL_WIDTH else f"{cell[: _CELL_WIDTH - 3]}..."


def _inert(cell: str) -> str:
    # A negative id held as text, such as a site's, is a number to a spreadsheet and no formula.
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) and not cell.removeprefix("-").isdigit() else cell
