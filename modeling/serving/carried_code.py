"""The part of phevec that a model needs in order to run where phevec is not installed, and the libraries under it."""

import ast
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.resources import files
from importlib.resources.abc import Traversable

_OWN_NAME = re.compile(rb'(?<=from )phevec\b|(?<=import )phevec\b|(?<=")phevec(?=\.\w)|(?<=files\(")phevec')
_READS_SQL = "phevec.query.library"


@dataclass(frozen=True)
class CarriedCode:
    package: str
    """Its import name, which follows from its content.

    MLflow puts a model's code first on the path. Under the name phevec it would hide an installed one, and the first
    model that a process loads would lend its code to all others.
    """
    files: dict[str, bytes]
    requirements: list[str]

    def name_of(self, module: str) -> str:
        return self.package + module.removeprefix("phevec")


@cache
def carried_code(modules: tuple[str, ...], libraries: tuple[str, ...] = ()) -> CarriedCode:
    """`modules` and all that they import. `libraries` are required besides those that are imported at once."""
    carried = {name for name in _reached(modules, lazily=True) if _file(name)}
    sources = {_file(name): _root(_file(name)).read_bytes() for name in sorted(carried)}
    # phevec's own lists the commands, which stay behind.
    sources["__init__.py"] = b'"""The part of phevec that this model runs on."""\n'
    if _READS_SQL in carried:
        sources |= {name: _root(name).read_bytes() for name in _below("sql") if name.endswith(".sql")}
    package = f"phevec_{hashlib.sha256(repr(sources).encode()).hexdigest()[:12]}"
    imported = {name.partition(".")[0] for name in (*_reached(modules, lazily=False), *libraries)}
    return CarriedCode(
        package,
        {name: _OWN_NAME.sub(package.encode(), text) for name, text in sources.items()},
        sorted(map(_pinned, imported - {"phevec", *sys.stdlib_module_names})),
    )


def _reached(modules: Iterable[str], *, lazily: bool) -> set[str]:
    """These names, their packages, and all that ours among them import: at once, or inside functions too."""
    found: set[str] = set()
    waiting = list(modules)
    while waiting:
        if (name := waiting.pop()) and name not in found:
            found.add(name)
            waiting.append(name.rpartition(".")[0])
            waiting += [other for other, is_lazy in _imports(name) if lazily or not is_lazy]
    return found


@cache
def _imports(module: str) -> list[tuple[str, bool]]:
    """Each name that it imports, which need not be a module's, and whether that happens in a function."""

    def within(node: ast.AST, is_lazy: bool) -> Iterator[tuple[str, bool]]:
        if isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((origin + alias.name, is_lazy) for alias in node.names)
        elif not (isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING"):
            for child in ast.iter_child_nodes(node):
                if not isinstance(child, ast.expr):
                    yield from within(child, is_lazy or isinstance(node, ast.FunctionDef))

    return list(within(ast.parse(_root(path).read_bytes()), False)) if (path := _file(module)) else []


@cache
def _file(module: str) -> str:
    """Its path under phevec, if it is a module there. A checkout's links are followed like folders."""
    path = module.removeprefix("phevec.").replace(".", "/")
    paths = (f"{path}/__init__.py", f"{path}.py") if module.startswith("phevec.") else ()
    # Some file systems ignore case, and would take the class Model for the module model.
    return next((one for one in paths if path.islower() and _root(one).is_file()), "")


def _root(path: str) -> Traversable:
    return files("phevec").joinpath(*path.split("/"))


def _below(folder: str) -> Iterator[str]:
    for name in sorted(f"{folder}/{entry.name}" for entry in _root(folder).iterdir()):
        yield from _below(name) if _root(name).is_dir() else [name]


def _pinned(module: str) -> str:
    try:
        found = metadata.distribution(module)
    except metadata.PackageNotFoundError:
        found = metadata.distribution(metadata.packages_distributions()[module][0])
    # A local suffix such as +cu130 names a build that pip cannot find.
    return f"{found.name.lower()}=={found.version.partition('+')[0]}"
