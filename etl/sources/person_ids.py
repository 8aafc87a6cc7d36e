"""The people whom a request names, on the command line or in a file."""

import codecs
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from phevec.errors import InputError
from phevec.etl.sources.text_table import TextLayout, decode, find_layout

MAX_PEOPLE = 1_000_000
_ID = re.compile(r"([+-]?\d{1,19})(?:\.0+)?")
_AROUND = " \t\xa0,;\"'"
_COLUMNS = ("person_id", "subject_id")


def read_person_ids(given: Iterable[int | str], file: str | Path | None, undone: str) -> list[int]:
    """Those in `given` and then in `file`, each once. `undone` ends an error, and says what did not happen."""
    cells = [(str(value), f"Id number {place}") for place, value in enumerate(given, 1)]
    ids: dict[int, None] = {}
    for text, place in [*cells, *(_cells(Path(file).expanduser()) if file else ())]:
        if (person_id := read_id(text)) is None:
            raise InputError(f"{place} is not one person_id, a whole number of up to 19 digits. {undone}")
        ids[person_id] = None
    if not 0 < len(ids) <= MAX_PEOPLE:
        raise InputError(f"Name between 1 and {MAX_PEOPLE:,} people, as arguments or with --file.")
    return list(ids)


def read_id(text: str) -> int | None:
    found = _ID.fullmatch(text.strip(_AROUND))
    return int(found[1]) if found and -(2**63) <= int(found[1]) < 2**63 else None


def id_of(value: object) -> int | None:
    """From a cell of any type."""
    if isinstance(value, float | np.floating):
        # From here on, a float stands for several whole numbers.
        return int(value) if value.is_integer() and abs(np.spacing(value)) <= 1 else None
    return read_id(str(value))


def text_of(content: bytes) -> str:
    return decode(content, "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8")


def _cells(file: Path) -> Iterator[tuple[str, str]]:
    """One id a line, or a table's column of ids. Only a header and its titles are skipped: no request may be lost."""
    try:
        content = file.read_bytes()
    except OSError:
        raise InputError(f"{file} cannot be read. Give a text file with one person_id per line.") from None
    text = text_of(content)
    if (layout := _layout(text, file)) is None:
        lines = enumerate(text.splitlines(), 1)
        yield from ((line, f"Line {number} of {file}") for number, line in lines if line.strip(_AROUND))
        return
    column, *others = (number for number, name in enumerate(layout.columns) if name in _COLUMNS)
    if others:
        raise InputError(f"{file} has both person_id and subject_id. Remove or rename one.")
    for number, row in layout.rows(text, str(file)):
        # A cell beyond the header means a stray separator, which may have cut an id in two.
        is_whole = column < len(row) and not any(row[len(layout.columns) :])
        yield row[column] if is_whole else "", f"Line {number} of {file}"


def _layout(text: str, file: Path) -> TextLayout | None:
    """None where there is no header above the first id."""
    try:
        layout = find_layout(text, _COLUMNS, str(file))
    except InputError:
        return None
    return None if any(_ID.fullmatch(cell.strip(_AROUND)) for line in layout.preamble for cell in line[:1]) else layout
