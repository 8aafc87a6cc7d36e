"""Find the separator and the header of a table that was saved as text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from phevec.errors import InputError

_SEPARATORS = ",\t;|"
_TITLE_LINES = 50


@dataclass(frozen=True)
class Layout:
    separator: str
    quoted: bool
    """False where a quotation mark is a character like any other."""
    line_end: str
    """A line feed, with or without a carriage return before it, or else a carriage return alone."""
    columns: tuple[str, ...]
    preamble: tuple[tuple[str, ...], ...]
    """The cells of each line down to the header, which is the last."""

    def rows(self, text: str, place: str) -> Iterator[tuple[int, list[str]]]:
        """The line number and the trimmed cells of each row below the header that is not empty."""
        lines = list(io.StringIO(text, newline=None))[len(self.preamble) :]
        reader = _reader(lines, self.separator, self.quoted)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) and cells != [cell.strip() for cell in self.preamble[-1]]:
                    yield len(self.preamble) + reader.line_num, cells
        except csv.Error:
            raise InputError(unclosed_quote(place)) from None


def unclosed_quote(place: str) -> str:
    return (
        f"{place} has a quotation mark that is not closed, and would swallow the rows after it. "
        "Export it again with such cells quoted and their quotation marks doubled."
    )


def decode(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")


def column_names(cells: Iterable[str], known: Collection[str], place: str) -> tuple[str, ...]:
    """A header in lower case with underscores. Blank and repeated names that nobody reads are numbered."""
    names: list[str] = []
    for cell in cells:
        name = _plain(cell)
        if name in names and name in known:
            raise InputError(f"{place} has two columns named {name}. Remove or rename one.")
        names.append(name if name and name not in names else f"column {len(names) + 1}")
    return tuple(names)


def find_layout(text: str, known: Collection[str], place: str, *, athena: bool = False) -> Layout:
    """The header is the first line that names the most `known` columns. `athena`: tabs mean that nothing is quoted."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n", _TITLE_LINES)[:_TITLE_LINES]
    lines = [line[: csv.field_size_limit()] for line in lines]
    tables: dict[str, list[list[str]]] = {
        separator: [next(_reader([line], separator, True), []) for line in lines] for separator in _SEPARATORS
    }
    matches = {
        (number, separator): len({_plain(cell) for cell in tables[separator][number]} & set(known))
        for number in range(len(lines))
        for separator in _SEPARATORS
    }
    number, separator = max(matches, key=lambda choice: (matches[choice], len(tables[choice[1]][choice[0]])))
    if not matches[number, separator]:
        # The first line is not shown: without a header it is somebody's record.
        raise InputError(
            f"{place} has no header that names any of {', '.join(known)}. "
            "Save it as UTF-8 text with a header row, separated by commas, tabs, semicolons or bars."
        )
    preamble = tables[separator][: number + 1]
    quoted = not (athena and separator == "\t" and '"' not in lines[number])
    line_end = "\r" if text.count("\r") > 2 * text.count("\n") else "\n"
    return Layout(separator, quoted, line_end, column_names(preamble[-1], known, place), tuple(map(tuple, preamble)))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _reader(lines: list[str], separator: str, quoted: bool) -> Any:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
