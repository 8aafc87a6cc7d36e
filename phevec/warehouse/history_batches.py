"""Stream people's histories from DuckDB, in the rows that `history_rows` gives on Spark."""

from collections.abc import Iterator

import pyarrow as pa

from phevec.warehouse.database import Database, Relation
from phevec.warehouse.table import StoredRows
from phevec.warehouse.tables.build import CODE_EVENT

_EVENTS_PER_BATCH = 500_000
_EVENTS_PER_PASS = 8_000_000
"""DuckDB sorts about this many in memory. A whole build would spill to more disk than its vectors take."""


def population_batches(db: Database, events: StoredRows, condition: str, people: Relation) -> Iterator[pa.RecordBatch]:
    """`history_batches` of any number of people, in no order, from the rows of code_event that meet `condition`.

    All batches have the same columns.
    """
    has_values = _has_values(db.read(CODE_EVENT, events).filter(condition))
    for rows, own in passes(db, events, people):
        yield from history_batches(db, rows.filter(condition), own, has_values=has_values)


def passes(db: Database, events: StoredRows, people: Relation) -> Iterator[tuple[Relation, Relation]]:
    """Those of `people` who have events, a bounded part at a time, each after rows of code_event that include theirs.

    A pass reads only the files that hold its people. A build keeps each person in one file, so time grows as they do.
    """

    def held(first: int, last: int) -> Relation:
        return db.read(CODE_EVENT, events._replace(files=events.files[first : last + 1]))

    counts = "SELECT person_id, {file} AS file, count(*)::INT AS n FROM {held} GROUP BY person_id"
    parts = (db.sql(counts, file=file, held=held(file, file)).to_arrow_table() for file in range(len(events.files)))
    query = """FROM {people} JOIN (
          SELECT person_id, min(file) AS first, max(file) AS last, sum(n)::INT AS n FROM {places} GROUP BY person_id
        ) USING (person_id) ORDER BY first"""
    spans = db.keep(db.sql(query, people=people, places=(places := db.keep_all(parts))))
    db.connection.execute(f"DROP TABLE {places.alias}")
    ranges = """SELECT min(first), max(first), max(last), greatest(round(sum(n) / {size}), 1)::INT
        FROM (
          SELECT first, max(last) AS last, sum(n) AS n, sum(sum(n)) OVER (ORDER BY first) // {size} AS pass
          FROM {spans} GROUP BY first
        )
        GROUP BY pass ORDER BY pass"""
    for first, last_first, last, shares in db.sql(ranges, spans=spans, size=_EVENTS_PER_PASS).fetchall():
        for share in range(shares):
            own = spans.filter(f"first BETWEEN {first} AND {last_first} AND hash(person_id) % {shares} = {share}")
            yield held(first, last), own.select(*people.columns)
    db.connection.execute(f"DROP TABLE {spans.alias}")


def history_batches(
    db: Database, events: Relation, people: Relation, *, has_values: bool = False
) -> Iterator[pa.RecordBatch]:
    """The rows of `people` who have an event, with their `dates` and `codes`, in order of person_id.

    If any of their events has a `value`, or with `has_values`, the rows also have `values` and `units`.
    """
    people = db.keep(people)
    results = "value, unit" if "value" in events.columns else ""
    # DuckDB holds a grouping's lists in memory, so they are gathered for one range of people at a time.
    coded = db.keep(
        db.sql(
            f"""SELECT person_id, event_date, concat_ws(':', vocabulary_id, code) AS code, {results}
            FROM {{events}} SEMI JOIN {{people}} USING (person_id) ORDER BY person_id""",
            events=events,
            people=people,
        )
    )
    lists = {"dates": "event_date", "codes": "code"}
    if has_values or _has_values(coded):
        lists |= {"values": "value", "units": "unit"}
    gathered = ", ".join(f'[e.{column} FOR e IN events] AS "{name}"' for name, column in lists.items())
    ranges = db.sql(
        """SELECT min(person_id), max(person_id)
        FROM (
          SELECT person_id, sum(count(*)) OVER (ORDER BY person_id) // {size} AS part FROM {coded} GROUP BY person_id
        )
        GROUP BY part ORDER BY part""",
        coded=coded,
        size=_EVENTS_PER_BATCH,
    )
    for first, last in ranges.fetchall():
        rows = db.sql(
            f"""SELECT people.*, {gathered}
            FROM {{people}} JOIN (
              SELECT person_id, list(struct_pack({", ".join(lists.values())})) AS events
              FROM {{coded}} WHERE person_id BETWEEN {{first}} AND {{last}} GROUP BY person_id
            ) USING (person_id) ORDER BY person_id""",
            people=people,
            coded=coded,
            first=first,
            last=last,
        )
        yield from rows.to_arrow_table().combine_chunks().to_batches()
    # A job may stream hundreds of times, and these copies would add up.
    db.connection.execute(f"DROP TABLE {people.alias}; DROP TABLE {coded.alias}")


def _has_values(events: Relation) -> bool:
    return "value" in events.columns and bool(events.filter("value IS NOT NULL").limit(1).fetchall())
