"""Delete forgotten people from all that phevec pushed to a results schema."""

import re
from collections import Counter
from dataclasses import dataclass

import sqlalchemy as sa

from phevec.errors import PhevecError, SetupError
from phevec.etl.results.address import address_of
from phevec.etl.results.failures import step
from phevec.etl.results.schema import ResultsSchema, is_phevecs, ledger_of, results_schema
from phevec.etl.settings import ResultsSettings
from phevec.warehouse.forgotten import Forgotten

# A push of phevec 0.1 that was killed left its staging tables.
_TABLE_OF_PEOPLE = re.compile(
    r"phevec_(person_(year_)?embedding(_value)?|subtype_assignment|covariate|staging_\w+_\d+)"
)
_PERSON_COLUMNS = ("person_id", "subject_id")
_IDS_PER_LIST, _IDS_PER_FETCH = 1000, 50_000
"""Oracle's lists end at 1,000."""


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


def erase_from_results(settings: ResultsSettings, forgotten: Forgotten) -> ResultsErased:
    """Hold the warehouse's lock."""
    try:
        address = address_of(settings)
        if address.file and address.file.parent.is_dir() and not address.file.exists():
            return ResultsErased(address.place, 0, ())
        with results_schema(address) as schema, schema.transaction(f"Erasing from {schema.place}"):
            return _erase(schema, forgotten)
    except PhevecError as error:
        raise SetupError(
            f"The people are erased from the warehouse, but not yet from the results database. {error} "
            "Then run `phevec forget` again."
        ) from None


def _erase(schema: ResultsSchema, forgotten: Forgotten) -> ResultsErased:
    """Cohort tables are found by their ledgers, so also one that `cohort_table` no longer names."""
    rows, not_ours = 0, []
    for name in sorted(schema.tables):
        has_ledger = ledger_of(name) in schema.tables
        if not (has_ledger or _TABLE_OF_PEOPLE.fullmatch(name)):
            continue
        with step(f"Erasing from {schema.named(name)}"):
            table = schema.table(name)
            person = next((table.c[column] for column in _PERSON_COLUMNS if column in table.c), None)
            for is_listed in () if person is None else _lists(schema, person, forgotten):
                if has_ledger:
                    deleted, changed = _erase_from_cohorts(schema, name, table, is_listed)
                    rows += deleted
                    not_ours += [f"cohort {cohort_id} of {schema.named(name)}" for cohort_id in changed]
                if is_phevecs(name):
                    # DuckDB's dialect does not say how many rows a statement changed.
                    rows += schema.count(table, is_listed)
                    schema.connection.execute(table.delete().where(is_listed))
    return ResultsErased(schema.place, rows, tuple(dict.fromkeys(not_ours)))


def _lists(schema: ResultsSchema, person: sa.Column, forgotten: Forgotten) -> list[sa.ColumnElement[bool]]:
    """Conditions that between them pick the forgotten. Only their digests are kept, so every id is read."""
    query = sa.select(person).distinct().where(person.is_not(None))
    with schema.connection.execute(query, execution_options={"yield_per": _IDS_PER_FETCH}) as people:
        ids = list(filter(forgotten.has, map(int, people.scalars())))
    number = sa.type_coerce(person, sa.BigInteger())
    return [number.in_(ids[start : start + _IDS_PER_LIST]) for start in range(0, len(ids), _IDS_PER_LIST)]


def _erase_from_cohorts(
    schema: ResultsSchema, name: str, table: sa.Table, is_listed: sa.ColumnElement[bool]
) -> tuple[int, list[int]]:
    """The rows deleted, and the cohorts that were left because they are no longer what phevec wrote."""
    ledger, cohort = schema.table(ledger_of(name)), table.c.cohort_definition_id
    pushed = sa.select(cohort).where(cohort.in_(sa.select(ledger.c.cohort_definition_id)), is_listed)
    rows, changed = 0, []
    for cohort_id, count in sorted(Counter(map(int, schema.connection.scalars(pushed))).items()):
        if is_phevecs(name) or schema.is_as_pushed(name, cohort_id):
            schema.connection.execute(table.delete().where(cohort == cohort_id, is_listed))
            own = ledger.update().where(ledger.c.cohort_definition_id == cohort_id)
            schema.connection.execute(own.values(n_intervals=ledger.c.n_intervals - count))
            rows += count
        else:
            changed.append(cohort_id)
    return rows, changed
