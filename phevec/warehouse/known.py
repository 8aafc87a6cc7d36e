"""What was known of a person by the end of an index date. Every cut at such a date is made here.

`rows` always have person_id and index_date, and a person may have several. `tables` replace the warehouse's own.
"""

from collections.abc import Iterator
from datetime import date

import pyarrow as pa

from phevec.histories import TRAITS
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.history_batches import history_batches

WITHHELD = ("person_id", "index_date", "event_date", "vocabulary_id", "code")


def withheld_events(db: Database, rows: Relation, as_of: date | None = None, **tables: Relation) -> Relation:
    """The columns `WITHHELD`, for the diagnoses of a hospital stay that is still going on.

    They are often dated at admission and written at discharge. A build's `as_of` cuts stays short, so one that ends
    on that day may have gone on.
    """
    return db.sql(
        """SELECT DISTINCT person_id, index_date, event_date, vocabulary_id, code
        FROM (
          SELECT person_id, index_date, min(start_date) AS admitted
          FROM (SELECT person_id, index_date FROM {rows}) JOIN {visit} USING (person_id)
          WHERE kind IN ('inpatient', 'emergency-inpatient') AND start_date <= index_date
            AND (index_date < end_date OR index_date = end_date AND end_date = {as_of})
          GROUP BY ALL
        )
        JOIN {code_event} USING (person_id)
        ANTI JOIN (FROM {code_name} WHERE NOT is_diagnosis) USING (vocabulary_id, code)
        WHERE event_date BETWEEN admitted AND index_date AND on_admission IS NOT TRUE""",
        rows=rows,
        as_of=as_of,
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
