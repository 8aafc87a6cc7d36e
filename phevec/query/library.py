"""The files in sql/, and what each needs."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from phevec.query.statements import without_comments
from phevec.warehouse.table import Table, literal
from phevec.warehouse.tables import TABLES

SERVED_MODEL = "served_model"
WHOLE_TABLES = {table.view: table for table in TABLES.values()}
"""The table behind each view that shows one as it is."""

# A file names each view that it reads right after FROM or JOIN, and each function right before its parenthesis.
_REFERENCE = re.compile(r"\b(?:from|join)\s+(?P<relation>\w+)|\b(?P<call>\w+)(?=\()", re.IGNORECASE)


@dataclass(frozen=True)
class SqlFile:
    name: str
    heading: tuple[str, ...]
    """The lines of the comment that it starts with."""
    code: str

    @property
    def description(self) -> str:
        return " ".join(line for line in self.heading if not line.startswith(":"))


@cache
def sql_files(folder: str) -> dict[str, SqlFile]:
    found = {}
    for file in sorted((files("phevec") / "sql" / folder).iterdir(), key=lambda file: file.name):
        if file.name.endswith(".sql"):
            name, text = file.name.removesuffix(".sql"), file.read_text(encoding="utf-8")
            heading = re.split(r"^(?!--)", text, maxsplit=1, flags=re.MULTILINE)[0].splitlines()
            code = "\n".join(line for line in without_comments(text).splitlines() if line.strip())
            found[name] = SqlFile(name, tuple(line[2:].strip() for line in heading), code)
    return found


def derived_views() -> dict[str, SqlFile]:
    return sql_files("views")


def functions() -> dict[str, SqlFile]:
    return sql_files("functions")


def view_names() -> list[str]:
    return sorted([*WHOLE_TABLES, *derived_views(), SERVED_MODEL])


def names_used(text: str) -> list[str]:
    """The views and functions among the words of `text`, and those that they need, each after its own needs."""
    known, defined = {*view_names(), *functions()}, derived_views() | functions()
    ordered: list[str] = []
    seen: set[str] = set()

    def visit(name: str) -> None:
        if name in known and name not in seen:
            seen.add(name)
            for needed in _references(defined[name].code) if name in defined else ():
                visit(needed.group(needed.lastindex or 0).lower())
            ordered.append(name)

    for word in re.findall(r"\w+", without_comments(text).lower()):
        visit(word)
    return ordered


def every_name() -> list[str]:
    """All views and functions, each after its own needs."""
    return names_used(" ".join([*view_names(), *functions()]))


def tables_behind(name: str) -> list[Table]:
    return [WHOLE_TABLES[used] for used in names_used(name) if used in WHOLE_TABLES]


def describe(name: str) -> str:
    if name == SERVED_MODEL:
        return "One row with the `model_id` that the embedding views show; none before the first embed."
    return WHOLE_TABLES[name].row if name in WHOLE_TABLES else (derived_views() | functions())[name].description


def signature(name: str) -> str:
    """A function's name and parameters, on one line."""
    header = functions()[name].code.removeprefix("CREATE FUNCTION ").split("\nRETURNS")[0]
    return " ".join(header.split()).replace("( ", "(").replace(" )", ")")


def view_query(name: str, served_model: str | None, database: str | None = None) -> str:
    """The query of a view that is not a whole table."""
    if name == SERVED_MODEL:
        return f"SELECT {literal(served_model or '')} AS model_id WHERE {served_model is not None}"
    return _qualified(derived_views()[name].code, database)


def function_statement(name: str, database: str | None = None) -> str:
    """The statement that creates a function in `database`, or for one session."""
    header, body = re.split(r"^RETURN\b", _qualified(functions()[name].code, database), maxsplit=1, flags=re.MULTILINE)
    verb = "CREATE OR REPLACE" if database else "CREATE OR REPLACE TEMPORARY"
    return f"{verb}{header.removeprefix('CREATE')}COMMENT {literal(describe(name))}\nRETURN{body}"


def _references(code: str) -> list[re.Match[str]]:
    own = set(re.findall(r"(\w+) as \(", code.lower()))
    relations = {*view_names(), *functions()} - own
    return [
        found
        for found in _REFERENCE.finditer(code)
        if (found["relation"] or "").lower() in relations or (found["call"] or "").lower() in functions()
    ]


def _qualified(code: str, database: str | None) -> str:
    """A bare name in a stored definition could be taken for a caller's own view."""
    for found in reversed(_references(code)) if database else ():
        # Spark 4.1 allows no database before a table function, and finds it in the current one.
        if (found["relation"] or "").lower() not in functions():
            start = found.start(found.lastindex or 0)
            code = f"{code[:start]}`{database}`.{code[start:]}"
    return code
