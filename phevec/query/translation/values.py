"""Typed expressions, and the conversions between types on which Spark, in ANSI mode, and DuckDB agree."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

from sqlglot import exp

from phevec.query.statements import SparkAsWritten


class NeedsSpark(Exception):
    """Its message completes "Spark runs this statement, because". It is logged, so it holds no value."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise NeedsSpark(reason)


class Type(NamedTuple):
    name: str
    """DuckDB's."""
    fields: tuple["Field", ...] = ()
    """Those of a struct, the element of a list, or the key and value of a map."""

    @property
    def element(self) -> "Type":
        return self.fields[-1].type

    @property
    def sql(self) -> str:
        return f"{self.element.sql}[]" if self.name == "LIST" else self.name


class Field(NamedTuple):
    name: str
    """Spark's name for it, or empty if that is not known."""
    type: Type


class Value(NamedTuple):
    sql: str
    """DuckDB's."""
    type: Type
    name: str = ""
    """What Spark calls a column of it, or empty if that is not known."""
    constant: Any = None


NULL, BOOLEAN, INT, BIGINT, FLOAT, DOUBLE = map(Type, ("NULL", "BOOLEAN", "INTEGER", "BIGINT", "FLOAT", "DOUBLE"))
STRING, DATE, TIMESTAMP, BINARY = map(Type, ("VARCHAR", "DATE", "TIMESTAMPTZ", "BLOB"))
DECIMAL = Type("DECIMAL")
"""Only ever a literal's type. The engines give the results of decimals other precisions."""

WHOLE = (INT, BIGINT)
NUMBERS = (*WHOLE, DECIMAL, FLOAT, DOUBLE)
KEYS = (BOOLEAN, *WHOLE, STRING, DATE, TIMESTAMP)
"""What rows may be grouped by. Of doubles, Spark would merge -0.0 into 0.0."""
ORDERED = (*KEYS, DOUBLE)

_DECLARED = {"INT": INT, "TEXT": STRING, "TIMESTAMPTZ": TIMESTAMP, "BINARY": BINARY}
_DECLARED |= {kind.name: kind for kind in (BOOLEAN, BIGINT, FLOAT, DOUBLE, DATE)}
# Spark reads more spellings than these, and is left to do so.
_SPELLINGS: dict[Type, tuple[str, Callable[[str], Any]]] = {
    INT: (r"-?[0-9]{1,9}", int),
    BIGINT: (r"-?[0-9]{1,18}", int),
    DOUBLE: (r"-?[0-9]+(\.[0-9]+)?([eE]-?[0-9]+)?|NaN|-?Infinity", float),
    DATE: (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", date.fromisoformat),
    BOOLEAN: ("true|false", lambda text: text == "true"),
}


def type_of(node: exp.Expr) -> Type:
    name = node.this.name
    if name == "STRUCT":
        return Type(name, tuple(Field(field.name, type_of(field.args["kind"])) for field in node.expressions))
    if name in ("ARRAY", "MAP"):
        return Type(name.replace("ARRAY", "LIST"), tuple(Field("", type_of(part)) for part in node.expressions))
    require(name in _DECLARED and not node.expressions, f"it uses the type {name}")
    return _DECLARED[name]


@cache
def declared_type(text: str) -> Type:
    return type_of(exp.DataType.build(text, dialect=SparkAsWritten))


def list_of(element: Type) -> Type:
    return Type("LIST", (Field("", element),))


def quoted(text: str, mark: str = "'") -> str:
    return f"{mark}{text.replace(mark, mark * 2)}{mark}"


def literal(constant: Any) -> Value:
    """With the type that Spark gives the same Python value."""
    if constant is None:
        return Value("NULL", NULL)
    if isinstance(constant, Decimal):
        require(constant.is_finite() and len(f"{constant:f}") <= 18, "it has a long decimal")
        return Value(f"({constant:f})", DECIMAL, constant=constant)
    kind = {bool: BOOLEAN, int: INT, float: DOUBLE, str: STRING, date: DATE}.get(type(constant), NULL)
    require(kind != NULL, f"a parameter is of the type {type(constant).__name__}")
    require(kind != STRING or "\0" not in constant, "a text holds a null character")
    if kind == INT and not -(2**31) <= constant < 2**31:
        require(-(2**63) <= constant < 2**63, "it has a long decimal")
        kind = BIGINT
    return Value(f"CAST({quoted(str(constant))} AS {kind.sql})", kind, constant=constant)


def converted(value: Value, kind: Type) -> Value:
    """Widen a number, read a constant text, or give a null its type."""
    if value.type == kind or (value.type == NULL and kind.name in ("STRUCT", "LIST") and kind != list_of(FLOAT)):
        return value._replace(type=kind)
    if value.type == STRING and value.constant is not None and kind in _SPELLINGS:
        pattern, read = _SPELLINGS[kind]
        with suppress(ValueError):
            if re.fullmatch(pattern, value.constant):
                return converted(literal(read(value.constant)), kind)._replace(name=value.name)
    if value.type == DECIMAL and kind == DOUBLE:
        return literal(float(value.constant) + 0.0)._replace(name=value.name)
    is_wider = (value.type, kind) == (INT, BIGINT) or (value.type in (*WHOLE, FLOAT) and kind == DOUBLE)
    require(is_wider or value.type == NULL, f"it converts {value.type.name} to {kind.name}")
    return Value(f"CAST({value.sql} AS {kind.sql})", kind, value.name)


def alike(values: Sequence[Value]) -> list[Value]:
    """With one type, as the branches of a CASE or of a UNION need."""
    kinds = {value.type for value in values} - {NULL} or {NULL}
    if len(kinds) > 1 and kinds <= set(NUMBERS):
        kinds = {DOUBLE if kinds & {FLOAT, DOUBLE} else DECIMAL if DECIMAL in kinds else BIGINT}
    require(DECIMAL not in kinds, "it computes with decimals")
    require(len(kinds) == 1, f"it mixes {' and '.join(sorted(kind.name for kind in kinds))}")
    return [converted(value, *kinds) for value in values]


def comparable(values: Sequence[Value]) -> list[Value]:
    """Spark reads a text as the type that it is compared with."""
    kinds = {value.type for value in values} - {NULL}
    if DECIMAL in kinds and kinds <= {DECIMAL, *WHOLE}:
        return list(values)
    if STRING in kinds and len(kinds) == 2:
        (other,) = kinds - {STRING}
        values = [converted(v, BIGINT if other == INT else other) if v.type == STRING else v for v in values]
    found = alike(values)
    require(found[0].type in (*ORDERED, NULL), f"it compares {found[0].type.name}")
    return found
