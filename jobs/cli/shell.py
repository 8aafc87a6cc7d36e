"""`phevec sql` at the command line: print a script's results, or open a shell that keeps its session."""

import logging
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

from tabulate import tabulate

from phevec.errors import PhevecError
from phevec.jobs.cli.output import FORMATS
from phevec.jobs.site import Site
from phevec.modeling.serving.site_registry import showing
from phevec.query import library, printed, statements
from phevec.query.session import QuerySession, queryable
from phevec.query.statements import Parameters, Script

log = logging.getLogger(__name__)

_HELP = r"""End a statement with ;  Tab completes names, and Ctrl-C stops a query.
  \d        list the views and functions
  \d NAME   describe one
  \q        leave (or Ctrl-D)"""
_DESCRIPTION_WIDTH = 80


def print_sql(
    site: Site,
    query: str | None = None,
    parameters: Parameters | None = None,
    file: str | Path | None = None,
    format: str = "table",
    model: str | None = None,
) -> None:
    """With no query or file, a terminal gets the shell, and a pipe is read as a script."""
    with QuerySession(showing(queryable(site.warehouse), site.mlflow, model), site.spark) as session:
        if query is None and file is None:
            if sys.stdin.isatty():
                return Shell(session, partial(_print_results, session, parameters or {}, format)).converse()
            query = sys.stdin.read().removeprefix("\ufeff")
        script = Script.of(query, file, parameters)
        return _print_results(session, script.parameters, format, script.statements)


def _print_results(session: QuerySession, parameters: Parameters, format: str, texts: list[str]) -> None:
    (write, options), has_printed = FORMATS[format], False
    readers = partial(printed.from_duckdb, **options), partial(printed.from_spark, **options)
    for number, statement in enumerate(texts, 1):
        with session.explaining():
            result = session.answer(statement, parameters, *readers)
            # SET echoes its property, which would spoil the CSV or JSON that follows.
            if result.headings and (statements.first_word(statement) != "set" or number == len(texts)):
                print(end="\n" * has_printed)
                write(result, sys.stdout)
                has_printed = True


class Shell:
    """Its history stays in memory, because a query may hold a person's id."""

    def __init__(self, session: QuerySession, print_results: Callable[[list[str]], None]) -> None:
        self._session, self._print_results = session, print_results
        # Statements run in another thread, so that this one is free to cancel them.
        self._worker = session.enter_context(ThreadPoolExecutor(1))

    def converse(self) -> None:
        import readline

        readline.set_completer(_completion)
        readline.parse_and_bind("tab: complete")
        print(_HELP, file=sys.stderr)
        while self._turn():
            pass

    def _turn(self) -> bool:
        try:
            text = input("phevec> ")
            match text.strip().rstrip(";").lower().split():
                case [r"\q" | "quit" | "exit"]:
                    return False
                case [r"\d"]:
                    print(_listing())
                case [r"\d", name]:
                    self._describe(name)
                case [word, *_] if word.startswith("\\") or word == "help":
                    print(_HELP)
                case _:
                    while not statements.is_finished(text):
                        text += "\n" + input("     -> ")
                    self._run(text)
        except EOFError:
            print()
            return False
        except KeyboardInterrupt:
            print()
        except PhevecError as error:
            log.error("%s", error)
        return True

    def _describe(self, name: str) -> None:
        if name in library.functions():
            returns = library.functions()[name].code.split("\nRETURN")[1]
            print(library.signature(name), f"RETURN{' '.join(returns.split())}", library.describe(name), sep="\n")
        elif table := library.WHOLE_TABLES.get(name):
            print(table.row, tabulate([(c.name, c.type, c.meaning) for c in table.columns]), sep="\n")
        else:
            if name in library.view_names():
                print(library.describe(name))
            self._run(f"DESCRIBE {name}")

    def _run(self, text: str) -> None:
        work = self._worker.submit(self._print_results, statements.split(text))
        try:
            work.result()
        except KeyboardInterrupt:
            while wait([work], timeout=0.2).not_done:
                self._session.cancel()
            raise


def _completion(start: str, number: int) -> str | None:
    names = [name for name in sorted(library.every_name()) if name.startswith(start.lower())]
    return names[number] if number < len(names) else None


def _listing() -> str:
    names = [*library.view_names(), *library.functions()]
    rows = [(name + "()" * (name in library.functions()), library.describe(name).split(". ")[0]) for name in names]
    return tabulate(rows, maxcolwidths=[None, _DESCRIPTION_WIDTH], tablefmt="plain")
