"""What `mlflow.pyfunc.load_model` returns: code lists in, the tables' vectors out."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from phevec.code_spelling import as_stored
from phevec.errors import InputError
from phevec.histories import TRAITS, UNKNOWN_TRAIT, Histories
from phevec.modeling.method import Vectors
from phevec.modeling.model import Model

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
        traits = people.reindex(columns=TRAITS).astype("string").fillna(UNKNOWN_TRAIT)
        return self.model.encode(Histories.from_arrow(pa.table(columns | traits.to_dict("list"))))

    def _codes(self, row: int, codes: Any) -> list[str]:
        if not pd.api.types.is_list_like(codes) or len(codes) == 0 or any(":" not in str(code) for code in codes):
            raise InputError(f"Row {row} needs a list of one or more codes with their vocabulary, as in ICD10CM:E11.9.")
        return [self._spelled(str(code)) for code in codes]

    def _spelled(self, code: str) -> str:
        """As the warehouse spells it. That matters for an unknown code too, which may be read as its parents."""
        return code if code in self._known else self._spelling.get(_plain(code)) or as_stored(code)


def _plain(code: str) -> str:
    return code.upper().replace(".", "").replace(" ", "")


def _dates(values: Any) -> list[date]:
    try:
        return [date.fromisoformat(str(value)[:10]) for value in values]
    except (TypeError, ValueError):
        raise InputError("A date is missing or unreadable. Give dates, or text of the form 2020-12-31.") from None


def _load_pyfunc(path: str) -> CodeListEncoder:
    return CodeListEncoder(Model.load(Path(path)))
