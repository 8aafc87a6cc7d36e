"""A database's results schema. Rows go side by side into staging tables, and one transaction then changes the rest."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phevec.errors import InputError, PhevecError, SettingsError, SetupError
from phevec.etl.settings import RESULTS_PASSWORD_VARIABLE, ResultsSettings
from phevec.etl.sources.database import Database
from phevec.warehouse.forgotten import Forgotten

_CONNECTIONS = 4
_BATCH_ROWS = 5000
_TABLE_OF_PEOPLE = re.compile(r"phevec_(person_embedding|person_year_embedding|subtype_assignment|staging_\w+_\d+)")
_PERSON_COLUMNS = ("person_id", "subject_id")


@dataclass(frozen=True)
class _Delivery:
    rows: DataFrame
    cohort_ids: Sequence[int] | None
    """The cohorts that the rows replace, or None if they replace all rows."""


@dataclass(frozen=True)
class ResultsErased:
    place: str
    rows: int
    not_ours: tuple[str, ...]
    """Cohorts that phevec once pushed to a shared table, that have changed since, and that hold a forgotten person."""

    def __str__(self) -> str:
        deleted = f"Rows deleted from {self.place}: {self.rows:,}."
        if not self.not_ours:
            return deleted
        return (
            f"{deleted} Forgotten people are still in {', '.join(self.not_ours)}, which someone else has changed since "
            "the push. Delete them there, or push again with --replace."
        )


def erase_from_results(spark: SparkSession, settings: ResultsSettings, forgotten: Forgotten) -> ResultsErased | None:
    """Delete the forgotten from all that phevec pushed. None if no database is named. Hold the warehouse's lock."""
    if settings.jdbc_url is None:
        return None
    try:
        return Results(spark, settings, hashlib.sha256(forgotten.salt.encode()).hexdigest()[:8]).erase(forgotten)
    except PhevecError as error:
        raise SetupError(
            f"The people are erased from the warehouse, but not yet from the results database. {error} "
            "Then run `phevec forget` again."
        ) from None


class Results:
    """What is added is written by `write`. `writer` names the staging tables, so only one may have it at a time."""

    def __init__(self, spark: SparkSession, settings: ResultsSettings, writer: str) -> None:
        self._spark = spark
        url, self._schema = settings.address()
        self._database = Database(
            spark, url, "results", settings.jdbc_user, RESULTS_PASSWORD_VARIABLE, settings.jdbc_driver
        )
        self.place = f"{self._database.place}, schema {self._schema}"
        self._cohort_table = settings.cohort_table.lower()
        self._ledger = _ledger_of(self._cohort_table)
        self._staging_prefix = f"phevec_staging_{writer}_"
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
        definitions = definitions.drop("phecode", "n_removed")
        self._deliveries[self._ledger] = _Delivery(definitions.join(sizes, "cohort_definition_id").where(chosen), ids)
        self._guarded = () if replace else ids

    def write(self) -> dict[str, int]:
        """The rows written, by table."""
        with self._staging_tables(f"Writing to {self.place}"):
            counts = {}
            for name, delivery in self._deliveries.items():
                self._stage(delivery.rows, self._staging(name))
                counts[name] = delivery.rows.count()
            self._move_into_place(counts)
        return counts

    def erase(self, forgotten: Forgotten) -> ResultsErased:
        """Cohort tables are found by their ledgers, so also one that `cohort_table` no longer names."""
        listed = self._named(f"{self._staging_prefix}0")
        with self._staging_tables(f"Erasing from {self.place}"):
            with self._database.connection() as connection:
                tables = self._tables(connection)
                cohort_tables = sorted(name for name in tables if _ledger_of(name) in tables)
                names = [*cohort_tables, *sorted(filter(_TABLE_OF_PEOPLE.fullmatch, tables))]
                columns = {name: column for name in names if (column := self._person_column(connection, name))}
            if not columns:
                return ResultsErased(self.place, 0, ())
            people = reduce(DataFrame.union, (self._people(name, column) for name, column in columns.items()))
            self._stage(forgotten.mark(people.distinct()).where("forgotten").select("person_id"), listed)
            rows, not_ours = 0, []
            with self._transaction() as connection:
                for name, column in columns.items():
                    is_listed = f"{column} IN (SELECT {self._database.quoted('person_id')} FROM {listed})"
                    if name in cohort_tables:
                        deleted, changed = self._erase_from_cohorts(connection, name, is_listed)
                        rows += deleted
                        not_ours += [f"cohort {cohort_id} of {self._named(name)}" for cohort_id in changed]
                    if _is_phevecs(name):
                        rows += _update(connection, f"DELETE FROM {self._named(name)} WHERE {is_listed}")
                _update(connection, f"DROP TABLE {listed}")
        return ResultsErased(self.place, rows, tuple(not_ours))

    def _erase_from_cohorts(self, connection: Any, name: str, is_listed: str) -> tuple[int, list[int]]:
        """The rows deleted, and the cohorts that were left because they are no longer what phevec wrote."""
        table, ledger = self._named(name), self._named(_ledger_of(name))
        pushed = f"cohort_definition_id IN (SELECT cohort_definition_id FROM {ledger})"
        query = f"SELECT DISTINCT cohort_definition_id FROM {table} WHERE {pushed} AND {is_listed} ORDER BY 1"
        rows, changed = 0, []
        for cohort_id in map(int, _column(_prepared(connection, query, ()).executeQuery(), "cohort_definition_id")):
            if _is_phevecs(name) or self._is_as_pushed(connection, name, cohort_id):
                own = "WHERE cohort_definition_id = ?"
                deleted = _update(connection, f"DELETE FROM {table} {own} AND {is_listed}", cohort_id)
                _update(connection, f"UPDATE {ledger} SET n_intervals = n_intervals - ? {own}", deleted, cohort_id)
                rows += deleted
            else:
                changed.append(cohort_id)
        return rows, changed

    def _person_column(self, connection: Any, name: str) -> str | None:
        """Quoted, as the database spells it."""
        found = _prepared(connection, f"SELECT * FROM {self._named(name)} WHERE 1 = 0", ()).executeQuery().getMetaData()
        columns = (found.getColumnName(place + 1) for place in range(found.getColumnCount()))
        return next((self._database.quoted(column) for column in columns if column.lower() in _PERSON_COLUMNS), None)

    def _people(self, name: str, column: str) -> DataFrame:
        reader = self._spark.read.format("jdbc").options(**self._database.options, fetchsize=_BATCH_ROWS)
        found = reader.option("query", f"SELECT DISTINCT {column} FROM {self._named(name)}").load()
        return found.select(found[0].cast("bigint").alias("person_id"))

    @contextmanager
    def _staging_tables(self, doing: str) -> Iterator[None]:
        with self._database.explained(doing):
            # A job that was killed leaves its staging tables.
            self._drop_staging()
            try:
                yield
            except BaseException:
                # The first fault is the one to report, and the next job clears what this one cannot.
                with suppress(PySparkException, Py4JError):
                    self._drop_staging()
                raise

    @contextmanager
    def _transaction(self) -> Iterator[Any]:
        with self._database.connection() as connection:
            connection.setAutoCommit(False)
            try:
                yield connection
                connection.commit()
            except BaseException:
                with suppress(PySparkException, Py4JError):
                    connection.rollback()
                raise

    def _stage(self, rows: DataFrame, table: str) -> None:
        writer = rows.coalesce(_CONNECTIONS).write.format("jdbc").options(**self._database.options)
        writer.options(dbtable=table, batchsize=_BATCH_ROWS).save()

    def _move_into_place(self, counts: dict[str, int]) -> None:
        with self._transaction() as connection:
            # Some databases commit at a CREATE, so these come before any row changes.
            for name in self._deliveries.keys() - self._tables(connection):
                _update(
                    connection, f"CREATE TABLE {self._named(name)} AS SELECT * FROM {self._staging(name)} WHERE 1 = 0"
                )
            for cohort_id in self._guarded:
                if not self._is_as_pushed(connection, self._cohort_table, cohort_id):
                    raise InputError(
                        f"{self._named(self._cohort_table)} has a cohort {cohort_id} that phevec did not write, or "
                        "that has changed since. Nothing was written. Store yours under another id, or add --replace."
                    )
            for name, count in counts.items():
                self._replace(connection, name, count)
            for name in self._deliveries:
                _update(connection, f"DROP TABLE {self._staging(name)}")

    def _is_as_pushed(self, connection: Any, cohort_table: str, cohort_id: int) -> bool:
        """Whether the cohort has no rows, or as many as its ledger says."""
        found, written = (
            _number(connection, f"SELECT {what} FROM {self._named(name)} WHERE cohort_definition_id = ?", cohort_id)
            for what, name in (("COUNT(*)", cohort_table), ("MAX(n_intervals)", _ledger_of(cohort_table)))
        )
        return found in (0, written)

    def _replace(self, connection: Any, name: str, count: int) -> None:
        delivery, table = self._deliveries[name], self._named(name)
        if delivery.cohort_ids is None:
            _update(connection, f"DELETE FROM {table}")
        for cohort_id in delivery.cohort_ids or ():
            _update(connection, f"DELETE FROM {table} WHERE cohort_definition_id = ?", cohort_id)
        columns = delivery.rows.columns
        # Spark quoted the staged names, and a table of the site's own may spell them in another case.
        staged = ", ".join(self._database.quoted(column) for column in columns)
        targets = staged if name != self._cohort_table else ", ".join(columns)
        inserted = _update(connection, f"INSERT INTO {table} ({targets}) SELECT {staged} FROM {self._staging(name)}")
        # A task that Spark retried may have staged its rows twice.
        if inserted != count:
            raise PhevecError(f"{table} took {inserted:,} rows of {count:,}, so nothing was written. Push again.")

    def _drop_staging(self) -> None:
        with self._database.connection() as connection:
            for name in self._tables(connection):
                if name.startswith(self._staging_prefix):
                    _update(connection, f"DROP TABLE {self._named(name)}")

    def _tables(self, connection: Any) -> set[str]:
        schemas = _column(connection.getMetaData().getSchemas(), "TABLE_SCHEM")
        spelled = next((schema for schema in schemas if schema.lower() == self._schema.lower()), None)
        if spelled is None:
            raise SettingsError(f"{self._database.place} has no schema {self._schema}. Correct results.jdbc_schema.")
        listed = connection.getMetaData().getTables(connection.getCatalog(), spelled, "%", None)
        return {name.lower() for name in _column(listed, "TABLE_NAME")}

    def _named(self, table: str) -> str:
        # The settings admit only plain names. Unquoted, as OHDSI writes them, they take the database's own case.
        return f"{self._schema}.{table}"

    def _staging(self, name: str) -> str:
        return self._named(f"{self._staging_prefix}{list(self._deliveries).index(name)}")


def _ledger_of(cohort_table: str) -> str:
    """The table that lists the cohorts which phevec wrote there."""
    return f"phevec_{cohort_table}_definition"


def _is_phevecs(table: str) -> bool:
    return table.startswith("phevec_")


def _prepared(connection: Any, statement: str, values: Sequence[int]) -> Any:
    prepared = connection.prepareStatement(statement)
    for place, value in enumerate(values, 1):
        prepared.setInt(place, value)
    return prepared


def _update(connection: Any, statement: str, *values: int) -> int:
    return _prepared(connection, statement, values).executeUpdate()


def _number(connection: Any, query: str, *values: int) -> int:
    rows = _prepared(connection, query, values).executeQuery()
    rows.next()
    return rows.getLong(1)


def _column(rows: Any, name: str) -> list[str]:
    values = []
    while rows.next():
        values.append(rows.getString(name))
    return values
