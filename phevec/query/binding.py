"""Write parameters into a statement as constants. With Delta's extension, Spark Connect 4.1 binds none."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np

from phevec.errors import InputError
from phevec.query.statements import Parameters, marker_places
from phevec.warehouse.table import literal


def with_constants(statement: str, parameters: Parameters) -> str:
    for start, name in reversed(marker_places(statement)):
        if name in parameters:
            # The brackets keep a minus sign, or a string, from joining what stands beside it.
            statement = f"{statement[:start]}({_constant(name, parameters[name])}){statement[start + len(name) + 1 :]}"
    return statement


def _constant(name: str, value: object) -> str:
    match value.tolist() if isinstance(value, np.generic | np.ndarray) else value:
        case None:
            return "NULL"
        case bool() | int() as number:
            return str(number)
        case float() as number:
            return f"CAST('{number!r}' AS double)"
        case Decimal() as number if number.is_finite():
            return f"{number:f}BD"
        case str() as text:
            return literal(text)
        case bytes() as content:
            return f"X'{content.hex()}'"
        case datetime() as moment:
            return f"TIMESTAMP'{moment.astimezone().isoformat()}'"
        case date() as day:
            return f"DATE'{day}'"
        case list() | tuple() as values:
            return f"array({', '.join(_constant(name, one) for one in values)})"
    raise InputError(f"The parameter :{name} is a {type(value).__name__}. Give a number, text, a date or a list.")
