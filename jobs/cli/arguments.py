"""The command line's grammar, gathered from the modules of jobs/.

A command's module names it in its docstring, and lists argparse's keywords for each argument in `ARGUMENTS`. Both are
read from its source, since importing every command would make help take seconds.
"""

import argparse
import ast
import tomllib
from collections.abc import Iterator
from datetime import date
from importlib.resources import files
from typing import Any

import phevec
from phevec.dates import as_date
from phevec.errors import SettingsError

_SHARED: dict[str, dict[str, Any]] = {
    "--as-of": {"type": "date", "metavar": "DATE", "help": "leave out all that came after this day"},
    "--index-date": {"type": "date", "metavar": "DATE", "help": "the last day that predictions may see"},
    "--model": {"metavar": "M", "help": "a method's name (its champion), name@alias or name/version"},
    "--param": {"dest": "parameters", "action": "append", "type": "pair", "metavar": "NAME=TEXT", "help": "bind :NAME"},
    "--preset": {"choices": ("paper", "demo"), "help": "model sizes; default: the site's preset"},
}
"""Keywords that an option has in every command that lists it."""


class _CommandParser(argparse.ArgumentParser):
    """Takes options between positional arguments. argparse offers that only to a parser without subcommands."""

    _is_intermixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> tuple[Any, list[str]]:
        # In Python 3.11, intermixed parsing calls this method again. It may also lose a `--`, so it comes second.
        found, left_over = super().parse_known_args(args, namespace)
        if self._is_intermixing or not left_over:
            return found, left_over
        self._is_intermixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_intermixing = False


def parser() -> argparse.ArgumentParser:
    """Each argument's name is that of the Python function's parameter, and `module` that of the function."""
    top = argparse.ArgumentParser(
        prog="phevec",
        description="Patient embeddings for an OMOP warehouse.",
        epilog="Start with `phevec demo`, or on your own CDM with init, check and run.",
    )
    top.add_argument("--version", action="version", version=f"phevec {phevec.__version__}")
    _add_site_options(top)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND", parser_class=_CommandParser)
    for module, heading, arguments in _declarations():
        name, _, does = heading.removeprefix("`phevec ").removesuffix(".").partition("`: ")
        # An argument that is left out is not passed on, so the function's default is the only one.
        command = commands.add_parser(name, help=does, description=does, argument_default=argparse.SUPPRESS)
        command.set_defaults(module=module)
        for kind, convert in (("int", int), ("date", _date), ("pair", _pair)):
            command.register("type", kind, convert)
        _add_site_options(command)
        for flags, keywords in arguments.items():
            command.add_argument(*flags.split(), **(_SHARED.get(flags, {}) | keywords))
    return top


def _declarations() -> Iterator[tuple[str, str, dict[str, dict[str, Any]]]]:
    for file in sorted((files("phevec") / "jobs").iterdir(), key=lambda file: file.name):
        source = ast.parse(file.read_bytes() if file.name.endswith(".py") else "")
        if (heading := ast.get_docstring(source) or "").startswith("`phevec "):
            assignments = (node for node in source.body if isinstance(node, ast.AnnAssign))
            found = [node.value for node in assignments if node.value and ast.unparse(node.target) == "ARGUMENTS"]
            yield file.name.removesuffix(".py"), heading, ast.literal_eval(found[0]) if found else {}


def _add_site_options(target: argparse.ArgumentParser) -> None:
    target.add_argument("-c", "--config", metavar="SITE.toml", default=argparse.SUPPRESS, help="default: ./site.toml")
    target.add_argument("--log-format", choices=("text", "json"), default=argparse.SUPPRESS, help="default: text")
    # argparse would let a command's list replace the one given before the command.
    target.add_argument(
        "--set",
        dest="overrides" if target.prog != "phevec" else "early_overrides",
        type=_assignment,
        action="append",
        default=argparse.SUPPRESS,
        metavar="KEY=VALUE",
        help="override one setting",
    )


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise argparse.ArgumentTypeError("write a name, = and a value")
    return name.strip(), value


def _assignment(text: str) -> tuple[str, Any]:
    """Lists and tables are TOML. Anything else stays text, and the setting's own type reads it."""
    name, value = _pair(text)
    if not value.startswith(("[", "{", '"', "'")):
        return name, value
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        raise argparse.ArgumentTypeError(f"the value of {name} is not valid TOML") from None


def _date(text: str) -> date:
    try:
        return as_date(text, "It")
    except SettingsError:
        raise argparse.ArgumentTypeError("write the date as 2020-12-31") from None
