"""What `mlflow.pyfunc.load_model` returns: code lists in, the tables' vectors out."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from phevec.code_spelling import LABS, as_stored
from phevec.errors import InputError
from phevec.histories import TRAITS, UNKNOWN_TRAIT, Histories
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model
from phevec.units import unit_name

_ANY_DAY = date(2000, 1, 1)


class CodeListEncoder:
    def __init__(self, model: Model) -> None:
        self.model = model
        vocabulary = model.vocabulary
        self._known = {*vocabulary.tokens_of, *vocabulary.groups, *vocabulary.stand_ins}
        self._spelling = {_plain(name): name for name in sorted(self._known)}

    def predict(self, model_input: pd.DataFrame | Sequence[Sequence[str]], params: Any = None) -> Vectors:
        """One vector per row.

        A row has `codes`, each `VOCABULARY:CODE`, and may have their `dates`, a `birth_date` and the person's traits.
        A test has its level, as in `code_event`. Its number and unit go in `values` and `units`, which hold None for
        other codes. With an `index_date`, the person is seen from that day, and later codes are an error.
        Codes without dates are read as one year's. Plain lists of codes are accepted too.
        """
        people = model_input if isinstance(model_input, pd.DataFrame) else pd.DataFrame({"codes": list(model_input)})
        required = ("codes", "dates", "birth_date") if self.model.encoder.reads_age else ("codes",)
        if missing := [name for name in required if name not in people]:
            raise InputError(f"{self.model.method} needs the column {', '.join(missing)}.")
        if people.empty:
            raise InputError("There is nobody to encode. Give at least one row.")
        codes = [self._codes(row, found) for row, found in enumerate(people["codes"])]
        dates = list(map(_dates, people["dates"])) if "dates" in people else [[_ANY_DAY] * len(c) for c in codes]
        if list(map(len, dates)) != list(map(len, codes)):
            raise InputError("A row's dates and codes differ in length. Give one date per code.")
        columns = {
            "person_id": range(len(people)),
            "birth_date": _dates(people["birth_date"]) if "birth_date" in people else [_ANY_DAY] * len(people),
            "dates": dates,
            "codes": codes,
        }
        if "values" in people:
            columns |= _results(people, codes)
        if "index_date" in people:
            columns["index_date"] = index_dates = _dates(people["index_date"])
            if "dates" not in people or any(max(own) > day for own, day in zip(dates, index_dates, strict=True)):
                raise InputError("With an index_date, every code needs a date on or before it. Leave later codes out.")
        traits = people.reindex(columns=TRAITS).astype("string").fillna(UNKNOWN_TRAIT)
        return self.model.encode(Histories.from_arrow(pa.table(columns | traits.to_dict("list"))))

    def _codes(self, row: int, codes: Any) -> list[str]:
        if not pd.api.types.is_list_like(codes) or len(codes) == 0 or any(":" not in str(code) for code in codes):
            raise InputError(f"Row {row} needs a list of one or more codes with their vocabulary, as in ICD10CM:E11.9.")
        return [self._spelled(str(code)) for code in codes]

    def _spelled(self, code: str) -> str:
        """As the warehouse spells it. That matters for an unknown code too, which may be read as its parents."""
        return code if code in self._known else self._spelling.get(_plain(code)) or as_stored(code)


def _results(people: pd.DataFrame, codes: list[list[str]]) -> dict[str, Any]:
    """The columns values and units. A row without tests may have None for either list."""
    values, units = [], []
    for row, (own, *given) in enumerate(zip(codes, *people.reindex(columns=["values", "units"]).T.values, strict=True)):
        absent: list[Any] = [None] * len(own)
        numbers, named = (list(one) if pd.api.types.is_list_like(one) else absent for one in given)
        if not len(own) == len(numbers) == len(named):
            raise InputError(f"Row {row} needs one of values and one of units per code. Give None where there is none.")
        try:
            values.append([None if pd.isna(number) else float(number) for number in numbers])
        except (TypeError, ValueError):
            raise InputError(f"Row {row} has a value that is no number. Give None in its place.") from None
        if any(one is not None and not code.startswith(f"{LABS}:") for code, one in zip(own, values[-1], strict=True)):
            raise InputError(f"Row {row} has a value for a code that is no test. Write a test as {LABS}:3004410.HIGH.")
        units.append([None if pd.isna(unit) else unit_name(str(unit)) for unit in named])
    return {"values": pa.array(values, pa.list_(pa.float64())), "units": pa.array(units, pa.list_(pa.string()))}


def _plain(code: str) -> str:
    return code.upper().replace(".", "").replace(" ", "")


def _dates(values: Any) -> list[date]:
    try:
        return [date.fromisoformat(str(value)[:10]) for value in values]
    except (TypeError, ValueError):
        raise InputError("A date is missing or unreadable. Give dates, or text of the form 2020-12-31.") from None


def _load_pyfunc(path: str) -> CodeListEncoder:
    return CodeListEncoder(Model.load(Path(path)))
