"""Find the separator and the header of a table that was saved as text."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from phevec.errors import InputError

_SEPARATORS = ",\t;|"
_TITLE_LINES = 50
_LINES_IN_A_ROW = 200
# What a database's client prints below the rows, and the end-of-file mark of DOS.
_FOOTER = re.compile(r"[\s\x1a]*(\(?\d+ rows?\b[\w .]*\)?|completion time.*)?\s*", re.IGNORECASE)
_HALF_A_DATE = re.compile(r"\d{1,4}|\d{4}-\d{0,2}|\d{4}-\d\d-\d?")


@dataclass(frozen=True)
class TextLayout:
    separator: str
    quoted: bool
    """False where a quotation mark is a character like any other."""
    line_end: str
    """A line feed, with or without a carriage return before it, or else a carriage return alone."""
    columns: tuple[str, ...]
    preamble: tuple[tuple[str, ...], ...]
    """The cells of each line down to the header, which is the last."""

    def rows(self, text: str | Iterable[str], place: str) -> Iterator[tuple[int, list[str]]]:
        """The line number and the trimmed cells of each row below the header that is not empty. `text` may be lines."""
        lines = islice(io.StringIO(text, newline=None) if isinstance(text, str) else text, len(self.preamble), None)
        reader, header = _reader(lines, self.separator, self.quoted), [cell.strip() for cell in self.preamble[-1]]
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) and cells != header:
                    yield len(self.preamble) + reader.line_num, cells
        except csv.Error:
            raise InputError(unclosed_quote(place)) from None

    def is_cut_short(self, tail: str, above: Sequence[Sequence[str]]) -> bool:
        """Whether text that ends in `tail` stops in the middle of a row. `above` are some whole rows of it."""
        lines = list(io.StringIO(tail, newline=None))[-_LINES_IN_A_ROW:]
        if not lines or lines[-1].endswith("\n") or _FOOTER.fullmatch(lines[-1]):
            return False
        # Some exports leave out a row's last cells where they are empty.
        width = min([len(self.columns), *(len(row) for row in above if len(row) > 1)])
        for start in reversed(range(len(lines))):
            # A quotation mark that is still open would take the added line into its cell.
            rows = list(_reader([*lines[start:-1], lines[-1] + "\n", "\n"], self.separator, self.quoted))
            if rows[1:] == [[]] and len(rows[0]) >= width:
                is_date = re.search("_date(time)?$", self.columns[: len(rows[0])][-1])
                padded = all(re.fullmatch(r"(\d{4}-\d\d-\d\d.*)?", row[-1]) for row in above)
                return bool(is_date and padded and _HALF_A_DATE.fullmatch(rows[0][-1]))
        return True


def cut_short(place: str) -> str:
    return f"{place} is cut short: it stops in the middle of a row. Copy or export it again."


def unclosed_quote(place: str) -> str:
    return (
        f"{place} has a quotation mark that is not closed, and would swallow the rows after it. "
        "Export it again with such cells quoted and their quotation marks doubled."
    )


def decode(content: bytes, encoding: str = "utf-8") -> str:
    return content.decode(encoding, errors="replace").removeprefix("\ufeff")


def column_names(cells: Iterable[str], known: Collection[str], place: str) -> tuple[str, ...]:
    """A header in lower case with underscores. Blank and repeated names that nobody reads are numbered."""
    names: list[str] = []
    for cell in cells:
        name = _plain(cell, known)
        if name in names and name in known:
            raise InputError(f"{place} has two columns named {name}. Remove or rename one.")
        names.append(name if name and name not in names else f"column {len(names) + 1}")
    return tuple(names)


def find_layout(
    text: str, known: Collection[str], place: str, *, athena: bool = False, encoding: str = "UTF-8 text"
) -> TextLayout:
    """The header is the first line that names the most `known` columns. `athena`: tabs mean that nothing is quoted."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n", _TITLE_LINES)[:_TITLE_LINES]
    lines = [line[: csv.field_size_limit()] for line in lines]
    tables: dict[str, list[list[str]]] = {
        separator: [next(_reader([line], separator, True), []) for line in lines] for separator in _SEPARATORS
    }
    matches = {
        (number, separator): len({_plain(cell, known) for cell in tables[separator][number]} & set(known))
        for number in range(len(lines))
        for separator in _SEPARATORS
    }
    number, separator = max(matches, key=lambda choice: (matches[choice], len(tables[choice[1]][choice[0]])))
    if not matches[number, separator]:
        # The first line is not shown: without a header it is somebody's record.
        raise InputError(
            f"{place} has no header that names any of {', '.join(known)}. "
            f"Save it as {encoding} with a header row, separated by commas, tabs, semicolons or bars."
        )
    preamble = tables[separator][: number + 1]
    quoted = not (athena and separator == "\t" and '"' not in lines[number])
    line_end = "\r" if text.count("\r") > 2 * text.count("\n") else "\n"
    return TextLayout(
        separator, quoted, line_end, column_names(preamble[-1], known, place), tuple(map(tuple, preamble))
    )


def _plain(name: str, known: Collection[str]) -> str:
    """Hive and Impala put the table's name and a dot before the column's."""
    whole, last = (re.sub(r"[\W_]+", "_", text.lower()).strip("_") for text in (name, name.rpartition(".")[2]))
    return last if last in known and whole not in known else whole


def _reader(lines: Iterable[str], separator: str, quoted: bool) -> Any:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
