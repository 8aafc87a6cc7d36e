"""The syntax that a user's query may have in process. A test runs each entry on both engines."""

from sqlglot import exp

from phevec.query import library
from phevec.query.statements import parse_strictly
from phevec.query.translation.functions import FOR_USERS
from phevec.query.translation.values import NeedsSpark, require

_BINARY = (exp.And, exp.Or, exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Is, exp.Kwarg)
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
_UNARY = (exp.Not, exp.Neg, exp.Paren, exp.From, exp.Where, exp.Having, exp.Boolean, exp.Placeholder, exp.Var)
_ALIAS = "it has an unusual alias"

SYNTAX: dict[type[exp.Expr], str] = {
    **dict.fromkeys((*_BINARY, *_ARITHMETIC, exp.Filter), "this expression"),
    **dict.fromkeys((*_UNARY, exp.DateStrToDate, exp.DataType, exp.TableAlias), "this"),
    **dict.fromkeys((exp.Alias, exp.Table, exp.Subquery, exp.CTE), "this alias"),
    **dict.fromkeys((exp.With, exp.Order, exp.Distinct), "expressions"),
    exp.Select: "with_ distinct expressions from_ joins where group having order limit",
    exp.Union: "with_ this expression distinct order limit",
    exp.Join: "this side kind on using",
    exp.Group: "expressions all",
    exp.Ordered: "this desc nulls_first",
    exp.Limit: "expression",
    exp.Window: "this partition_by order over",
    exp.Star: "except_",
    exp.Column: "this table",
    exp.Identifier: "this quoted",
    exp.Literal: "this is_string",
    exp.Null: "",
    exp.Anonymous: "this expressions",
    exp.Cast: "this to",
    exp.Case: "this ifs default",
    exp.If: "this true",
    exp.Between: "this low high",
    exp.In: "this expressions query",
    exp.Like: "this expression negate",
    exp.DPipe: "this expression safe",
}
"""Each kind of node in sqlglot's tree, and the parts that it may have."""


def allowed_tree(statement: str) -> exp.Expr:
    tree = parse_strictly(statement)
    if tree is None:
        raise NeedsSpark("only Spark reads its syntax")
    for node in tree.walk():
        require(type(node) in SYNTAX, f"it uses {node.key.upper()}")
        for part, value in node.args.items():
            require(not value or part in SYNTAX[type(node)].split(), f"it uses {node.key.upper()} with {part.upper()}")
        if isinstance(node, exp.Anonymous):
            _check_call(node)
        elif isinstance(node, exp.Identifier):
            is_plain = node.quoted or (node.name.isidentifier() and node.name.lower() != "all")
            require(node.name and node.name.isascii() and is_plain, "it has an unusual name")
        elif isinstance(node, exp.Alias):
            require(isinstance(node.parent, exp.Select) and isinstance(node.args.get("alias"), exp.Identifier), _ALIAS)
        elif isinstance(node, exp.TableAlias) and node.parent:
            is_source = isinstance(node.parent.parent, exp.From | exp.Join | exp.With)
            require(is_source and isinstance(node.this, exp.Identifier), _ALIAS)
        elif isinstance(node, exp.Predicate):
            # The two parsers bind `a = b IS NULL` differently.
            operands = node.iter_expressions()
            require(not any(isinstance(one, exp.Predicate | exp.Not) for one in operands), "it chains comparisons")
        if isinstance(node, exp.In) and node.args.get("query"):
            require(not isinstance(node.args["query"].this, exp.Subquery), "it has IN with a list of subqueries")
            # Elsewhere, Spark may give false in place of null.
            clause = node.parent.parent if isinstance(node.parent, exp.Not) else node.parent
            while isinstance(clause, exp.And):
                clause = clause.parent
            require(isinstance(clause, exp.Where), "it has IN with a subquery outside a plain WHERE")
    return tree


def _check_call(call: exp.Anonymous) -> None:
    name = call.name.lower()
    require(name in FOR_USERS or name in library.functions(), f"it calls {name}")
    if name in library.functions() and not isinstance(call.parent, exp.Table):
        # Spark refuses an SQL function in some other places.
        clause = call.find_ancestor(exp.Select, exp.Where, exp.Join, exp.Group, exp.Having, exp.Order, exp.Window)
        require(isinstance(clause, exp.Select | exp.Where), f"it calls {name} outside SELECT and WHERE")
