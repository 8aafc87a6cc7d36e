"""Delete forgotten people from all that phevec pushed to a results schema."""

import re
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from phevec.errors import PhevecError, SetupError
from phevec.etl.results.schema import ResultsSchema, column_values, ledger_of, prepared, update
from phevec.etl.settings import ResultsSettings
from phevec.warehouse.forgotten import Forgotten

_TABLE_OF_PEOPLE = re.compile(r"phevec_(person_embedding|person_year_embedding|subtype_assignment|staging_\w+_\d+)")
_PERSON_COLUMNS = ("person_id", "subject_id")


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
        return _erase(ResultsSchema(spark, settings, forgotten.salt), forgotten)
    except PhevecError as error:
        raise SetupError(
            f"The people are erased from the warehouse, but not yet from the results database. {error} "
            "Then run `phevec forget` again."
        ) from None


def _erase(schema: ResultsSchema, forgotten: Forgotten) -> ResultsErased:
    """Cohort tables are found by their ledgers, so also one that `cohort_table` no longer names."""
    listed = schema.staging(0)
    with schema.staging_tables(f"Erasing from {schema.place}"):
        with schema.database.connection() as connection:
            tables = schema.tables(connection)
            cohort_tables = sorted(name for name in tables if ledger_of(name) in tables)
            names = [*cohort_tables, *sorted(filter(_TABLE_OF_PEOPLE.fullmatch, tables))]
            columns = {name: column for name in names if (column := _person_column(schema, connection, name))}
        if not columns:
            return ResultsErased(schema.place, 0, ())
        people = reduce(DataFrame.union, (_people(schema, name, column) for name, column in columns.items()))
        schema.stage(forgotten.mark(people.distinct()).where("forgotten").select("person_id"), listed)
        rows, not_ours = 0, []
        with schema.transaction() as connection:
            for name, column in columns.items():
                is_listed = f"{column} IN (SELECT {schema.database.quoted('person_id')} FROM {listed})"
                if name in cohort_tables:
                    deleted, changed = _erase_from_cohorts(schema, connection, name, is_listed)
                    rows += deleted
                    not_ours += [f"cohort {cohort_id} of {schema.named(name)}" for cohort_id in changed]
                if _is_phevecs(name):
                    rows += update(connection, f"DELETE FROM {schema.named(name)} WHERE {is_listed}")
            update(connection, f"DROP TABLE {listed}")
    return ResultsErased(schema.place, rows, tuple(not_ours))


def _erase_from_cohorts(schema: ResultsSchema, connection: Any, name: str, is_listed: str) -> tuple[int, list[int]]:
    """The rows deleted, and the cohorts that were left because they are no longer what phevec wrote."""
    table, ledger = schema.named(name), schema.named(ledger_of(name))
    pushed = f"cohort_definition_id IN (SELECT cohort_definition_id FROM {ledger})"
    query = f"SELECT DISTINCT cohort_definition_id FROM {table} WHERE {pushed} AND {is_listed} ORDER BY 1"
    rows, changed = 0, []
    for cohort_id in map(int, column_values(prepared(connection, query, ()).executeQuery(), "cohort_definition_id")):
        if _is_phevecs(name) or schema.is_as_pushed(connection, name, cohort_id):
            own = "WHERE cohort_definition_id = ?"
            deleted = update(connection, f"DELETE FROM {table} {own} AND {is_listed}", cohort_id)
            update(connection, f"UPDATE {ledger} SET n_intervals = n_intervals - ? {own}", deleted, cohort_id)
            rows += deleted
        else:
            changed.append(cohort_id)
    return rows, changed


def _person_column(schema: ResultsSchema, connection: Any, name: str) -> str | None:
    """Quoted, as the database spells it."""
    found = prepared(connection, f"SELECT * FROM {schema.named(name)} WHERE 1 = 0", ()).executeQuery().getMetaData()
    columns = (found.getColumnName(place + 1) for place in range(found.getColumnCount()))
    return next((schema.database.quoted(column) for column in columns if column.lower() in _PERSON_COLUMNS), None)


def _people(schema: ResultsSchema, name: str, column: str) -> DataFrame:
    found = schema.read(f"SELECT DISTINCT {column} FROM {schema.named(name)}")
    return found.select(found[0].cast("bigint").alias("person_id"))


def _is_phevecs(table: str) -> bool:
    return table.startswith("phevec_")
