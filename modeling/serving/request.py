"""Histories as a caller sends them to a served model. An error names the row and the column, and never a value."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd

from phevec.code_spelling import LABS, SEX_WORDS, as_stored
from phevec.errors import InputError
from phevec.histories import TRAITS
from phevec.modeling.model import Model
from phevec.modeling.vocabulary import Vocabulary
from phevec.units import LARGEST_RESULT, NO_RESULT, unit_name

HISTORY_COLUMNS: dict[str, Any] = {
    "codes": ["string"],
    "dates": ["string"],
    "birth_date": "string",
    "sex": "string",
    "index_date": "string",
    # MLflow refuses a list of whole numbers as doubles, and turns a null among strings into the word None.
    "values": ["any"],
    "units": ["any"],
    **dict.fromkeys(TRAITS, "string"),
    "vocabulary": "string",
}
"""In the order that `spark_udf` takes unnamed columns."""
EXAMPLE = {
    "codes": ["ICD10CM:E11.9", "ICD10CM:I10", "LAB:3004410.HIGH"],
    "dates": ["2018-01-01", "2019-01-01", "2019-01-01"],
    "birth_date": "1960-01-01",
    "sex": "female",
    "index_date": "2020-01-01",
    "values": [None, None, 8.0],
    "units": [None, None, "%"],
}
"""Made up, and the same for every model."""

_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ].*)?|(\d{8})")
_NOTHING = ("", "None", "nan", "NaT", "<NA>")


def vector_column(model: Model) -> dict[str, Any]:
    """The answer's, as in `person_embedding` or `person_feature`."""
    return {"features": {str: "float"}} if model.encoder.is_sparse else {"embedding": ["float"]}


def as_frame(data: Any, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A row for each person, with those of `columns` that anybody has, as text, lists and None.

    `data` is a frame, one record, records, a dictionary of columns, or lists of codes.
    """
    rows = _records(data)
    if not rows:
        raise InputError("There is nobody to encode. Give at least one row.")
    given = {name for row in rows for name in row}
    for name in given.difference(columns):
        for meant in get_close_matches(str(name).lower(), columns.keys() - given, 1, cutoff=0.85):
            raise InputError(
                f"The model needs the column {meant} spelled so, and would ignore the one that is like it."
            )
    cells = {
        name: [_cell(row.get(name), kind, number, name) for number, row in enumerate(rows)]
        for name, kind in columns.items()
        if name in given
    }
    if "codes" not in cells or any(codes is None for codes in cells["codes"]):
        raise InputError("Each row needs the column codes: a list such as ICD10CM:E11.9, ICD10CM:I10.")
    filled = {name: own for name, own in cells.items() if any(cell is not None for cell in own)}
    return pd.DataFrame({name: pd.Series(own, dtype=object) for name, own in filled.items()})


def _records(data: Any) -> list[Mapping[Any, Any]]:
    if isinstance(data, pd.DataFrame):
        return data.to_dict("records")
    if isinstance(data, Mapping):
        codes = _plain(data.get("codes"))
        if not (isinstance(codes, list) and codes and isinstance(_plain(codes[0]), list)):
            return [data]
        columns = {name: _plain(column) for name, column in data.items()}
        if any(not isinstance(column, list) or len(column) != len(codes) for column in columns.values()):
            raise InputError("The request's columns differ in length. Send its rows as dataframe_records.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if not pd.api.types.is_list_like(data):
        raise InputError("Give a frame or records with the column codes, or lists of codes.")
    return [row if isinstance(row, Mapping) else {"codes": row} for row in data]


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind == "M":
        return value.astype(str).tolist()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind != "M":
        return value.tolist()
    return list(value) if pd.api.types.is_list_like(value) and not isinstance(value, Mapping) else value


def _cell(value: Any, kind: Any, row: int, name: str) -> str | list[str | None] | None:
    value = _plain(value)
    if isinstance(value, list) and isinstance(kind, list):
        return list(map(_text, value))
    if isinstance(value, list | Mapping) or (isinstance(kind, list) and _text(value) is not None):
        raise InputError(f"Row {row} needs {'a list' if isinstance(kind, list) else 'one value'} in {name}.")
    return _text(value)


def _text(value: Any) -> str | None:
    # pandas makes floats of whole numbers that have a null among them.
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return None if text in _NOTHING else text


@dataclass(frozen=True)
class Row:
    """One row of `as_frame`. A column that it lacks gives None."""

    number: int
    cells: Mapping[str, Any]

    def refusal(self, fault: str) -> InputError:
        return InputError(f"Row {self.number} {fault}")

    def day(self, name: str) -> date | None:
        return self._day(self.cells.get(name), name)

    def beside(self, name: str, leader: str = "codes") -> list[str | None]:
        """A list that has one item for each of another's."""
        count, items = len(self.cells.get(leader) or ()), self.cells.get(name)
        if items and len(items) != count:
            raise self.refusal(f"has {name} and {leader} that differ in length. Give None where there is none.")
        return items or [None] * count

    def days(self, name: str, leader: str = "codes") -> list[date | None]:
        return [self._day(text, name) for text in self.beside(name, leader)]

    def known_days(self, name: str, leader: str = "codes") -> list[date]:
        days = [day for day in self.days(name, leader) if day]
        if len(days) < len(self.cells.get(leader) or ()):
            raise self.refusal(f"lacks one of its {name}. Give dates, or text of the form 2020-12-31.")
        return days

    def numbers(self, name: str, leader: str = "codes") -> list[float | None]:
        try:
            return [None if text is None else float(text) for text in self.beside(name, leader)]
        except ValueError:
            raise self.refusal(f"has a value that is no number in {name}. Give None in its place.") from None

    def _day(self, text: str | None, name: str) -> date | None:
        if text is None:
            return None
        if found := _DATE.fullmatch(text):
            with suppress(ValueError):
                return date.fromisoformat(found[1] or found[2])
        raise self.refusal(f"has an unreadable date in {name}. Give dates, or text of the form 2020-12-31.")


def rows_of(data: Any, columns: Mapping[str, Any]) -> list[Row]:
    return [Row(number, cells) for number, cells in enumerate(as_frame(data, columns).to_dict("records"))]


class Reader:
    """Reads a row's codes, results and traits as the warehouse has them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._known = {*vocabulary.tokens_of, *vocabulary.groups, *vocabulary.stand_ins}
        self._spelling = {_undotted(name): name for name in sorted(self._known)}
        self._levels = {name: {one.casefold(): one for one in own} for name, own in vocabulary.levels.items()}

    def codes(self, row: Row) -> list[str]:
        default = row.cells.get("vocabulary")
        if any(not code or not (default or ":" in code) for code in row.cells["codes"]):
            raise row.refusal("needs codes with their vocabulary, as in ICD10CM:E11.9, or the column vocabulary.")
        return [self._spelled(code if ":" in code else f"{default}:{code}") for code in row.cells["codes"]]

    def results(self, row: Row, codes: list[str]) -> tuple[list[float | None], list[str | None]]:
        """Each code's value and unit."""
        values = row.numbers("values")
        if any(one is not None and not code.startswith(f"{LABS}:") for code, one in zip(codes, values, strict=True)):
            raise row.refusal(f"has a value for a code that is no test. Write a test as {LABS}:3004410.HIGH.")
        values = [
            one if one is not None and one not in NO_RESULT and abs(one) < LARGEST_RESULT else None for one in values
        ]
        return values, [unit and unit_name(unit) for unit in row.beside("units")]

    def traits(self, row: Row) -> dict[str, str]:
        """Those that are given."""
        given = {name: row.cells[name] for name in TRAITS if row.cells.get(name)}
        found = {name: self._levels.get(name, {}).get(text.casefold(), text) for name, text in given.items()}
        for sex, words in SEX_WORDS.items():
            if re.fullmatch(words, given.get("sex", "").lower()):
                found["sex"] = sex
        return found

    def _spelled(self, code: str) -> str:
        """That matters for an unknown code too, which may be read as its parents."""
        if code in self._known:
            return code
        is_test = code.upper().startswith(f"{LABS}:") and code[len(LABS) + 1 :][:1].isdigit()
        return self._spelling.get(_undotted(code)) or (code.upper() if is_test else as_stored(code))


def _undotted(code: str) -> str:
    return code.upper().replace(".", "").replace(" ", "")
