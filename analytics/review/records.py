"""People's dated records in words, and a summary of what recurs in them."""

from collections.abc import Callable
from datetime import date

import pyarrow as pa

from phevec.analytics.event_kinds import KIND
from phevec.analytics.review.rows_by_person import MAX_ROWS, Row, RowsByPerson
from phevec.analytics.review.selection import Selection
from phevec.code_spelling import UNITS
from phevec.errors import require_at_most
from phevec.units import SHORT_NAMES
from phevec.warehouse.database import Database, Relation

PackagedName = Callable[[str], str | None]
"""Names a `VOCABULARY:CODE` where the build has no `code_name`."""

_VISITS = {
    "inpatient": "Hospital stay",
    "emergency": "Emergency visit",
    "emergency-inpatient": "Emergency admission",
    "outpatient": "Outpatient visit",
    "other": "Other visit",
}
_ORDER = ["death", "cohort", "visit", "diagnosis", "procedure", "drug", "test", "other"]
_VALUES_SUMMARISED = 5


class Records:
    def __init__(self, db: Database, selection: Selection, packaged_name: PackagedName, last_day: date) -> None:
        """`last_day` ends the build's data."""
        people = selection.people
        self.events = db.keep(db.sql("FROM {code_event} SEMI JOIN {people} USING (person_id)", people=people))
        require_at_most(len(self.events), MAX_ROWS, "events", "Review fewer people at a time.")
        codes = named_codes(db, self.events, packaged_name)
        self.names: dict[str, str] = dict(codes.select("token, full_name").fetchall())
        tables = {
            "people": people,
            "entries": selection.entries,
            "events": _with_units(db, self.events).join(codes, "vocabulary_id, code"),
            "visits": db.keep(db.sql("FROM {visit} SEMI JOIN {people} USING (person_id)", people=people)),
        }
        by_kind = f"list_position({_ORDER}, kind)"
        self.entries = RowsByPerson(_entries(db, **tables), f"day DESC, {by_kind}, name, token", "dated entries")
        self.summary = RowsByPerson(_summary(db, tables["events"]), f"{by_kind}, last_day DESC, name", "conditions")
        self.people: list[Row] = _people(db, last_day, **tables).order("number").to_arrow_table().to_pylist()


def named_codes(db: Database, events: Relation, packaged_name: PackagedName) -> Relation:
    """Each code of `events` with its `token`, `kind` and `full_name`. A test's is its `name` and then its `result`."""
    codes = db.keep(
        db.sql(
            f"""SELECT vocabulary_id, code, concat_ws(':', vocabulary_id, code) AS token, {KIND} AS kind,
              name AS given, is_diagnosis IS NULL AS is_unlisted
            FROM (SELECT DISTINCT vocabulary_id, code FROM {{events}})
            LEFT JOIN {{code_name}} USING (vocabulary_id, code)""",
            events=events,
        )
    )
    unnamed = [token for (token,) in codes.filter("is_unlisted").select("token").fetchall()]
    packaged = {"token": pa.array(unnamed, pa.string()), "found": pa.array(map(packaged_name, unnamed), pa.string())}
    return db.keep(
        db.sql(
            """SELECT vocabulary_id, code, token, kind, coalesce(given, found, token) AS full_name,
              if(kind = 'test', coalesce(test_name, vocabulary_id || ':' || test), full_name) AS name,
              CASE
                WHEN kind <> 'test' OR test = code THEN NULL
                WHEN starts_with(full_name, name || ': ') THEN full_name[length(name) + 3:]
                ELSE lower(split_part(code, '.', 2))
              END AS result
            FROM (SELECT *, split_part(code, '.', 1) AS test FROM {codes})
            LEFT JOIN {packaged} USING (token)
            LEFT JOIN (SELECT vocabulary_id, code AS test, name AS test_name FROM {code_name})
              USING (vocabulary_id, test)""",
            codes=codes,
            packaged=pa.table(packaged),
        )
    )


def _with_units(db: Database, events: Relation) -> Relation:
    """A unit that is a concept id gets its name. Without one, it must not pass for a second number."""
    return db.sql(
        """SELECT events.* REPLACE (coalesce(short_name, name, regexp_replace(unit, {number}, '(unit \\0)')) AS unit)
        FROM {events} LEFT JOIN {common} USING (unit)
        LEFT JOIN (SELECT code AS unit, name FROM {code_name} WHERE vocabulary_id = {units}) USING (unit)""",
        events=events,
        common=pa.table({"unit": list(SHORT_NAMES), "short_name": list(SHORT_NAMES.values())}),
        number="^[0-9]+$",
        units=UNITS,
    )


def _entries(db: Database, **tables: Relation) -> Relation:
    return db.sql(
        """SELECT *, floor(greatest(day - birth_date, 0) / 365.25)::INT AS age FROM (
          SELECT person_id, event_date AS day, kind, name, token, result, value, unit, on_admission FROM {events}
          UNION ALL BY NAME
          SELECT person_id, start_date AS day, 'visit' AS kind, nullif(end_date, start_date) AS until,
            list_extract({names}, list_position({kinds}, visits.kind)) AS name
          FROM {visits}
          UNION ALL BY NAME
          SELECT person_id, cohort_start_date AS day, 'cohort' AS kind, 'Enters the cohort' AS name,
            nullif(cohort_end_date, cohort_start_date) AS until
          FROM {entries}
          UNION ALL BY NAME
          SELECT person_id, death_date AS day, 'death' AS kind, 'Died' AS name FROM {people} WHERE day IS NOT NULL
        ) JOIN (SELECT person_id, birth_date FROM {people}) USING (person_id)""",
        kinds=list(_VISITS),
        names=list(_VISITS.values()),
        **tables,
    )


def _summary(db: Database, events: Relation) -> Relation:
    """Diagnoses by their phecode, where they have one, and drugs and tests, with each test's latest values."""
    return db.sql(
        """SELECT person_id, kind, coalesce(disease, name) AS name, unit, min(event_date) AS first_day,
          max(event_date) AS last_day, count(DISTINCT event_date) AS n_days,
          list(value ORDER BY event_date DESC, value) FILTER (value IS NOT NULL)[:{n_values}] AS "values"
        FROM {events} LEFT JOIN (
          SELECT vocabulary_id, code, name AS disease FROM {phecode_map} JOIN {phecode} USING (phecode) WHERE direct
        ) USING (vocabulary_id, code)
        WHERE kind IN ('diagnosis', 'drug', 'test') GROUP BY 1, 2, 3, 4""",
        events=events,
        n_values=_VALUES_SUMMARISED,
    )


def _people(db: Database, last_day: date, **tables: Relation) -> Relation:
    """With their periods and first entry, and their age at death or else at the last that is known of them.

    A period that is left open, as by the year 9999, counts up to `last_day`.
    """
    return db.sql(
        """SELECT people.*, periods, entered, last_event, coalesce(n_events, 0) AS n_events,
          coalesce(n_visits, 0) AS n_visits,
          coalesce(death_date, greatest(last_event, last_visit, last_seen)) AS aged_on,
          floor(greatest(aged_on - birth_date, if(aged_on IS NULL, NULL, 0)) / 365.25)::INT AS age
        FROM {people}
        LEFT JOIN (
          SELECT person_id, list([start_date, end_date] ORDER BY start_date) AS periods,
            max(least(end_date, {last_day})) AS last_seen
          FROM {observation_period} SEMI JOIN {people} USING (person_id) GROUP BY ALL
        ) USING (person_id)
        LEFT JOIN (SELECT person_id, min(cohort_start_date) AS entered FROM {entries} GROUP BY ALL) USING (person_id)
        LEFT JOIN (
          SELECT person_id, count(*) AS n_events, max(event_date) AS last_event FROM {events} GROUP BY ALL
        ) USING (person_id)
        LEFT JOIN (
          SELECT person_id, count(*) AS n_visits, max(start_date) AS last_visit FROM {visits} GROUP BY ALL
        ) USING (person_id)""",
        last_day=last_day,
        **tables,
    )
