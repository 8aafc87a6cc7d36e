"""Translate one expression, finding its columns by Spark's rules."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from sqlglot import exp

from phevec.query import library
from phevec.query.statements import Parameters, parse
from phevec.query.translation import functions, values
from phevec.query.translation.functions import WINDOW
from phevec.query.translation.values import BOOLEAN, DOUBLE, STRING, NeedsSpark, Value, converted, require

_COMPARISONS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_ARITHMETIC: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
# DuckDB has a far quicker function for the fold in dot_product.sql, which adds the same doubles in the same order.
_DOT_PRODUCT = "aggregate(zip_with(a, b, (x, y) -> double(x) * y), 0D, (total, product) -> total + product)"


class ScopedColumn(NamedTuple):
    value: Value
    table: str = ""
    is_hidden: bool = False
    """The right copy of a USING column is found only through its table's name."""


@dataclass(frozen=True)
class Scope:
    """What the names in an expression can stand for."""

    parameters: Parameters
    arguments: Mapping[str, Value] | None = None
    """Those of the function whose file this is. None outside the files of sql/."""
    columns: Sequence[ScopedColumn] = ()
    outputs: Sequence[Value] = ()
    """The select list, which HAVING and ORDER BY can name."""
    subquery: Callable[[exp.Expr], Value] | None = None

    def find(self, name: str, table: str = "") -> list[Value]:
        named = (column for column in self.columns if column.value.name.lower() == name.lower())
        return [c.value for c in named if (c.table == table.lower() if table else not c.is_hidden)]

    def condition(self, node: exp.Expr) -> str:
        value = self.value(node)
        require(value.type == BOOLEAN, "a condition is not a truth value")
        return value.sql

    def value(self, node: exp.Expr) -> Value:
        match node:
            case exp.Column():
                return self._column([part.name for part in node.parts])
            case exp.Alias() | exp.PropertyEQ():
                name, inner = (node.alias, node.this) if isinstance(node, exp.Alias) else (node.name, node.expression)
                return self.value(inner)._replace(name=name)
            case exp.Paren():
                return self.value(node.this)
            case exp.Dot():
                return _member(self.value(node.this), node.name)
            case exp.Literal() | exp.Neg(this=exp.Literal(is_string=False)):
                return _literal(node)
            case exp.Null() | exp.Boolean():
                return values.literal(node.to_py())
            case exp.Placeholder():
                require(node.name in self.parameters, "a parameter has no value")
                return values.literal(self.parameters[node.name])
            case exp.DateStrToDate():
                return functions.cast(values.DATE, [self.value(node.this)])
            case exp.TryCast():
                return Value(f"TRY_CAST({self.value(node.this).sql} AS {(kind := values.type_of(node.to)).sql})", kind)
            case exp.Cast():
                return functions.cast(values.type_of(node.to), [self.value(node.this)])
            case exp.DPipe():
                return functions.concat([self.value(node.this), self.value(node.expression)])
            case exp.Neg():
                operand = self.value(node.this)
                require(operand.type in (*values.WHOLE, DOUBLE), f"it negates {operand.type.name}")
                return Value(f"(- {operand.sql})", operand.type)
            case exp.Add() | exp.Sub() | exp.Mul() | exp.Div() | exp.Mod():
                return _arithmetic(_ARITHMETIC[type(node)], self.value(node.this), self.value(node.expression))
            case exp.Case():
                return self._case(node)
            case exp.Subquery() if self.subquery:
                return self.subquery(node)
            case exp.Anonymous() | exp.Filter() | exp.Window():
                return self._call(node)
        return Value(f"({self._predicate(node)})", BOOLEAN)

    def sort_key(self, key: exp.Expr, sql: str | None = None) -> str:
        direction = (
            f"{'DESC' if key.args.get('desc') else 'ASC'} NULLS {'FIRST' if key.args['nulls_first'] else 'LAST'}"
        )
        return f"{sql or of_type(self.value(key.this), values.ORDERED).sql} {direction}"

    def bind(self, name: str, call: exp.Expr) -> "Scope":
        """The scope of an SQL function's body, for one call."""
        declared = {one.name: one for one in library.functions()[name].tree.this.expressions}
        given: dict[str, exp.Expr] = {}
        for place, argument in enumerate(call.expressions):
            is_named = isinstance(argument, exp.Kwarg)
            key = argument.this.name if is_named else next(iter(list(declared)[place:]), "")
            in_order = is_named or not any(isinstance(one, exp.Kwarg) for one in call.expressions[:place])
            require(in_order and key in declared and key not in given, f"{name} has other parameters")
            given[key] = argument.expression if is_named else argument
        arguments = {}
        for key, parameter in declared.items():
            default = parameter.find(exp.DefaultColumnConstraint)
            require(key in given or default, f"{name} has other parameters")
            arguments[key] = converted(self.value(given.get(key) or default.this), values.type_of(parameter.kind))
        return Scope({}, arguments)

    def _column(self, parts: list[str]) -> Value:
        found, path = self.find(parts[1], parts[0]) if parts[1:] else [], parts[1:]
        if not found:
            found, path = self.find(parts[0]), parts
            found += [value for value in self.outputs if value.name.lower() == parts[0].lower()]
            found = found or [value for key, value in (self.arguments or {}).items() if key == parts[0]]
        require(len({value.sql for value in found}) == 1, "a column's name is unknown or ambiguous")
        require(len(path) == 1 or self.arguments is not None, "it reads a field of a struct")
        value = found[0]._replace(name=path[0])
        for name in path[1:]:
            value = _member(value, name)
        return value

    def _predicate(self, node: exp.Expr) -> str:
        match node:
            case exp.And() | exp.Or():
                return f" {node.key} ".join(map(self.condition, node.flatten(unnest=False)))
            case exp.Not():
                return f"NOT {self.condition(node.this)}"
            case exp.Is(expression=exp.Null()):
                return f"{self.value(node.this).sql} IS NULL"
            case exp.Between():
                return "{} BETWEEN {} AND {}".format(*self._compared(node.this, node.args["low"], node.args["high"]))
            case exp.In() if self.subquery and (query := node.args.get("query")):
                one, many = self.value(node.this), self.subquery(query)
                require({one.type, many.type} <= set(values.WHOLE) or one.type == many.type, "IN mixes types")
                return f"{of_type(one, values.KEYS).sql} IN {many.sql}"
            case exp.In() if node.expressions:
                first, *others = self._compared(node.this, *node.expressions)
                return f"{first} IN ({', '.join(others)})"
            case exp.Like():
                text, pattern = (of_type(self.value(part), [STRING]) for part in (node.this, node.expression))
                require(pattern.constant is not None and "\\" not in pattern.constant, "a pattern may have an escape")
                return f"{text.sql} {'NOT ' * bool(node.args.get('negate'))}LIKE {pattern.sql}"
        if type(node) not in _COMPARISONS:
            raise NeedsSpark(f"it uses {node.key.upper()} in that place")
        return f" {_COMPARISONS[type(node)]} ".join(self._compared(node.this, node.expression))

    def _compared(self, *nodes: exp.Expr) -> list[str]:
        return [value.sql for value in values.comparable([self.value(node) for node in nodes])]

    def _case(self, node: exp.Case) -> Value:
        branches = node.args["ifs"]
        conditions = [
            " = ".join(self._compared(node.this, one.this)) if node.this else self.condition(one.this)
            for one in branches
        ]
        outcomes = [*(one.args["true"] for one in branches), node.args.get("default") or exp.Null()]
        *results, otherwise = values.alike([self.value(outcome) for outcome in outcomes])
        whens = (f"WHEN {condition} THEN {result.sql}" for condition, result in zip(conditions, results, strict=True))
        return Value(f"CASE {' '.join(whens)} ELSE {otherwise.sql} END", otherwise.type)

    def _call(self, node: exp.Expr) -> Value:
        call = node if isinstance(node, exp.Anonymous) else node.this
        require(isinstance(call, exp.Anonymous), "it filters a window")
        name, known = call.name.lower(), functions.FOR_USERS if self.arguments is None else functions.FOR_LIBRARY
        if name in library.functions() and call is node:
            body = library.functions()[name].tree.expression.this
            require(not isinstance(body, exp.Query), f"{name} gives a table")
            return self.bind(name, call).value(body)._replace(name="")
        if name == "aggregate" and self.arguments and call == parse(_DOT_PRODUCT):
            vectors = (f"CAST({self.arguments[key].sql} AS DOUBLE[])" for key in "ab")
            return Value(f"list_dot_product({', '.join(vectors)})", DOUBLE)
        require(name in known, f"it calls {name}")
        arguments = [self._argument(argument, name, node) for argument in call.expressions]
        result, clause = known[name](arguments), self._clause(node)
        require(WINDOW in result.sql or not clause, f"{name} is not an aggregate")
        require(name not in functions.RANKS or node.args.get("order"), f"{name} has no order")
        is_named = name in functions.NAMED_AS_CALLED and not clause and all(value.name for value in arguments)
        title = f"{name}({', '.join(value.name for value in arguments)})" if is_named else ""
        return result._replace(sql=result.sql.replace(WINDOW, clause), name=title)

    def _argument(self, node: exp.Expr, function: str, call: exp.Expr) -> Value:
        if function == "count" and isinstance(node, exp.Star) and not node.args.get("except_"):
            return values.literal(1)._replace(name="1")
        if function == "count" and isinstance(node, exp.Distinct) and not isinstance(call, exp.Window):
            require(len(node.expressions) == 1, "it counts distinct rows")
            value = of_type(self.value(node.expressions[0]), values.KEYS)
            return Value(f"DISTINCT {value.sql}", value.type, value.name and f"DISTINCT {value.name}")
        return self.value(node)

    def _clause(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Filter):
            return f" FILTER (WHERE {self.condition(node.expression.this)})"
        if not isinstance(node, exp.Window):
            return ""
        keys = ", ".join(of_type(self.value(key), values.KEYS).sql for key in node.args.get("partition_by") or ())
        order = ", ".join(map(self.sort_key, node.args["order"].expressions)) if node.args.get("order") else ""
        return f" OVER ({keys and f'PARTITION BY {keys}'} {order and f'ORDER BY {order}'})"


def of_type(value: Value, kinds: Sequence[values.Type]) -> Value:
    require(value.type in kinds, f"it sorts, groups or matches {value.type.name}")
    return value


def _literal(node: exp.Expr) -> Value:
    text = f"-{node.this.name}" if isinstance(node, exp.Neg) else node.name
    if node.is_string:
        return values.literal(text)._replace(name=text)
    require(text.isascii() and text[-1].isdigit() and "_" not in text, "it has an unusual number")
    require(math.isfinite(float(text)), "it has an unusual number")
    number = float(text) if "e" in text.lower() else Decimal(text) if "." in text else int(text)
    return values.literal(number)._replace(name=str(number) if isinstance(number, int) else "")


def _arithmetic(operator: str, left: Value, right: Value) -> Value:
    name = f"({left.name} {operator} {right.name})" if left.name and right.name else ""
    left, right = values.alike([left, right])
    require(left.type in (values.WHOLE if operator == "%" else (*values.WHOLE, DOUBLE)), f"{operator} has other types")
    if operator == "/":
        return Value(f"({converted(left, DOUBLE).sql} / nonzero({converted(right, DOUBLE).sql}))", DOUBLE, name)
    return Value(f"({left.sql} {operator} {right.sql})", left.type, name)


def _member(value: Value, name: str) -> Value:
    """A field of a struct, or of each struct in a list."""
    if value.type.name == "LIST":
        member = _member(Value("item", value.type.element), name)
        return Value(f"list_transform({value.sql}, lambda item: {member.sql})", values.list_of(member.type), name)
    return Value(f"struct_extract({value.sql}, {values.quoted(name)})", dict(value.type.fields)[name], name)
