"""Results as CSV and JSON. They pass through a privacy officer's spreadsheet, so they are read as people save them."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from phevec.analytics.multisite.destination import replace_folder, require_replaceable_folder
from phevec.analytics.multisite.pages import listing
from phevec.analytics.multisite.result import FORMAT_VERSION, About, Result, Row
from phevec.analytics.multisite.tables import TABLES, UNKNOWN_CODES
from phevec.errors import InputError
from phevec.etl.build.code_names import name_of
from phevec.etl.sources.text_table import decode, find_layout
from phevec.warehouse.table import Column, Table

ABOUT, LISTING, REFERENCE = "result.json", "index.html", "reference"
MAX_BYTES = 64 * 2**20

_FILES = (ABOUT, *(f"{table.name}.csv" for table in TABLES))
_SHARES = ("auroc", "share", "survival", "overlap", "average_precision", "brier")
_LARGEST = 1e6
# A spreadsheet computes a cell that starts with a sign, and reformats one that starts with a digit. In some
# countries it also starts a new cell after each semicolon.
_NEEDS_MARK = re.compile(r"^(?=[\W\d])|(?<=;)(?=\s*[=+\-@\"])")
_MARK = re.compile(r"(?:^|(?<=;))'")


def to_files(result: Result) -> dict[str, bytes]:
    tables = {f"{table.name}.csv": _csv(table, rows) for table, rows in result.tables.items()}
    return {ABOUT: result.about.model_dump_json(indent=2).encode(), **tables}


def write(result: Result, folder: Path) -> None:
    reference = to_files(result.reference) if result.reference else {}
    files = to_files(result) | {f"{REFERENCE}/{name}": content for name, content in reference.items()}
    require_replaceable_folder(folder, is_result)
    names = {code: name_of(code) for code in result[UNKNOWN_CODES]["code"]}
    replace_folder(folder, files | {LISTING: listing(result, names).encode()})


def is_result(folder: Path) -> bool:
    """Whether it holds one site's results and nothing else."""
    with suppress(InputError):
        read(folder)
        return {entry.name for entry in folder.rglob("*")} <= {*_FILES, LISTING, REFERENCE}
    return False


def read(folder: Path) -> Result:
    if not (folder / ABOUT).is_file():
        raise InputError(f"{folder} has no {ABOUT}. Name the folders that `phevec validate --out` wrote, unpacked.")
    reference = (
        read(folder / REFERENCE) if (folder / REFERENCE / ABOUT).is_file() and folder.name != REFERENCE else None
    )
    present = [folder / name for name in _FILES if (folder / name).is_file()]
    if sum(file.stat().st_size for file in present) > MAX_BYTES:
        raise InputError(f"{folder} holds more than {MAX_BYTES // 2**20} MB, the limit for one site's results.")
    return replace(from_files({file.name: file.read_bytes() for file in present}, str(folder)), reference=reference)


def from_files(files: Mapping[str, bytes], place: str) -> Result:
    about = _about(files.get(ABOUT, b""), f"{place}/{ABOUT}")
    if missing := [name for name in _FILES if name not in files]:
        raise InputError(
            f"{place} lacks {', '.join(missing)}. To withhold a table, delete its rows and keep its header."
        )
    rows = {table: _rows(table, files[f"{table.name}.csv"], f"{place}/{table.name}.csv") for table in TABLES}
    return Result.of(about, rows)


def _csv(table: Table, rows: pd.DataFrame) -> bytes:
    text = [column.name for column in table.columns if column.type == "string" and not column.name.startswith("n_")]
    marked = {name: rows[name].map(lambda cell: _NEEDS_MARK.sub("'", " ".join(cell.split()))) for name in text}
    return rows.assign(**marked).to_csv(index=False, lineterminator="\n").encode()


def _about(content: bytes, place: str) -> About:
    try:
        values = json.loads(decode(content))
        if values["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{place} has format {values['format_version']}, and this phevec reads up to {FORMAT_VERSION}. "
                "Upgrade phevec."
            )
        return About.model_validate(values)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{place} is damaged. Ask that site to send its results again.") from None


def _rows(table: Table, content: bytes, place: str) -> Iterator[Row]:
    text = decode(content)
    layout = find_layout(text, table.names, place)
    if missing := [name for name in table.names if name not in layout.columns]:
        raise InputError(
            f"{place} has no column {', '.join(missing)}. To withhold a column, empty it and keep its name."
        )
    seen = set()
    for line, cells in layout.rows(text, place):
        where = f"Line {line} of {place}"
        if any(cells[len(layout.columns) :]):
            raise InputError(f"{where} has more cells than the header. Quote text that holds a separator.")
        named = dict(zip(layout.columns, cells, strict=False))
        row = {column.name: _cell(column, named.get(column.name, ""), where) for column in table.columns}
        key = tuple(row[name] for name in table.key)
        if any(pd.isna(value) or value == "" for value in key):
            raise InputError(f"{where} lacks one of {', '.join(table.key)}. Fill it in, or delete the line.")
        if key in seen:
            raise InputError(f"{where} repeats an earlier line's {', '.join(table.key)}. Delete one of them.")
        seen.add(key)
        yield row


def _cell(column: Column, text: str, where: str) -> str | float:
    if column.values:
        if text and text.lower() not in column.values:
            raise InputError(f"{where}: {column.name} must be one of {', '.join(column.values)}.")
        return text.lower()
    if column.type == "string":
        return _MARK.sub("", text)
    if not text:
        return math.nan
    lowest = 0 if column.name in _SHARES or column.name.endswith("_se") else -_LARGEST
    highest = 1 if column.name in _SHARES else _LARGEST
    try:
        # No figure reaches a thousand, so a comma is a decimal comma.
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not lowest <= value <= highest:
        raise InputError(f"{where}: {column.name} must be empty, or a number from {lowest:,.0f} to {highest:,.0f}.")
    return value
