"""The passes over the chunks. Each counts what the driver needs to decide the next, and the last gives the rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import pyarrow as pa

from phevec.etl.build import row_outcomes
from phevec.etl.build.derivation_pass import ChunkRows
from phevec.etl.build.judging import deaths, events, nearby_codes, people, spans
from phevec.etl.build.judging.chunk import Chunk, is_in_calendar, quoted
from phevec.etl.build.placeholders import ENDS, STARTS, Placeholders
from phevec.etl.sources.tables import DEATH, DEPRIVATION, MEASUREMENT, OBSERVATION_PERIOD, PERSON, VISIT

DAYS = pa.schema({"name": pa.string(), "day": pa.date32(), "outcome": pa.string(), "n": pa.int64()})
"""The usable rows by table and day, and the others by outcome."""
DOUBTED = "doubted"
"""Among the outcomes of the last pass: people whose care goes on after a death."""


def published_rows(names: pa.StringArray, tables: Mapping[str, pa.Table]) -> ChunkRows:
    """Of a chunk of person and of code_event's keys, which need no judging. `names` has the codes by number."""
    chunk = Chunk({**tables, "codes": pa.table({"name": names, "number": range(len(names))})})
    coded = """
        SELECT person_id, event_date, number, 0 AS source, NULL::DOUBLE AS value, '' AS unit, false AS on_admission
        FROM code_event SEMI JOIN person USING (person_id) JOIN codes ON name = vocabulary_id || ':' || code"""
    return ChunkRows(chunk.rows("FROM person ORDER BY person_id"), chunk.rows(coded))


@dataclass(frozen=True)
class Judge:
    """What is known of the whole CDM so far."""

    as_of: date | None
    sources: Mapping[str, int]
    """The event tables that the CDM has, with their numbers."""
    placeholders: Placeholders = field(default_factory=Placeholders)
    doubts_deaths: bool = False
    has_periods: bool = True
    ranges: pa.Table | None = None
    """The rows of measurement_range, if measurements are read."""
    readings: pa.Table | None = None
    """The rows of `READINGS`."""
    months: dict[int, bool] | None = None
    """From `revision_by_month`, if some reading is doubtful."""

    def count_days(self, tables: Mapping[str, pa.Table]) -> pa.Table:
        dated = {
            **{name: f"SELECT date, outcome FROM ({people.judge_dated(name, self.as_of)})" for name in self.sources},
            VISIT.name: f"SELECT start_date, outcome FROM ({spans.judge_visits(self.as_of, self.placeholders)})",
            DEATH.name: "SELECT death_date, absence FROM known",
            STARTS: "SELECT start_date, outcome FROM periods",
            ENDS: "SELECT end_date, outcome FROM periods",
        }
        counted = " UNION ALL ".join(
            f"SELECT {quoted(name)} AS name, *, count(*) AS n FROM ({rows}) AS dated(day, outcome) GROUP BY ALL"
            for name, rows in dated.items()
        )
        day = f"if(outcome IS NULL AND {is_in_calendar('day')}, day, NULL)"
        chunk = self._open(tables)
        chunk.keep("periods", spans.judge_periods(self.as_of))
        return chunk.rows(f"SELECT name, {day} AS day, outcome, n FROM ({counted})")

    def count_results(self, tables: Mapping[str, pa.Table]) -> pa.Table:
        rows = events.judge_events(MEASUREMENT.name, self.as_of, self.placeholders)
        return self._open(tables).rows(events.count_results(rows))

    def count_spellings(self, tables: Mapping[str, pa.Table]) -> pa.Table:
        return self._open(tables).rows(events.tally(self._events()))

    def count_doubts(self, tables: Mapping[str, pa.Table]) -> pa.Table:
        return nearby_codes.count_doubts(self._open(tables), events.spelled_events(self._events()))

    def rows(self, tables: Mapping[str, pa.Table]) -> ChunkRows:
        chunk, coded = self._open(tables), events.spelled_events(self._events())
        if self.months is not None:
            coded = nearby_codes.settled(chunk, coded, self.months)
        chunk.keep("judged_visit_occurrence", spans.judge_visits(self.as_of, self.placeholders))
        chunk.keep("judged_observation_period", spans.judge_periods(self.as_of))
        usable = "FROM judged_{} WHERE outcome IS NULL ORDER BY person_id, start_date"
        return ChunkRows(
            people=chunk.rows("FROM known WHERE absence IS NULL ORDER BY person_id"),
            coded=chunk.rows(f"SELECT person_id, event_date, number, source, value, unit, on_admission FROM ({coded})"),
            visits=chunk.rows(usable.format(VISIT.name)),
            periods=chunk.rows(usable.format(OBSERVATION_PERIOD.name)) if self.has_periods else None,
            outcomes=chunk.rows(self._outcomes()),
        )

    def _open(self, tables: Mapping[str, pa.Table]) -> Chunk:
        """With `known`, the people against whom every other row is judged."""
        given = {"ranges": self.ranges, "readings": self.readings}
        chunk = Chunk({**tables, **{name: rows for name, rows in given.items() if rows is not None}})
        chunk.keep("judged_person", people.judge_people(self.as_of))
        chunk.keep("listed", people.LISTED)
        chunk.keep("judged_death", people.judge_deaths(self.as_of))
        chunk.keep("judged_deprivation", people.judge_deprivation())
        chunk.keep("known", people.known_people(self.as_of))
        if self.doubts_deaths:
            dated = (people.judge_dated(name, self.as_of) for name in (*self.sources, VISIT.name))
            care = " UNION ALL ".join(f"SELECT person_id, date, outcome FROM ({rows})" for rows in dated)
            chunk.keep("alive", deaths.last_alive(care, self.placeholders))
            chunk.keep("judged_death", deaths.credible_deaths(self.placeholders))
            chunk.keep("listed", deaths.credible_own_deaths(self.placeholders))
            chunk.keep("known", people.known_people(self.as_of))
        return chunk

    def _events(self) -> dict[int, str]:
        found = {}
        for name, source in self.sources.items():
            has_levels = name == MEASUREMENT.name and self.ranges is not None
            rows = events.judge_events(name, self.as_of, self.placeholders)
            found[source] = events.with_level(rows) if has_levels else events.without_level(rows)
        return found

    def _outcomes(self) -> str:
        """Rows by name and outcome, for the tables that hold no events."""
        kept, duplicate = quoted(row_outcomes.KEPT), quoted(row_outcomes.DUPLICATE)
        parts = [
            f"SELECT {quoted(name)} AS name, coalesce(outcome, {kept}) AS outcome, 1 AS n FROM judged_{name}"
            for name in (PERSON.name, DEATH.name, DEPRIVATION.name, VISIT.name, OBSERVATION_PERIOD.name)
        ]
        repeated = f"FROM judged_{VISIT.name} WHERE n_rows > 1"
        parts.append(f"SELECT {quoted(VISIT.name)}, coalesce(outcome, {duplicate}), n_rows - 1 {repeated}")
        if self.doubts_deaths:
            parts.append(f"SELECT {quoted(DOUBTED)}, {quoted(DOUBTED)}, 1 FROM alive")
        return f"SELECT name, outcome, sum(n)::BIGINT AS n FROM ({' UNION ALL '.join(parts)}) GROUP BY ALL"
