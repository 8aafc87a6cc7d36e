"""`phevec sql` at the command line: print a script's results, or open a shell that keeps its session."""

import logging
import readline
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from tabulate import tabulate

from phevec.errors import PhevecError
from phevec.jobs.cli.output import FORMATS
from phevec.jobs.site import Site
from phevec.jobs.sql import Parameters, Queries, Script, explained, queryable
from phevec.query import library, statements
from phevec.spark import session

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
) -> None:
    """With no query or file, a terminal gets the shell, and a pipe is read as a script."""
    warehouse = queryable(site)
    if query is None and file is None:
        if sys.stdin.isatty():
            with session(site.spark) as spark:
                return Shell(site, Queries(spark, warehouse), parameters or {}, format).converse()
        query = sys.stdin.read().removeprefix("\ufeff")
    script = Script.of(query, file, parameters)
    # Rows are computed while they are written, so that too happens where Spark's errors are withheld.
    with session(site.spark) as spark, explained():
        return _print_results(Queries(spark, warehouse), script.statements, script.parameters, format)


def _print_results(queries: Queries, texts: list[str], parameters: Parameters, format: str) -> None:
    printed = False
    for number, statement in enumerate(texts, 1):
        result = queries.run(statement, parameters)
        # SET echoes its property, which would spoil the CSV or JSON that follows.
        if result.columns and (statements.first_word(statement) != "set" or number == len(texts)):
            print(end="\n" * printed)
            FORMATS[format](result, sys.stdout)
            printed = True


class Shell:
    """Its history stays in memory, because a query may hold a person's id."""

    def __init__(self, site: Site, queries: Queries, parameters: Parameters, format: str) -> None:
        self._site = site
        self._queries = queries
        self._parameters = parameters
        self._format = format

    def converse(self) -> None:
        readline.set_completer(_completion)
        readline.parse_and_bind("tab: complete")
        # PySpark's own handler calls the JVM, which fails if the interrupt came during another call.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        print(_HELP, file=sys.stderr)
        try:
            while self._turn():
                pass
        finally:
            signal.signal(signal.SIGINT, before)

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
        """Another thread talks to Spark, so that this one is free to cancel its jobs."""
        with session(self._site.spark) as spark, explained(), ThreadPoolExecutor(1) as pool:
            work = pool.submit(_print_results, self._queries, statements.split(text), self._parameters, self._format)
            try:
                work.result()
            except KeyboardInterrupt:
                while wait([work], timeout=0.2).not_done:
                    spark.sparkContext.cancelAllJobs()
                raise


def _completion(start: str, number: int) -> str | None:
    names = [name for name in sorted(library.every_name()) if name.startswith(start.lower())]
    return names[number] if number < len(names) else None


def _listing() -> str:
    names = [*library.view_names(), *library.functions()]
    rows = [(name + "()" * (name in library.functions()), library.describe(name).split(". ")[0]) for name in names]
    return tabulate(rows, maxcolwidths=[None, _DESCRIPTION_WIDTH], tablefmt="plain")
