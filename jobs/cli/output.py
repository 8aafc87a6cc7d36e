"""Write a query's result as a table, CSV or JSON."""

import csv
import logging
from collections.abc import Callable
from typing import Any, TextIO

from tabulate import tabulate

from phevec.query.printed import PrintedRows

log = logging.getLogger(__name__)

TABLE_ROWS = 100
_CELL_WIDTH = 80
# A spreadsheet runs a cell that starts with one of these as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(result: PrintedRows, out: TextIO) -> None:
    cells = [["NULL" if cell is None else _shorten(cell) for cell in row] for row in result.rows]
    names = [heading.name for heading in result.headings]
    sides = ["right" if heading.is_number else "left" for heading in result.headings]
    print(tabulate(cells[:TABLE_ROWS], names, disable_numparse=True, colalign=sides if cells else None), file=out)
    if len(cells) > TABLE_ROWS:
        log.info("These are the first %d rows. --format csv or json gives them all.", TABLE_ROWS)


def write_csv(result: PrintedRows, out: TextIO) -> None:
    is_text = [heading.is_text for heading in result.headings]
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(_inert(heading.name) for heading in result.headings)
    for row in result.rows:
        writer.writerow(_inert(cell) if text and cell else cell for cell, text in zip(row, is_text, strict=True))


def write_json(result: PrintedRows, out: TextIO) -> None:
    """One array, with an object per line."""
    out.write("[")
    for number, (line,) in enumerate(result.rows):
        out.write(f"{',' if number else ''}\n{line}")
    out.write("\n]\n")


FORMATS: dict[str, tuple[Callable[[PrintedRows, TextIO], None], dict[str, Any]]] = {
    "table": (write_table, {"limit": TABLE_ROWS + 1}),
    "csv": (write_csv, {}),
    "json": (write_json, {"as_json": True}),
}
"""Each format's writer, and how it wants its rows."""


def _shorten(cell: str) -> str:
    return cell if len(cell) <= _CELL_WIDTH else f"{cell[: _CELL_WIDTH - 3]}..."


def _inert(cell: str) -> str:
    # A negative id held as text, such as a site's, is a number to a spreadsheet and no formula.
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) and not cell.removeprefix("-").isdigit() else cell
