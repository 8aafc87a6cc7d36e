"""Stream people's histories from DuckDB, in the rows that `history_rows` gives on Spark."""

from collections.abc import Iterator

import pyarrow as pa

from phevec.warehouse.database import Database, Relation

_EVENTS_PER_BATCH = 500_000


def history_batches(db: Database, events: Relation, people: Relation) -> Iterator[pa.RecordBatch]:
    """The rows of `people` who have an event, with their `dates` and `codes`, in order of person_id.

    If any of their events has a `value`, the rows also have `values` and `units`.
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
    if results and coded.filter("value IS NOT NULL").limit(1).fetchall():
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
