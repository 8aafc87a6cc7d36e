"""A list of people, each with an index date: pairs, a pandas frame, an Arrow table, or a text or Parquet file."""

from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from phevec.errors import InputError, require_at_most
from phevec.etl.settings import DateOrder
from phevec.etl.sources.dates import read_dates
from phevec.etl.sources.person_ids import id_of, text_of
from phevec.etl.sources.text_table import column_names, cut_short, find_layout

Rows: TypeAlias = Iterable[tuple[Any, Any]] | pd.DataFrame | pa.Table | pa.RecordBatch | str | Path

_IDS, _DATES = ("person_id", "subject_id"), ("index_date", "cohort_start_date", "date")
_MAX_BYTES = 2**29
_ZIP, _OLD_EXCEL, _PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"


class _Cells(NamedTuple):
    ids: Sequence[Any]
    dates: Sequence[Any]
    place: str = "the rows"
    lines: Sequence[int] | None = None
    """Of a text file."""


def dated_people(rows: Rows, order: DateOrder | None, limit: int) -> pa.Table:
    """person_id and index_date, row for row. A timestamp gives the day that its own clock showed."""
    if isinstance(rows, str | Path):
        cells = _from_file(Path(rows).expanduser(), limit)
    elif isinstance(rows, pd.DataFrame | pa.Table | pa.RecordBatch):
        cells = _from_table(rows, limit)
    else:
        cells = _from_pairs(rows, limit)
    days = read_dates({value.strip() for value in cells.dates if isinstance(value, str)}, order, cells.place)
    ids = _read(cells, cells.ids, id_of, "person_id, which is a whole number with all its digits")
    dates = _read(cells, cells.dates, lambda value: _day(value, days), "date, such as 2020-12-31")
    return pa.table({"person_id": pa.array(ids, pa.int64()), "index_date": pa.array(dates, pa.date32())})


def _require_few_rows(count: int, limit: int) -> None:
    require_at_most(count, limit, "rows to encode", "Encode them in parts, or store them with `phevec cohort`.")


def _from_pairs(rows: Iterable[Any], limit: int) -> _Cells:
    try:
        pairs = [(person, day) for person, day in islice(rows, limit + 1)]
    except (TypeError, ValueError):
        raise InputError(
            "Give the rows as pairs of a person_id and a date, a pandas frame or an Arrow table."
        ) from None
    _require_few_rows(len(pairs), limit)
    return _Cells([person for person, _ in pairs], [day for _, day in pairs])


def _from_table(rows: pd.DataFrame | pa.Table | pa.RecordBatch, limit: int, place: str = "the rows") -> _Cells:
    _require_few_rows(len(rows), limit)
    if isinstance(rows, pd.DataFrame):
        # A float32 id must stay one, so that its lost digits are noticed.
        ids, dates = (list(rows.iloc[:, number].array) for number in _columns(list(rows.columns), place))
    else:
        ids, dates = (
            list(column.to_numpy(False)) if pa.types.is_floating(column.type) else column.to_pylist()
            for column in map(rows.column, _columns(rows.column_names, place))
        )
    return _Cells(ids, dates, place)


def _from_file(file: Path, limit: int) -> _Cells:
    place = str(file)
    try:
        with pa.input_stream(place) as stream:
            content = stream.read(len(_PARQUET))
            if content == _PARQUET:
                table = pq.ParquetFile(place)
                _require_few_rows(table.metadata.num_rows, limit)
                names = table.schema_arrow.names
                return _from_table(table.read([names[number] for number in _columns(names, place)]), limit, place)
            content += stream.read(_MAX_BYTES)
    except (OSError, pa.ArrowException):
        raise InputError(f"{place} cannot be read. Give a text or Parquet file of people and dates.") from None
    if content.startswith((_ZIP, _OLD_EXCEL)):
        raise InputError(f"{place} is a workbook or an archive. Save the table as CSV.")
    if len(content) > _MAX_BYTES:
        raise InputError(f"{place} is larger than {_MAX_BYTES // 2**20} MB. Keep only its people and dates.")
    return _from_text(text_of(content), limit, place)


def _from_text(text: str, limit: int, place: str) -> _Cells:
    layout = find_layout(text, (*_IDS, *_DATES), place)
    columns, width = _columns(layout.columns, place), len(layout.columns)
    ids, dates, lines = [], [], []
    above: list[list[str]] = []
    for line, row in islice(layout.rows(text, place), limit + 1):
        if any(row[width:]):
            raise InputError(f"Line {line} of {place} has more cells than the header. Quote a cell with a separator.")
        person, day = (row[number] if number < len(row) else "" for number in columns)
        ids.append(person)
        dates.append(day)
        lines.append(line)
        above += [row] if len(above) < 100 else []
    _require_few_rows(len(ids), limit)
    if layout.is_cut_short(text[-(2**16) :], above[:-1]):
        raise InputError(cut_short(place))
    return _Cells(ids, dates, place, lines)


def _columns(header: Sequence[Any], place: str) -> tuple[int, int]:
    """Where the person and the date are. Two columns with other names are those, in that order."""
    names = column_names(map(str, header), (*_IDS, *_DATES), place)
    people, days = ([names.index(name) for name in known if name in names] for known in (_IDS, _DATES))
    if len(names) == 2:
        return (1, 0) if people == [1] or days == [0] else (0, 1)
    if len(people) != 1 or not days:
        raise InputError(
            f"Among the columns of {place}, one must be named person_id or subject_id, and one index_date, "
            "cohort_start_date or date. Rename them."
        )
    return people[0], days[0]


def _read(cells: _Cells, values: Sequence[Any], read: Callable[[Any], Any], what: str) -> list[Any]:
    found = list(map(read, values))
    if faults := [number for number, value in enumerate(found) if value is None]:
        first = f"Line {cells.lines[faults[0]]}" if cells.lines else f"Row {faults[0] + 1}"
        others = f" Nor have {len(faults) - 1:,} more." if faults[1:] else ""
        raise InputError(f"{first} of {cells.place} has no {what}.{others} Mend them or leave them out.")
    return found


def _day(value: Any, days: dict[str, date | None]) -> date | None:
    if isinstance(value, str):
        return days[value.strip()]
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[D]").item()
    if not isinstance(value, date) or value is pd.NaT:
        return None
    return value.date() if isinstance(value, datetime) else value
