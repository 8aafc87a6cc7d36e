"""Write cohorts, vectors and subtypes to a results schema, all or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phevec.errors import InputError, NotReady, PhevecError
from phevec.etl.results.schema import ResultsSchema, ledger_of, update
from phevec.etl.settings import ResultsSettings
from phevec.query.library import names_used
from phevec.query.on_spark import create_temporary
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION

_EMBEDDING_VIEWS = ("person_embedding", "person_year_embedding", "code_embedding")


@dataclass(frozen=True)
class Pushed:
    place: str
    rows: dict[str, int]
    """Rows written, by table."""

    def __str__(self) -> str:
        return "\n".join([f"Wrote to {self.place}:", *(f"  {name}: {n:,} rows" for name, n in self.rows.items())])


def push_results(
    spark: SparkSession,
    warehouse: Warehouse,
    settings: ResultsSettings,
    cohorts: Sequence[int],
    *,
    embeddings: bool,
    subtypes: bool,
    replace: bool,
) -> Pushed:
    """Hold the warehouse's lock."""
    schema = ResultsSchema(spark, settings, warehouse.location.url)
    results = PendingPush(schema, settings.cohort_table)
    if cohorts:
        intervals = warehouse.read(spark, COHORT)
        stored = {row[0] for row in intervals.select("cohort_definition_id").distinct().collect()}
        if missing := sorted(set(cohorts) - stored):
            raise NotReady(f"There is no cohort {', '.join(map(str, missing))}. Store it with `phevec cohort`.")
        results.add_cohorts(sorted(set(cohorts)), intervals, warehouse.read(spark, COHORT_DEFINITION), replace=replace)
    if embeddings:
        vectors = {name: _view(spark, warehouse, name) for name in _EMBEDDING_VIEWS}
        if vectors["person_embedding"].isEmpty():
            raise NotReady("The view person_embedding is empty. Run `phevec embed` with a method that is dense.")
        for name, rows in vectors.items():
            results.add_table(name, rows)
    if subtypes:
        # Few databases have arrays.
        assignments = _view(spark, warehouse, "subtype_assignment").drop("probabilities")
        if assignments.isEmpty():
            raise NotReady("The view subtype_assignment is empty. Run `phevec subtypes` first.")
        results.add_table("subtype_assignment", assignments)
    return Pushed(schema.place, results.write())


def _view(spark: SparkSession, warehouse: Warehouse, name: str) -> DataFrame:
    create_temporary(spark, warehouse, names_used(name))
    return spark.table(name)


@dataclass(frozen=True)
class _Delivery:
    rows: DataFrame
    cohort_ids: Sequence[int] | None
    """The cohorts that the rows replace, or None if they replace all rows."""


class PendingPush:
    """Rows go side by side into staging tables, and one transaction then changes the rest."""

    def __init__(self, schema: ResultsSchema, cohort_table: str) -> None:
        self._schema = schema
        self._cohort_table = cohort_table.lower()
        self._ledger = ledger_of(self._cohort_table)
        self._deliveries: dict[str, _Delivery] = {}
        self._guarded: Sequence[int] = ()

    def add_table(self, name: str, rows: DataFrame) -> None:
        self._deliveries[f"phevec_{name}"] = _Delivery(rows, None)

    def add_cohorts(self, ids: Sequence[int], intervals: DataFrame, definitions: DataFrame, *, replace: bool) -> None:
        """Without `replace`, an id is refused if its rows in the database are not those that phevec last wrote."""
        chosen = F.col("cohort_definition_id").isin(list(ids))
        sizes = intervals.groupBy("cohort_definition_id").agg(F.count("*").alias("n_intervals"))
        self._deliveries[self._cohort_table] = _Delivery(intervals.where(chosen), ids)
        # A table that an earlier push created lacks these columns.
        definitions = definitions.drop("phecode", "min_dates", "n_removed")
        self._deliveries[self._ledger] = _Delivery(definitions.join(sizes, "cohort_definition_id").where(chosen), ids)
        self._guarded = () if replace else ids

    def write(self) -> dict[str, int]:
        """The rows written, by table."""
        with self._schema.staging_tables(f"Writing to {self._schema.place}"):
            counts = {}
            for name, delivery in self._deliveries.items():
                self._schema.stage(delivery.rows, self._staging(name))
                counts[name] = delivery.rows.count()
            self._move_into_place(counts)
        return counts

    def _move_into_place(self, counts: dict[str, int]) -> None:
        cohort_table = self._schema.named(self._cohort_table)
        with self._schema.transaction() as connection:
            # Some databases commit at a CREATE, so these come before any row changes.
            for name in self._deliveries.keys() - self._schema.tables(connection):
                empty = f"SELECT * FROM {self._staging(name)} WHERE 1 = 0"
                update(connection, f"CREATE TABLE {self._schema.named(name)} AS {empty}")
            for cohort_id in self._guarded:
                if not self._schema.is_as_pushed(connection, self._cohort_table, cohort_id):
                    raise InputError(
                        f"{cohort_table} has a cohort {cohort_id} that phevec did not write, or that has changed "
                        "since. Nothing was written. Store yours under another id, or add --replace."
                    )
            for name, count in counts.items():
                self._replace(connection, name, count)
            for name in self._deliveries:
                update(connection, f"DROP TABLE {self._staging(name)}")

    def _replace(self, connection: Any, name: str, count: int) -> None:
        delivery, table = self._deliveries[name], self._schema.named(name)
        if delivery.cohort_ids is None:
            update(connection, f"DELETE FROM {table}")
        for cohort_id in delivery.cohort_ids or ():
            update(connection, f"DELETE FROM {table} WHERE cohort_definition_id = ?", cohort_id)
        columns = delivery.rows.columns
        # Spark quoted the staged names, and a table of the site's own may spell them in another case.
        staged = ", ".join(self._schema.database.quoted(column) for column in columns)
        targets = staged if name != self._cohort_table else ", ".join(columns)
        inserted = update(connection, f"INSERT INTO {table} ({targets}) SELECT {staged} FROM {self._staging(name)}")
        # A task that Spark retried may have staged its rows twice.
        if inserted != count:
            raise PhevecError(f"{table} took {inserted:,} rows of {count:,}, so nothing was written. Push again.")

    def _staging(self, name: str) -> str:
        return self._schema.staging(list(self._deliveries).index(name))
