"""What was known of a person by the end of an index date. Every cut at such a date is made here.

`rows` always have person_id and index_date, and a person may have several. `tables` replace the warehouse's own.
"""

from collections.abc import Iterator
from datetime import date

import pyarrow as pa

from phevec.histories import TRAITS
from phevec.warehouse.database import Database, Relation, constant
from phevec.warehouse.history_batches import history_batches

WITHHELD = ("person_id", "index_date", "event_date", "vocabulary_id", "code")


def stay_is_over(as_of: date | None) -> str:
    """SQL for the first day by whose end a row of `visit` is over. Null unless it is a hospital stay.

    A build's `as_of` cuts stays short, so one that ends on that day may have gone on.
    """
    last = f"end_date + (end_date IS NOT DISTINCT FROM {constant(as_of)})::INTEGER"
    return f"CASE WHEN kind IN ('inpatient', 'emergency-inpatient') THEN {last} END"


def withheld_events(db: Database, rows: Relation, as_of: date | None = None, **tables: Relation) -> Relation:
    """The columns `WITHHELD`, for the diagnoses of a hospital stay that is still going on.

    They are often dated at admission and written at discharge.
    """
    return db.sql(
        f"""SELECT DISTINCT person_id, index_date, event_date, vocabulary_id, code
        FROM (
          SELECT person_id, index_date, min(start_date) AS admitted
          FROM (SELECT person_id, index_date FROM {{rows}}) JOIN {{visit}} USING (person_id)
          WHERE start_date <= index_date AND index_date < {stay_is_over(as_of)}
          GROUP BY ALL
        )
        JOIN {{code_event}} USING (person_id)
        ANTI JOIN (FROM {{code_name}} WHERE NOT is_diagnosis) USING (vocabulary_id, code)
        WHERE event_date BETWEEN admitted AND index_date AND on_admission IS NOT TRUE""",
        rows=rows,
        **tables,
    )


def dated_when_known(db: Database, as_of: date | None = None, **tables: Relation) -> Relation:
    """The columns of `code_event`, with `known_date`: the first index date at which each is among `known_events`."""
    return db.sql(
        f"""WITH
          stays AS (
            SELECT person_id, start_date, {stay_is_over(as_of)} AS known FROM {{visit}} WHERE known > start_date
          ),
          days AS (
            SELECT person_id, event_date, max(known) AS known FROM {{code_event}} JOIN stays USING (person_id)
            WHERE start_date <= event_date AND event_date < known GROUP BY ALL
          )
        SELECT code_event.*,
          coalesce(IF(is_diagnosis IS NOT false AND on_admission IS NOT true, known, NULL), event_date) AS known_date
        FROM {{code_event}} LEFT JOIN {{code_name}} USING (vocabulary_id, code)
        LEFT JOIN days USING (person_id, event_date)""",
        **tables,
    )


def known_events(db: Database, rows: Relation, as_of: date | None = None, **tables: Relation) -> Relation:
    """The columns of `code_event`, with the index_date by which each was known."""
    withheld = db.keep(withheld_events(db, rows, as_of, **tables))
    events = db.sql(
        """SELECT code_event.*, index_date
        FROM {code_event} JOIN (SELECT DISTINCT person_id, index_date FROM {rows}) USING (person_id)
        WHERE event_date <= index_date""",
        rows=rows,
        **tables,
    )
    return events.join(withheld, ", ".join(WITHHELD), "anti") if len(withheld) else events


def histories_at(
    db: Database, rows: Relation, as_of: date | None = None, **tables: Relation
) -> Iterator[pa.RecordBatch]:
    """One history for each distinct row that has a known event, in order of person_id and index_date.

    Besides its `index_date`, each has its `row`: its place in that order, among all distinct rows.
    """
    numbered = db.keep(
        db.sql(
            f"""SELECT person_id, index_date, birth_date, {", ".join(TRAITS)}, row
            FROM (
              SELECT *, row_number() OVER (ORDER BY person_id, index_date) - 1 AS row
              FROM (SELECT DISTINCT person_id, index_date FROM {{rows}})
            ) JOIN {{person}} USING (person_id)""",
            rows=rows,
            **tables,
        )
    )
    # `history_batches` goes by person_id, so each row's number stands in for it meanwhile.
    events = db.sql(
        "SELECT events.* REPLACE (row AS person_id) FROM {events} JOIN {numbered} USING (person_id, index_date)",
        events=known_events(db, numbered, as_of, **tables),
        numbered=numbered,
    )
    people = numbered.select("* REPLACE (row AS person_id), person_id AS subject_id")
    for batch in history_batches(db, events, people):
        yield batch.drop_columns("person_id").rename_columns({"subject_id": "person_id"})
