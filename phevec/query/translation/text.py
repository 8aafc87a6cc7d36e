"""Write values on DuckDB as Spark would: as a cast to a string, and as JSON."""

import json
from collections.abc import Iterable

from phevec.query.translation import values
from phevec.query.translation.values import Type, Value, quoted, require

_TEXT = {
    **dict.fromkeys((values.NULL, values.BOOLEAN, *values.WHOLE, values.STRING), "CAST({0} AS VARCHAR)"),
    **dict.fromkeys((values.FLOAT, values.DOUBLE), "java_number({0})"),
    values.DATE: "CAST(four_digit_year({0}) AS VARCHAR)",
    values.TIMESTAMP: "CAST(CAST({0} AS TIMESTAMP) AS VARCHAR)",
    values.BINARY: "hex({0})",
}
_JSON = _TEXT | {
    **dict.fromkeys((values.FLOAT, values.DOUBLE), "json_number({0})"),
    values.STRING: "CAST(to_json({0}) AS VARCHAR)",
    values.DATE: """'"' || four_digit_year({0}) || '"'""",
    values.TIMESTAMP: """strftime(CAST({0} AS TIMESTAMP), '"%Y-%m-%dT%H:%M:%S.%gZ"')""",
    values.BINARY: """'"' || base64({0}) || '"'""",
}


def as_text(value: Value) -> str:
    """As `phevec sql` prints it, which is JSON for a list, a map or a struct."""
    return _TEXT[value.type].format(value.sql) if value.type in _TEXT else _json(value.sql, value.type)


def as_json_object(members: Iterable[Value]) -> str:
    pairs = (
        f"{quoted(json.dumps(member.name, ensure_ascii=False) + ':')} || {_member(member.sql, member.type)}"
        for member in members
    )
    return f"'{{' || concat_ws(',', {', '.join(pairs)}) || '}}'"


def _member(sql: str, kind: Type) -> str:
    return f"coalesce({_json(sql, kind)}, 'null')"


def _json(sql: str, kind: Type) -> str:
    if kind in _JSON:
        return _JSON[kind].format(sql)
    require(kind.fields, "it computes with decimals")
    if kind.name == "STRUCT":
        members = (Value(f"struct_extract({sql}, {quoted(name)})", inner, name) for name, inner in kind.fields)
        return f"CASE WHEN {sql} IS NOT NULL THEN {as_json_object(members)} END"
    if kind.name == "LIST":
        items, item, brackets = sql, _member("item", kind.element), "[]"
    else:
        items, brackets = f"map_entries({sql})", "{}"
        item = f"{_json('item.key', values.STRING)} || ':' || {_member('item.value', kind.element)}"
    return f"'{brackets[0]}' || array_to_string(list_transform({items}, lambda item: {item}), ',') || '{brackets[1]}'"
