"""Translate a query, with the views and functions that it reads, into steps of one WITH clause.

Every step and column gets a numbered name, so no word of the user's reaches DuckDB except inside a string.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import NamedTuple

from sqlglot import exp

from phevec.query import library
from phevec.query.statements import Parameters
from phevec.query.translation import functions, values
from phevec.query.translation.expressions import Scope, ScopedColumn, of_type
from phevec.query.translation.macros import define_macros
from phevec.query.translation.values import Field, NeedsSpark, Value, quoted, require
from phevec.warehouse.database import Database, Relation

_NUMBERS = itertools.count()
_KERNELS = {"matched": "greedy_matching", "balanced": "balanced_matching", "nearest": "nearest"}
"""The module whose kernel stands in for a step of that name in a function's file."""
_JOINS = {"": "", "INNER": "", "CROSS": "CROSS", "LEFT SEMI": "SEMI", "LEFT ANTI": "ANTI"}
_JOINS |= {f"{side}{outer}": side for side in ("LEFT", "RIGHT", "FULL") for outer in ("", " OUTER")}


class Step(NamedTuple):
    name: str
    fields: Sequence[Field]

    def values(self, table: str = "") -> list[Value]:
        return [Value(f"{table or self.name}.c{place}", kind, name) for place, (name, kind) in enumerate(self.fields)]


CommonTables = Mapping[str, Callable[[], Step]]
Matches = dict[tuple[str, ...], str]
"""The table that a kernel filled for each call. Queries of one published state can share them."""


@dataclass(frozen=True)
class Translated:
    translator: "Translator"
    step: Step

    @property
    def columns(self) -> list[Value]:
        return self.step.values()

    def relation(self, *expressions: str) -> Relation:
        """The `expressions` over `columns`, or by default the columns under their own names."""
        named = (" AS ".join((column.sql, quoted(column.name, '"'))) for column in self.columns)
        return self.translator.relation(self.step, ", ".join(expressions or named))


class Translator:
    def __init__(
        self, db: Database, stored: Callable[[str], tuple[str, Sequence[Field]] | None], matches: Matches | None = None
    ) -> None:
        """`stored` gives DuckDB's query and the columns for a view that has no file."""
        self._db, self._stored, self._matches = db, stored, {} if matches is None else matches
        self._steps: dict[str, tuple[Step, str]] = {}
        self._views: dict[str, Step] = {}
        self._kernels: list[Callable[[], None]] = []

    def translate(self, tree: exp.Expr, parameters: Parameters) -> Translated:
        step = self._query(tree, Scope(parameters), {})
        require(all(field.name for field in step.fields), "only Spark can name a column that has no AS")
        for kernel in self._kernels:
            kernel()
        return Translated(self, step)

    def relation(self, last: Step, expressions: str) -> Relation:
        steps = [
            f"{step.name}({', '.join(f'c{place}' for place in range(len(step.fields)))}) AS NOT MATERIALIZED ({sql})"
            for step, sql in list(self._steps.values())[: list(self._steps).index(last.name) + 1]
        ]
        query = f"WITH {', '.join(steps)} SELECT {expressions} FROM {last.name}"
        define_macros(self._db, query)
        return self._db.connection.sql(query)

    def _step(self, sql: str, columns: Sequence[Field | Value]) -> Step:
        step = Step(f"step{next(_NUMBERS)}", [Field(column.name, column.type) for column in columns])
        self._steps[step.name] = step, sql
        return step

    def _query(self, node: exp.Expr, scope: Scope, tables: CommonTables) -> Step:
        scope = replace(scope, columns=(), outputs=())
        common = node.args["with_"].expressions if node.args.get("with_") else []
        require(len({one.alias.lower() for one in common}) == len(common), "WITH repeats a name")
        for one in common:
            # A file's step is translated only if it is read, since the kernel stands in for some.
            if scope.arguments is not None and one.alias in _KERNELS:
                make = partial(self._kernel_step, one.alias, scope.arguments, tables)
            else:
                make = partial(self._query, one.this, scope, tables)
            tables = {**tables, one.alias.lower(): cache(make)}
            if scope.arguments is None:
                tables[one.alias.lower()]()
        scope = replace(scope, subquery=partial(self._subquery, scope, tables))
        if isinstance(node, exp.Subquery):
            return self._query(node.this, scope, tables)
        if isinstance(node, exp.Union):
            return self._union(node, scope, tables)
        require(isinstance(node, exp.Select) and node.expressions, "it has a query that is not a SELECT")
        return self._select(node, scope, tables)

    def _subquery(self, scope: Scope, tables: CommonTables, node: exp.Expr) -> Value:
        """It sees no column of the query around it, so a correlated subquery goes to Spark."""
        clause = node.find_ancestor(exp.Select, exp.Group, exp.Order, exp.Limit, exp.Table, exp.Join, exp.Anonymous)
        require(isinstance(clause, exp.Select), "it has a subquery outside SELECT, WHERE and HAVING")
        step = self._query(node, scope, tables)
        require(len(step.fields) == 1, "a subquery has several columns")
        return Value(f"(FROM {step.name})", step.fields[0].type)

    def _union(self, node: exp.Union, scope: Scope, tables: CommonTables) -> Step:
        sides = [self._query(side, scope, tables) for side in (node.this, node.expression)]
        require(len(sides[0].fields) == len(sides[1].fields), "the sides of a UNION differ in width")
        require(not (node.this.args.get("order") or node.this.args.get("limit")), "it sorts one side of a UNION")
        pairs = [values.alike(pair) for pair in zip(*(side.values() for side in sides), strict=True)]
        left, right = (f"SELECT {_listed([pair[n] for pair in pairs])} FROM {sides[n].name}" for n in (0, 1))
        columns = [of_type(first, values.KEYS) if node.args["distinct"] else first for first, _ in pairs]
        united = self._step(f"{left} UNION {'' if node.args['distinct'] else 'ALL'} {right}", columns)
        ending = _order_and_limit(node, scope, united.values(), only_outputs=True)
        return self._step(f"FROM {united.name} {ending}", columns) if ending else united

    def _select(self, node: exp.Expr, scope: Scope, tables: CommonTables) -> Step:
        source = ""
        if node.args.get("from_"):
            source, columns = self._source(node.args["from_"].this, scope, tables)
            for join in node.args.get("joins") or ():
                joined, columns = _join(join, scope, columns, *self._source(join.this, scope, tables))
                source += joined
            scope = replace(scope, columns=columns)
        require(source or not node.args.get("joins"), "it joins with no FROM")
        items = [(item, value) for item in node.expressions for value in _outputs(item, scope)]
        outputs = [value for _, value in items]
        require(outputs, "it selects no column")
        is_distinct = bool(node.args.get("distinct"))
        sql = f"SELECT {'DISTINCT ' * is_distinct}{_listed(outputs, values.KEYS if is_distinct else None)}"
        sql += f" FROM {source}" if source else ""
        if where := node.args.get("where"):
            sql += f" WHERE {scope.condition(where.this)}"
        if (group := node.args.get("group")) and (keys := _group_keys(group, scope, items)):
            sql += f" GROUP BY {_listed(keys, values.KEYS)}"
        if having := node.args.get("having"):
            require(group, "it has HAVING with no GROUP BY")
            sql += f" HAVING {replace(scope, outputs=outputs).condition(having.this)}"
        only_outputs = is_distinct or bool(having)
        return self._step(f"{sql} {_order_and_limit(node, scope, outputs, only_outputs=only_outputs)}", outputs)

    def _source(self, node: exp.Expr, scope: Scope, tables: CommonTables) -> tuple[str, list[ScopedColumn]]:
        name = node.name.lower() if isinstance(node, exp.Table) else ""
        if isinstance(node, exp.Subquery):
            step = self._query(node, scope, tables)
        elif isinstance(node.this, exp.Anonymous):
            step = self._table_function(node.this, scope)
        else:
            require(isinstance(node.this, exp.Identifier), "it reads from something other than a view")
            step = tables[name]() if name in tables else self._view(name)
        alias = f"t{next(_NUMBERS)}"
        return f"{step.name} AS {alias}", [
            ScopedColumn(value, node.alias.lower() or name) for value in step.values(alias)
        ]

    def _view(self, name: str) -> Step:
        if name not in self._views:
            if stored := self._stored(name):
                self._views[name] = self._step(*stored)
            else:
                require(name in library.derived_views(), "it reads a view that is not phevec's")
                self._views[name] = self._query(library.derived_views()[name].tree, Scope({}, arguments={}), {})
        return self._views[name]

    def _table_function(self, call: exp.Anonymous, scope: Scope) -> Step:
        name = call.name.lower()
        file = library.functions().get(name)
        if file is None or not isinstance(body := file.tree.expression.this, exp.Query):
            raise NeedsSpark(f"{name} is not one of phevec's table functions")
        step = self._query(body, scope.bind(name, call), {})
        declared = next(file.tree.find_all(exp.Schema)).expressions
        columns = [
            values.converted(value, values.type_of(column.kind))._replace(name=column.name)
            for value, column in zip(step.values(), declared, strict=True)
        ]
        # Spark happens to give a search's rows by rank.
        order = "ORDER BY 1" * (columns[0].name == "rank")
        return self._step(f"SELECT {_listed(columns)} FROM {step.name} {order}", columns)

    def _kernel_step(self, name: str, arguments: Mapping[str, Value], tables: CommonTables) -> Step:
        kernel = import_module(f"phevec.query.{_KERNELS[name]}").KERNEL
        call = (name, *(value.sql for value in arguments.values()))
        if call in self._matches:
            return self._step(f"FROM {self._matches[call]}", kernel.fields)
        pooled, table = tables["pooled"](), f"matched{next(_NUMBERS)}"
        read = [tables[step]() for step in kernel.reads]

        def steps_of(people: Relation) -> list[Relation]:
            self._steps[pooled.name] = pooled, people.sql_query()
            return [Translated(self, step).relation() for step in read]

        def fill() -> None:
            kernel.fill(self._db, table, Translated(self, pooled).relation(), steps_of)
            self._matches[call] = table

        self._kernels.append(fill)
        return self._step(f"FROM {table}", kernel.fields)


def _listed(columns: Sequence[Value], kinds: Sequence[values.Type] | None = None) -> str:
    return ", ".join((of_type(column, kinds) if kinds else column).sql for column in columns)


def _join(
    node: exp.Join, scope: Scope, left: list[ScopedColumn], source: str, right: list[ScopedColumn]
) -> tuple[str, list[ScopedColumn]]:
    kind = _JOINS.get(f"{node.side} {node.kind}".strip())
    on, using = node.args.get("on"), [key.name for key in node.args.get("using") or ()]
    is_comma = not (on or using or node.side or node.kind)
    require(kind is not None and (kind == "CROSS" or is_comma) != bool(on or using), "it has an unusual join")
    # A comma binds more loosely than JOIN.
    require(not is_comma or (node.parent and node is node.parent.args["joins"][-1]), "it has a join after a comma")
    columns, condition = left + right, replace(scope, columns=left + right).condition(on) if on else ""
    if using:
        require(kind not in ("RIGHT", "FULL") and len(set(using)) == len(using), "it has an unusual join")
        firsts, seconds = ([_using(side, key) for key in using] for side in (left, right))
        pairs = (values.comparable([one.value, other.value]) for one, other in zip(firsts, seconds, strict=True))
        condition = " AND ".join(f"{one.sql} = {other.sql}" for one, other in pairs)
        # Spark puts the keys first, even in a semi join.
        hidden = [column._replace(is_hidden=True) for column in seconds]
        columns = hidden + firsts + [column for column in columns if column not in firsts + seconds]
    if kind in ("SEMI", "ANTI"):
        columns = [column for column in columns if column.value not in [other.value for other in right]]
    return f" {kind} JOIN {source} ON {condition}" if condition else f" CROSS JOIN {source}", columns


def _using(columns: list[ScopedColumn], name: str) -> ScopedColumn:
    found = [column for column in columns if column.value.name.lower() == name.lower() and not column.is_hidden]
    require([column.value.name for column in found] == [name], "a column's name is unknown or ambiguous")
    return found[0]


def _outputs(item: exp.Expr, scope: Scope) -> Iterator[Value]:
    """The columns that one item of a select list gives."""
    call = item.unalias()
    if isinstance(item, exp.Star) or (isinstance(item, exp.Column) and item.is_star):
        star, table = (item.this, item.table.lower()) if isinstance(item, exp.Column) else (item, "")
        in_order = sorted(scope.columns, key=lambda column: not column.is_hidden)
        shown = [c.value for c in in_order if (c.table == table if table else not c.is_hidden)]
        left_out = [
            Scope({}, columns=list(map(ScopedColumn, shown))).value(one).sql for one in star.args.get("except_") or ()
        ]
        require(shown and sum(value.sql in left_out for value in shown) == len(left_out), "* does not fit its tables")
        yield from (value for value in shown if value.sql not in left_out)
    elif isinstance(call, exp.Anonymous) and call.name in ("explode", "posexplode", "inline"):
        # DuckDB walks the lists of all unnests in a select list together.
        items = scope.value(call.expressions[0])
        element = Value(f"unnest({items.sql})", items.type.element, item.alias or "col")
        if call.name == "posexplode":
            yield Value(f"CAST(unnest(range(len({items.sql}))) AS INTEGER)", values.INT, "pos")
        members = (Value(f"struct_extract({element.sql}, '{name}')", kind, name) for name, kind in element.type.fields)
        yield from members if call.name == "inline" else [element]
    else:
        value = scope.value(item)
        require(value.type != values.DECIMAL, "it computes with decimals")
        yield value._replace(constant=None)


def _group_keys(group: exp.Expr, scope: Scope, items: list[tuple[exp.Expr, Value]]) -> list[Value]:
    outputs = [value for _, value in items]
    if group.args.get("all"):
        is_plain = not group.expressions and not any(item.find(exp.Window, exp.Subquery) for item, _ in items)
        require(is_plain, "it groups a window or a subquery by ALL")
        return [value for item, value in items if not _has_aggregate(item)]
    require(group.expressions, "it groups by nothing")
    # A name is a column of the tables before it is one of the select list.
    is_input = [isinstance(key, exp.Column) and scope.find(key.name) for key in group.expressions]
    return [
        scope.value(key) if found else _output(key, outputs) or scope.value(key)
        for key, found in zip(group.expressions, is_input, strict=True)
    ]


def _has_aggregate(node: exp.Expr) -> bool:
    return any(call.name.lower() in functions.AGGREGATES for call in node.find_all(exp.Anonymous))


def _output(key: exp.Expr, outputs: Sequence[Value]) -> Value | None:
    """The item of the select list that a key of GROUP BY or ORDER BY names, by its number or its name."""
    if isinstance(key, exp.Literal) and key.is_int:
        require(1 <= int(key.name) <= len(outputs), "a column's number is out of range")
        return outputs[int(key.name) - 1]
    require(key.find(exp.Column, exp.Anonymous) and not isinstance(key, exp.Paren), "it sorts or groups by a constant")
    is_name = isinstance(key, exp.Column) and not key.table
    found = [value for value in outputs if is_name and value.name.lower() == key.name.lower()]
    require(len(found) < 2, "a column's name is unknown or ambiguous")
    return found[0] if found else None


def _order_and_limit(node: exp.Expr, scope: Scope, outputs: Sequence[Value], *, only_outputs: bool) -> str:
    clauses, places = [], {value.sql: str(place) for place, value in enumerate(outputs, 1)}
    if order := node.args.get("order"):
        keys, wider = [], replace(scope, outputs=outputs)
        for key in order.expressions:
            value = of_type(_output(key.this, outputs) or wider.value(key.this), values.ORDERED)
            is_plain = not only_outputs and (value.sql in places or node.args.get("group") or not _has_aggregate(key))
            require(value in outputs or is_plain, "it sorts by something that it does not select")
            keys.append(scope.sort_key(key, places.get(value.sql, value.sql)))
        # Spark leaves the order of ties to chance. Here it is the same in every run.
        keys += [places[value.sql] for value in outputs if value.type in values.ORDERED]
        clauses.append(f"ORDER BY {', '.join(keys)}")
    if limit := node.args.get("limit"):
        count = replace(scope, columns=()).value(limit.expression)
        require(count.type == values.INT and count.constant is not None and count.constant >= 0, "LIMIT is unusual")
        clauses.append(f"LIMIT {count.constant}")
    return " ".join(clauses)
