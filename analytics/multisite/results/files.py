"""A result folder, of CSV and JSON. Its tables may have been through a privacy officer's spreadsheet."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from phevec.analytics.evaluation.tasks.catalogue import scored_tasks
from phevec.analytics.multisite.output import output_folder, replace_folder
from phevec.analytics.multisite.results.site_result import FORMAT_VERSION, ResultDescription, Row, SiteResult
from phevec.analytics.multisite.results.summary import listing
from phevec.analytics.multisite.results.tables import TABLES
from phevec.analytics.spreadsheets import as_text
from phevec.errors import InputError
from phevec.formats import require_format
from phevec.warehouse.table import Column, Table

ParsedTable = tuple[Sequence[str], Iterable[tuple[int, list[str]]]]
"""The header, and each row with its line number."""
TableParser = Callable[[str, Sequence[str], str], ParsedTable]
"""Takes a file's text, the columns that it should have, and its name for errors."""

DESCRIPTION, LISTING, REFERENCE = "result.json", "index.html", "reference"
MAX_BYTES = 64 * 2**20

_FILES = (DESCRIPTION, *(f"{table.name}.csv" for table in TABLES))
_SHARES = (
    "auroc",
    "share",
    "survival",
    "overlap",
    "average_precision",
    "brier",
    "concordance",
    "predicted_risk",
    "observed_risk",
)
_LARGEST = 1e6
_APOSTROPHE = re.compile(r"(?:^|(?<=;))'")


def parse_unedited(text: str, names: Sequence[str], place: str) -> ParsedTable:
    """For a table as `to_files` wrote it, such as one that matches a kit's checksum."""
    header, *rows = csv.reader(io.StringIO(text))
    return header, enumerate(rows, 2)


def to_files(result: SiteResult) -> dict[str, bytes]:
    tables = {f"{table.name}.csv": _csv(table, rows) for table, rows in result.tables.items()}
    return {DESCRIPTION: result.about.model_dump_json(indent=2).encode(), **tables}


def write(result: SiteResult, folder: Path, name_of_code: Callable[[str], str | None]) -> None:
    reference = to_files(result.reference) if result.reference else {}
    files = to_files(result) | {f"{REFERENCE}/{name}": content for name, content in reference.items()}
    replace_folder(result_folder(folder), files | {LISTING: listing(result, name_of_code).encode()})


def result_folder(place: str | Path) -> Path:
    """The absolute path, if it is new or holds only an earlier result."""
    return output_folder(place, _is_result)


def _is_result(folder: Path) -> bool:
    with suppress(InputError, OSError):
        _description((folder / DESCRIPTION).read_bytes(), str(folder))
        return {entry.name for entry in folder.rglob("*")} <= {*_FILES, LISTING, REFERENCE}
    return False


def read(folder: Path, parse: TableParser = parse_unedited) -> SiteResult:
    if not (folder / DESCRIPTION).is_file():
        raise InputError(f"{folder} has no {DESCRIPTION}. Name the unpacked folders of `phevec validate --out`.")
    has_reference = (folder / REFERENCE / DESCRIPTION).is_file() and folder.name != REFERENCE
    reference = read(folder / REFERENCE, parse) if has_reference else None
    present = [folder / name for name in _FILES if (folder / name).is_file()]
    if sum(file.stat().st_size for file in present) > MAX_BYTES:
        raise InputError(f"{folder} holds more than {MAX_BYTES // 2**20} MB, the limit for one site's results.")
    own = from_files({file.name: file.read_bytes() for file in present}, str(folder), parse)
    return replace(own, reference=reference)


def from_files(files: Mapping[str, bytes], place: str, parse: TableParser = parse_unedited) -> SiteResult:
    about = _description(files.get(DESCRIPTION, b""), f"{place}/{DESCRIPTION}")
    if missing := [name for name in _FILES if name not in files]:
        raise InputError(
            f"{place} lacks {', '.join(missing)}. To withhold a table, delete its rows and keep its header."
        )
    rows = {
        table: _rows(_as_written(table, about), files[f"{table.name}.csv"], f"{place}/{table.name}.csv", parse)
        for table in TABLES
    }
    return SiteResult.of(about.model_copy(update={"format_version": FORMAT_VERSION}), rows)


def _as_written(table: Table, about: ResultDescription) -> Table:
    """With the columns of the result's format, and the tasks and studies that it can name."""
    tasks = (*scored_tasks(), *about.studies)
    columns = (column for column in table.columns if about.format_version > 1 or not column.before)
    return replace(table, columns=tuple(replace(one, values=tasks) if one.name == "task" else one for one in columns))


def _csv(table: Table, rows: pd.DataFrame) -> bytes:
    text = [column.name for column in table.columns if column.type == "string" and not column.name.startswith("n_")]
    marked = {name: rows[name].map(as_text) for name in text}
    return rows.assign(**marked).to_csv(index=False, lineterminator="\n").encode()


def _description(content: bytes, place: str) -> ResultDescription:
    try:
        values = json.loads(content.decode("utf-8-sig", "replace"))
        require_format(place, values["format_version"], FORMAT_VERSION)
        return ResultDescription.model_validate(values)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{place} is damaged. Ask that site to send its results again.") from None


def _rows(table: Table, content: bytes, place: str, parse: TableParser) -> Iterator[Row]:
    header, lines = parse(content.decode("utf-8-sig", "replace"), table.names, place)
    if missing := [name for name in table.names if name not in header]:
        raise InputError(
            f"{place} has no column {', '.join(missing)}. To withhold a column, empty it and keep its name."
        )
    seen = set()
    for line, cells in lines:
        where = f"Line {line} of {place}"
        if any(cells[len(header) :]):
            raise InputError(f"{where} has more cells than the header. Quote text that holds a separator.")
        named = dict(zip(header, cells, strict=False))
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
        text = text if text in column.values else text.lower()
        if text and text not in column.values:
            raise InputError(f"{where}: {column.name} must be one of {', '.join(column.values)}.")
        return text
    if column.type == "string":
        return _APOSTROPHE.sub("", text)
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
