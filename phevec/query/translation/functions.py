"""Spark's built-in functions on DuckDB. Each takes its translated arguments, and refuses types that no test covers."""

from collections.abc import Callable, Sequence
from functools import partial

from phevec.query.translation import values
from phevec.query.translation.text import as_text
from phevec.query.translation.values import BIGINT, BOOLEAN, DATE, DOUBLE, FLOAT, INT, STRING, Type, Value, require

Function = Callable[[Sequence[Value]], Value]

WINDOW = "\0window"
"""Marks the place in an aggregate's SQL for its FILTER or OVER clause."""

_ARGUMENTS = "a function has arguments of other types or number"


def cast(kind: Type, arguments: Sequence[Value]) -> Value:
    require(len(arguments) == 1, _ARGUMENTS)
    value = arguments[0]._replace(name="")
    require(kind in (BOOLEAN, *values.WHOLE, DOUBLE, STRING, DATE), f"it converts to {kind.name}")
    if kind == STRING and value.type in values.ORDERED:
        return Value(as_text(value), kind)
    if kind in values.WHOLE and value.type in (BIGINT, DOUBLE):
        # DuckDB would round.
        return Value(f"CAST(trunc({value.sql}) AS {kind.sql})", kind)
    return values.converted(value, kind)


def _int_of_digits(arguments: Sequence[Value]) -> Value:
    is_text = len(arguments) == 1 and "split_part" in arguments[0].sql and arguments[0].type == STRING
    return Value(f"CAST({arguments[0].sql} AS INTEGER)", INT) if is_text else cast(INT, arguments)


def concat(arguments: Sequence[Value]) -> Value:
    require(arguments, _ARGUMENTS)
    return Value(f"({' || '.join(cast(STRING, [value]).sql for value in arguments)})", STRING)


def _typed(template: str, result: Type | None, *parameters: Type | tuple[Type, ...] | str) -> Function:
    """An argument is converted to its parameter's type, or must be one of its types, or its kind such as LIST.

    With no `result`, the function gives the type of its first argument.
    """

    def fitted(value: Value, parameter: Type | tuple[Type, ...] | str) -> Value:
        if isinstance(parameter, Type):
            return values.converted(value, parameter)
        fits = parameter in (value.type.name, "ANY") if isinstance(parameter, str) else value.type in parameter
        require(fits, _ARGUMENTS)
        return value

    def call(arguments: Sequence[Value]) -> Value:
        require(len(arguments) == len(parameters), _ARGUMENTS)
        given = list(map(fitted, arguments, parameters))
        return Value(template.format(*(value.sql for value in given), window=WINDOW), result or given[0].type)

    return call


def _one_of(name: str, arguments: Sequence[Value]) -> Value:
    require(len(arguments) > 1, _ARGUMENTS)
    given = values.alike(arguments)
    require(name == "coalesce" or given[0].type in values.KEYS, _ARGUMENTS)
    return Value(f"{name}({', '.join(value.sql for value in given)})", given[0].type)


def _if(arguments: Sequence[Value]) -> Value:
    require(len(arguments) == 3 and arguments[0].type == BOOLEAN, _ARGUMENTS)
    then, otherwise = values.alike(arguments[1:])
    return Value(f"CASE WHEN {arguments[0].sql} THEN {then.sql} ELSE {otherwise.sql} END", then.type)


def _sum(arguments: Sequence[Value]) -> Value:
    kind = DOUBLE if [value.type for value in arguments] == [DOUBLE] else BIGINT
    return _typed(f"CAST(sum({{0}}){{window}} AS {kind.sql})", kind, (*values.WHOLE, DOUBLE))(arguments)


def _round(arguments: Sequence[Value]) -> Value:
    """Spark rounds the printed digits, so 1.005 becomes 1.01."""
    digits = [value.constant if value.type == INT else None for value in arguments[1:]] or [0]
    require(len(digits) == 1 and digits[0] in range(7), _ARGUMENTS)
    rounded = f"round(CAST(CAST({{0}} AS VARCHAR) AS DECIMAL(38, 24)), {digits[0]})"
    template = f"CASE WHEN abs({{0}}) < 1e-7 THEN 0 ELSE CAST(CAST({rounded} AS VARCHAR) AS DOUBLE) END"
    return _typed(template, DOUBLE, (DOUBLE,))(arguments[:1])


def _substring(arguments: Sequence[Value]) -> Value:
    require(all(value.type == INT and (value.constant or 0) > 0 for value in arguments[1:]), _ARGUMENTS)
    return _typed("substring({0}, {1}, {2})", STRING, STRING, INT, INT)(arguments)


def _struct(arguments: Sequence[Value]) -> Value:
    fields = tuple(values.Field(value.name or f"col{n}", value.type) for n, value in enumerate(arguments, 1))
    members = (f"{values.quoted(field.name)}: {value.sql}" for field, value in zip(fields, arguments, strict=True))
    return Value(f"{{{', '.join(members)}}}", Type("STRUCT", fields))


def _collect_list(arguments: Sequence[Value]) -> Value:
    return _typed("coalesce(list({0}){window}, [])", values.list_of(arguments[0].type), "ANY")(arguments)


CASTS: dict[str, Function] = {
    name: partial(cast, kind)
    for name, kind in {"int": INT, "bigint": BIGINT, "double": DOUBLE, "string": STRING, "date": DATE}.items()
}
SCALARS: dict[str, Function] = {
    **CASTS,
    **{name: partial(_one_of, name) for name in ("coalesce", "least", "greatest")},
    **{name: _typed(f"CAST({name}({{0}}) AS INTEGER)", INT, DATE) for name in ("year", "month", "day")},
    **{name: _typed(f"CAST({name}({{0}}) AS BIGINT)", BIGINT, (DOUBLE,)) for name in ("floor", "ceil")},
    **{name: _typed(f"{name}(latin({{0}}))", STRING, STRING) for name in ("lower", "upper")},
    **dict.fromkeys(("size", "array_size"), _typed("CAST(len({0}) AS INTEGER)", INT, "LIST")),
    **dict.fromkeys(("substr", "substring"), _substring),
    "abs": _typed("abs({0})", None, (*values.WHOLE, DOUBLE)),
    "array_contains": _typed(
        "CASE WHEN list_contains({0}, {1}) THEN true WHEN list_count({0}) = len({0}) THEN list_contains({0}, {1}) END",
        BOOLEAN,
        (values.list_of(STRING),),
        (STRING,),
    ),
    "concat": concat,
    "date_add": _typed("({0} + {1})", DATE, DATE, (INT,)),
    "datediff": _typed("CAST({0} - {1} AS INTEGER)", INT, DATE, DATE),
    "exp": _typed("strict_exp({0})", DOUBLE, DOUBLE),
    "if": _if,
    "length": _typed("CAST(length({0}) AS INTEGER)", INT, STRING),
    "replace": _typed("replace({0}, {1}, {2})", STRING, STRING, STRING, STRING),
    "round": _round,
    "sqrt": _typed("sqrt({0})", DOUBLE, DOUBLE),
    "trim": _typed("trim({0}, ' ')", STRING, STRING),
}
# On either engine, the last digits of a sum of doubles depend on the order in which the rows arrive.
AGGREGATES: dict[str, Function] = {
    "avg": _typed("(CAST(sum({0}){window} AS DOUBLE) / count({0}){window})", DOUBLE, (*values.WHOLE, DOUBLE)),
    "count": _typed("count({0}){window}", BIGINT, "ANY"),
    "count_if": _typed("count(CASE WHEN {0} THEN 1 END){window}", BIGINT, (BOOLEAN,)),
    "max": _typed("max({0}){window}", None, values.ORDERED),
    "min": _typed("min({0}){window}", None, values.ORDERED),
    "sum": _sum,
}
RANKS: dict[str, Function] = {
    name: _typed(f"CAST({name}(){{window}} AS INTEGER)", INT) for name in ("row_number", "rank", "dense_rank")
}
FOR_USERS = SCALARS | AGGREGATES | RANKS

NAMED_AS_CALLED = {
    *("avg", "count", "count_if", "max", "min", "sum", "abs", "coalesce", "least", "greatest", "length"),
    *("lower", "upper", "year", "month", "day", "size", "datediff", "date_add"),
}
"""Spark names a column of one of these by the call, as in `max(year_of_birth)`."""

# These agree with Spark only as the files in sql/ use them: with no null in a struct, and no tie that matters.
FOR_LIBRARY: dict[str, Function] = FOR_USERS | {
    "array": _typed("[]", values.NULL),
    "collect_list": _collect_list,
    "concat_ws": _typed("concat_ws({0}, {1}, {2}, {3})", STRING, STRING, STRING, BIGINT, BIGINT),
    "first": _typed("first({0}){window}", None, "ANY"),
    "float": _typed("CAST({0} AS FLOAT)", FLOAT, DOUBLE),
    "int": _int_of_digits,
    "max": _typed("max({0}){window}", None, "ANY"),
    "max_by": _typed("arg_max({0}, {1}){window}", None, "ANY", "ANY"),
    "nanvl": _typed("CASE WHEN isnan({0}) THEN {1} ELSE {0} END", DOUBLE, DOUBLE, DOUBLE),
    "pmod": _typed("(({0} % {1} + {1}) % {1})", BIGINT, BIGINT, BIGINT),
    "raise_error": _typed("error({0})", values.NULL, STRING),
    "sort_array": _typed("list_sort({0})", None, "LIST"),
    "split_part": _typed("split_part({0}, {1}, {2})", STRING, STRING, STRING, INT),
    "struct": _struct,
    "try_divide": _typed("({0} / nullif({1}, 0))", DOUBLE, DOUBLE, DOUBLE),
    "xxhash64": lambda arguments: Value(f"xxhash64({', '.join(value.sql for value in arguments)})", BIGINT),
}
