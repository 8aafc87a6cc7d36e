"""`phevec sql`: query the views; with no query, open a shell."""

import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession

from phevec.errors import InputError, NotReady, SettingsError
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.query import library, statements
from phevec.query.on_spark import create_temporary
from phevec.spark import session
from phevec.warehouse.store import Warehouse

ARGUMENTS = {
    "query": {"nargs": "?", "metavar": "QUERY"},
    "--format": {"choices": ["table", "csv", "json"], "help": "default: table, which shows 100 rows"},
    "-f --file": {"metavar": "FILE", "help": "read the SQL from a file"},
    "--param": {},
}
IS_RECORDED = False

log = logging.getLogger(__name__)

Parameters = Mapping[str, Any]


def sql(
    site: SiteLike, query: str | None = None, parameters: Parameters | None = None, *, file: str | Path | None = None
) -> DataFrame:
    """Run Spark SQL over the published state, and give the last statement's result.

    `parameters` are bound to `:name` markers.
    """
    script = Script.of(query, file, parameters)
    site = load_site(site)
    warehouse = queryable(site)
    with session(site.spark) as spark, explained():
        return Queries(spark, warehouse).last_result(script)


def command_line(site: Site, **arguments: Any) -> None:
    from phevec.jobs.cli.shell import print_sql

    print_sql(site, **arguments)


def queryable(site: Site) -> Warehouse:
    """A first build that failed leaves no build, but its expectation results can be queried."""
    warehouse = Warehouse(site.warehouse)
    if not warehouse.manifest.versions:
        warehouse.require_build()
    return warehouse


class Script:
    """Statements, and a value for each of their parameters."""

    def __init__(self, text: str, parameters: Parameters | None = None) -> None:
        self.statements = statements.split(text)
        self.parameters = dict(parameters or {})
        if not self.statements:
            raise InputError("There is no SQL statement to run.")
        marked = statements.markers(text)
        # A misspelt name would otherwise be ignored. Spark itself reports a marker with no value.
        if unused := sorted(set(self.parameters) - marked):
            raise SettingsError(
                f"The query has no parameter :{', :'.join(unused)}. It has: {', '.join(sorted(marked)) or 'none'}. "
                "Write a parameter without quotes around it."
            )

    @classmethod
    def of(cls, query: str | None, file: str | Path | None, parameters: Parameters | None) -> "Script":
        if (query is None) == (file is None):
            raise SettingsError("Give either a query or a file.")
        return cls(_read(Path(file)) if file is not None else query or "", parameters)


class Queries:
    """Runs statements over one published state. A view or function is created when a statement first names it."""

    def __init__(self, spark: SparkSession, warehouse: Warehouse) -> None:
        self.spark = spark
        self.warehouse = warehouse
        self._named: set[str] = set()

    def last_result(self, script: Script) -> DataFrame:
        return [self.run(statement, script.parameters) for statement in script.statements][-1]

    def run(self, statement: str, parameters: Parameters) -> DataFrame:
        bound = {name: parameters[name] for name in statements.markers(statement) if name in parameters}
        if statements.first_word(statement) == "show":
            self._provide(library.every_name())
        else:
            # IDENTIFIER(:name) takes a view's name from a parameter.
            words = [statement, *(value for value in bound.values() if isinstance(value, str))]
            self._provide([name for text in words for name in library.names_used(text)])
        try:
            return self.spark.sql(statement, args=bound or None)
        except AnalysisException as error:
            raise self._explain(error, f"{statement} {list(map(str, bound.values()))}") from None

    def _provide(self, names: list[str]) -> None:
        """What rests on a table that no job has filled is left undefined, so that using it is an error."""
        new = [name for name in dict.fromkeys(names) if name not in self._named]
        for name in new:
            if not self._job_needed(name):
                create_temporary(self.spark, self.warehouse, [name])
            elif name in library.functions():
                self.spark.sql(f"DROP TEMPORARY FUNCTION IF EXISTS {name}")
            else:
                self.spark.catalog.dropTempView(name)
            self._named.add(name)
        if library.SERVED_MODEL in new and self.warehouse.manifest.served_model is None:
            log.warning("No model is served, so the embedding views are empty. `phevec embed` serves the champion.")
        read = {library.WHOLE_TABLES[name].holds for name in new if name in library.WHOLE_TABLES}
        manifest = self.warehouse.manifest
        for kind in sorted(
            read & {result.kind for result in manifest.stale if result.model_id == manifest.served_model}
        ):
            log.warning("Some %s are out of date, and left out. `phevec status` says how to renew them.", kind)

    def _job_needed(self, name: str) -> str | None:
        return next((table.job for table in library.tables_behind(name) if self.warehouse.awaits(table)), None)

    def _explain(self, error: AnalysisException, asked: str) -> InputError | NotReady:
        details = error.getMessageParameters() or {}
        match error.getCondition():
            case "TABLE_OR_VIEW_NOT_FOUND":
                kind, name, known = "view", details["relationName"], library.view_names()
            case "UNRESOLVABLE_TABLE_VALUED_FUNCTION":
                kind, name, known = "table function", details["name"], list(library.functions())
            case "UNBOUND_SQL_PARAMETER":
                return InputError(f"The query needs a value for :{details['name']}. Add --param {details['name']}=...")
            case _:
                return InputError(_without_values(str(error), asked))
        name = name.replace("`", "").lower()
        if name in known and (job := self._job_needed(name)):
            return NotReady(f"The {kind} {name} has no rows yet. Run `phevec {job}` first.")
        return InputError(f"There is no {kind} {name}. phevec has: {', '.join(known)}.")


@contextmanager
def explained() -> Iterator[None]:
    """Pass on the faults that a query's author can mend, in words that hold no row."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        text = str(error)
        for function in library.functions().values():
            for message in re.findall(r"raise_error\('phevec: ([^']*)'\)", function.code):
                if f"[USER_RAISED_EXCEPTION] phevec: {message}" in text:
                    raise InputError(message) from None
        if "[CAST_INVALID_INPUT]" in text:
            raise InputError(
                "A parameter or other text in the query is not the number, date or truth value that its place needs. "
                "Write dates as 2020-12-31."
            ) from None
        raise


def _without_values(message: str, asked: str) -> str:
    """Spark's first paragraph, without the query's own numbers: one may be an id or a date, and errors are logged."""
    numbers = set(re.findall(r"\b\d+", asked))
    paragraph = re.sub(r" SQLSTATE: \w+", "", re.split(r";\n|\n\n", message.strip())[0])
    return re.sub(r"(?<!line )(?<!pos )\b\d+", lambda found: "#" if found[0] in numbers else found[0], paragraph)


def _read(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
