"""Users' statements over one published state: in process where that gives Spark's answer, and otherwise on Spark."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from phevec.query import library, statements
from phevec.query.in_process import translate
from phevec.query.statements import Parameters
from phevec.query.translation.queries import Matches, Translated
from phevec.query.translation.values import NeedsSpark, require
from phevec.settings import SparkSettings
from phevec.warehouse.database import Database
from phevec.warehouse.external import caveat
from phevec.warehouse.out_of_date import entry_vectors_notice
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.embeddings import ENTRY_TABLES

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from phevec.query.on_spark import SparkQueries

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")

_QUERIES = ("select", "with")
_STATELESS = (*_QUERIES, "from", "values", "table", "show", "describe", "desc", "explain")
# The Spark properties that start so can change what a query means.
_DIALECT = ("ansi", "legacy", "parser", "groupBy", "orderBy", "decimal", "crossJoin", "function", "session.collation")


def queryable(place: str) -> Warehouse:
    """A first build that failed leaves no build, but its expectation results can be queried."""
    warehouse = Warehouse(place)
    if not warehouse.manifest.versions:
        warehouse.require_build()
    return warehouse


class QuerySession(ExitStack):
    """Java starts with the first statement that needs it, and Spark's properties hold until this is closed."""

    def __init__(self, warehouse: Warehouse, settings: SparkSettings, db: Database | None = None) -> None:
        super().__init__()
        self._warehouse, self._settings, self._db = warehouse, settings, db
        self._spark: SparkQueries | None = None
        self._named: set[str] = set()
        self._matches: Matches = {}
        has_dialect = any(name.removeprefix("spark.sql.").startswith(_DIALECT) for name in settings.conf)
        self._held_on_spark = "the site's spark.conf may change its meaning" if has_dialect else ""

    def answer(
        self,
        statement: str,
        parameters: Parameters,
        in_process: Callable[[Translated], Answer],
        on_spark: Callable[["DataFrame"], Answer],
    ) -> Answer:
        """Give the result to one of two functions. If DuckDB fails in the first, Spark takes over."""
        try:
            require(not self._held_on_spark, self._held_on_spark)
            require(statements.first_word(statement) in _QUERIES, "it is not a SELECT")
            self._db = self._db or self.enter_context(self._warehouse.connect())
            self._warn_about(library.names_used(statement))
            return in_process(translate(self._db, self._warehouse, statement, parameters, self._matches))
        except NeedsSpark as error:
            reason = str(error)
        except duckdb.InterruptException:
            raise KeyboardInterrupt from None
        except (duckdb.Error, OSError) as error:
            # Arrow reports an error in the middle of a stream as an OSError.
            if raised := library.raised_in(error):
                raise raised from None
            reason = f"DuckDB stopped with {type(error).__name__}"
        log.info("Spark runs this statement, because %s.", reason)
        return on_spark(self.frame(statement, parameters))

    def frame(self, statement: str, parameters: Parameters) -> "DataFrame":
        """Run a statement on Spark."""
        from phevec.query.on_spark import SparkQueries

        self._spark = self._spark or SparkQueries(self.enter_context(self._spark_session()), self._warehouse)
        verb = statements.first_word(statement)
        bound = {name: parameters[name] for name in statements.markers(statement) if name in parameters}
        # IDENTIFIER(:name) takes a view's name from a parameter.
        texts = [statement, *(value for value in bound.values() if isinstance(value, str))]
        if verb == "execute":
            texts += [token.text for token in statements.tokens(statement)]
        names = library.every_name() if verb == "show" else [n for text in texts for n in library.names_used(text)]
        self._warn_about(names)
        with self.explaining():
            result = self._spark.run(statement, bound, names)
        if verb not in _STATELESS:
            self._held_on_spark = "an earlier statement changed the session"
        return result

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """For a block that computes Spark's rows: its errors are raised in words that hold none."""
        try:
            yield
        except Exception:
            if self._spark is None:
                raise
            from phevec.query.on_spark import explained

            with self._spark_session(), explained():
                raise

    def cancel(self) -> None:
        """Stop the statement that another thread is running."""
        if self._db:
            self._db.connection.interrupt()
        if self._spark:
            self._spark.spark.interruptAll()

    def _spark_session(self) -> Any:
        from phevec.spark import session

        return session(self._settings)

    def _warn_about(self, names: list[str]) -> None:
        manifest, new = self._warehouse.manifest, set(names) - self._named
        if new and not self._named and (external := self._warehouse.shown_external):
            log.warning("%s", caveat([external]))
        self._named |= new
        if library.SERVED_MODEL in new and manifest.served_model is None:
            log.warning("No model is served, so the embedding views are empty. `phevec embed` serves the champion.")
        if any(table.view in new for table in ENTRY_TABLES) and (notice := entry_vectors_notice(manifest)):
            log.warning("%s", notice)
        read = {library.WHOLE_TABLES[name].holds for name in new if name in library.WHOLE_TABLES}
        stale = {result.kind for result in manifest.stale if result.model_id == manifest.served_model}
        for kind in sorted(stale & read):
            log.warning("Some %s are out of date, and left out. `phevec status` says how to renew them.", kind)
