"""The rows that are offered for a cohort, as text in one DuckDB table, whichever engine gave them."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from phevec.errors import InputError
from phevec.query.session import QuerySession
from phevec.query.statements import Script
from phevec.query.translation.queries import Translated
from phevec.query.translation.text import as_text
from phevec.warehouse.database import Relation
from phevec.warehouse.publish import Publication
from phevec.warehouse.table import Column, StoredRows, Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def from_script(job: Publication, session: QuerySession, script: Script) -> Relation:
    """The last statement's result."""
    *earlier, last = script.statements
    with session.explaining():
        for statement in earlier:
            session.frame(statement, script.parameters)
        return session.answer(last, script.parameters, partial(_from_duckdb, job), partial(from_spark, job))


def from_spark(job: Publication, rows: "DataFrame") -> Relation:
    places, folder = _places(rows.columns), job.scratch_folder()
    numbered = rows.toDF(*(f"column_{place}" for place in range(len(rows.columns))))
    numbered.select(*(numbered[place].cast("string").alias(name) for name, place in places.items())).write.parquet(
        folder.url
    )
    columns = tuple(Column(name, "string", "As offered.") for name in places)
    table = Table("offered", "One row that is offered for a cohort.", "cohort", columns, key=())
    return job.db.read(table, StoredRows(folder.parquet_files(), table.names))


def _from_duckdb(job: Publication, rows: Translated) -> Relation:
    places = _places([column.name for column in rows.columns])
    return job.db.keep(rows.relation(*(f"{as_text(rows.columns[place])} AS {name}" for name, place in places.items())))


def _places(columns: Sequence[str]) -> dict[str, int]:
    """Where each column of a cohort is found. Without an end date, an interval is its first day."""
    names = [name.lower() for name in columns]
    sources = {
        "subject_id": "subject_id" if "subject_id" in names else "person_id",
        "cohort_start_date": "cohort_start_date",
        "cohort_end_date": "cohort_end_date" if "cohort_end_date" in names else "cohort_start_date",
    }
    if not set(sources.values()) <= set(names):
        raise InputError(
            f"A cohort needs the columns subject_id and cohort_start_date (found: {', '.join(columns)}). "
            "Name them with AS."
        )
    sources |= {name: name for name in ("cohort_definition_id", "tally") if name in names}
    if twice := [name for name in sources.values() if names.count(name) > 1]:
        raise InputError(f"The rows have two columns called {twice[0]}. Select one.")
    return {name: names.index(source) for name, source in sources.items()}
