"""Give a Spark session the views and functions, run users' statements on it, and explain their faults."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession, is_remote

from phevec.errors import InputError, NotReady
from phevec.query import library, statements
from phevec.query.binding import with_constants
from phevec.query.definitions import function_statement, view_query
from phevec.warehouse.store import Warehouse


def create_temporary(spark: SparkSession, warehouse: Warehouse, names: Iterable[str]) -> None:
    """`names` come each after its own needs. A table that is not yet filled is empty."""
    for name in names:
        if name in library.functions():
            spark.sql(function_statement(name))
        elif file := library.external_views(warehouse).get(name):
            create_temporary(spark, warehouse, library.names_used(file.code))
            spark.sql(file.code).createOrReplaceTempView(name)
        elif (table := library.WHOLE_TABLES.get(name)) and warehouse.has(table):
            # Quicker than Delta's reader. The filter keeps Spark from passing an INSERT through the view.
            warehouse.read(spark, table).where(warehouse.served_rows(table)).createOrReplaceTempView(name)
        else:
            spark.sql(view_query(name, warehouse)).createOrReplaceTempView(name)


class SparkQueries:
    """Runs statements over one published state. A view or function is created when a statement first names it."""

    def __init__(self, spark: SparkSession, warehouse: Warehouse) -> None:
        self.spark = spark
        self._warehouse = warehouse
        self._provided: set[str] = set()

    def run(self, statement: str, parameters: statements.Parameters, names: Iterable[str]) -> DataFrame:
        for name in names:
            if name not in self._provided:
                self._provide(name)
        try:
            if is_remote():
                return self.spark.sql(with_constants(statement, parameters))
            return self.spark.sql(statement, args=dict(parameters) or None)
        except AnalysisException as error:
            raise self._explain(error, f"{statement} {list(map(str, parameters.values()))}") from None

    def _provide(self, name: str) -> None:
        """What rests on a table that no job has filled is left undefined, so that using it is an error."""
        if not library.not_ready(name, self._warehouse):
            create_temporary(self.spark, self._warehouse, [name])
        elif name in library.functions():
            self.spark.sql(f"DROP TEMPORARY FUNCTION IF EXISTS {name}")
        else:
            self.spark.catalog.dropTempView(name)
        self._provided.add(name)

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
        unknown = InputError(f"There is no {kind} {name}. phevec has: {', '.join(known)}.")
        return library.not_ready(name, self._warehouse) or unknown


@contextmanager
def explained() -> Iterator[None]:
    """Pass on the faults that a query's author can mend, in words that hold no row."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        if raised := library.raised_in(error):
            raise raised from None
        if "[CAST_INVALID_INPUT]" in str(error):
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
