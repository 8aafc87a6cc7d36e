"""The one list of views and functions: the tables, the served model and the files in sql/, and what each needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from itertools import takewhile

from sqlglot import exp

from phevec.errors import InputError, NotReady
from phevec.query.statements import parse, tokens
from phevec.warehouse.store import Warehouse
from phevec.warehouse.table import Table
from phevec.warehouse.tables import TABLES
from phevec.warehouse.tables.embeddings import CODE_EMBEDDING

SERVED_MODEL = "served_model"
WHOLE_TABLES = {table.view: table for table in TABLES.values()}
"""The table behind each view that shows one as it is."""

_RAISED = "phevec: "


@dataclass(frozen=True)
class SqlFile:
    name: str
    heading: tuple[str, ...]
    """The lines of the comment that it starts with."""
    code: str
    """Without the comments, each of which has a line to itself."""

    @property
    def description(self) -> str:
        return " ".join(line for line in self.heading if not line.startswith(":"))

    @cached_property
    def tree(self) -> exp.Expr:
        return parse(self.code)

    @cached_property
    def references(self) -> list[exp.Expr]:
        """Each name of a view and call of a function, in the order of the text."""
        views = set(view_names()) - {step.alias for step in self.tree.find_all(exp.CTE)}
        found = [table.this for table in self.tree.find_all(exp.Table) if table.name in views]
        found += [call for call in self.tree.find_all(exp.Anonymous) if call.name in functions()]
        return sorted(found, key=lambda node: node.meta["start"])


@cache
def sql_files(folder: str) -> dict[str, SqlFile]:
    found = {}
    for file in sorted((files("phevec") / "sql" / folder).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".sql"):
            name, lines = file.name.removesuffix(".sql"), file.read_text(encoding="utf-8").splitlines()
            heading = tuple(line[2:].strip() for line in takewhile(lambda line: line.startswith("--"), lines))
            code = "\n".join(line for line in lines if line.strip() and not line.lstrip().startswith("--"))
            found[name] = SqlFile(name, heading, code)
    return found


def derived_views() -> dict[str, SqlFile]:
    return sql_files("views")


def external_views(warehouse: Warehouse) -> dict[str, SqlFile]:
    """The views that have another definition while the warehouse shows imported vectors."""
    return sql_files("external") if warehouse.shown_external else {}


def functions() -> dict[str, SqlFile]:
    return sql_files("functions")


def view_names() -> list[str]:
    return sorted([*WHOLE_TABLES, *derived_views(), SERVED_MODEL])


def names_used(text: str) -> list[str]:
    """The views and functions among the words and strings of `text`, and those that they need, each after its needs."""
    known = {*view_names(), *functions()}
    return _with_needs(word for token in tokens(text) if (word := token.text.lower().strip("`")) in known)


def every_name() -> list[str]:
    """All views and functions, each after its own needs."""
    return _with_needs([*view_names(), *functions()])


def tables_behind(name: str) -> list[Table]:
    return [WHOLE_TABLES[used] for used in _with_needs([name]) if used in WHOLE_TABLES]


def not_ready(name: str, warehouse: Warehouse) -> NotReady | None:
    """The error for a view or function that rests on a table which no job has filled."""
    behind, kind = tables_behind(name), "table function" if name in functions() else "view"
    if name not in WHOLE_TABLES and (replaced := external_views(warehouse)):
        if CODE_EMBEDDING in behind:
            return NotReady(
                f"The {kind} {name} needs an encoder's code vectors, and {warehouse.shown_external} has none."
            )
        behind = [table for table in behind if table.name not in replaced]
    job = next((table.job for table in behind if warehouse.awaits(table)), None)
    return NotReady(f"The {kind} {name} has no rows yet. Run `phevec {job}` first.") if job else None


def raised_in(error: Exception) -> InputError | None:
    """What a function said with `raise_error`. The rest of an engine's message may quote a row."""
    texts = (token.text for file in functions().values() for token in tokens(file.code))
    raised = (text.removeprefix(_RAISED) for text in texts if text.startswith(_RAISED) and text in str(error))
    return next(map(InputError, raised), None)


def describe(name: str) -> str:
    if name == SERVED_MODEL:
        return "One row with the `model_id` that the embedding views show; none before the first embed."
    return WHOLE_TABLES[name].row if name in WHOLE_TABLES else (derived_views() | functions())[name].description


def signature(name: str) -> str:
    """A function's name and parameters, on one line."""
    header = functions()[name].code.removeprefix("CREATE FUNCTION ").split("\nRETURNS")[0]
    return " ".join(header.split()).replace("( ", "(").replace(" )", ")")


def _with_needs(names: Iterable[str]) -> list[str]:
    defined = derived_views() | functions()
    ordered: dict[str, None] = {}
    for name in names:
        needs = _with_needs(node.name for node in defined[name].references) if name in defined else []
        ordered |= dict.fromkeys([*needs, name])
    return list(ordered)
