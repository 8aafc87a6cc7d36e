"""The rows of the event tables: their outcomes, the levels of tests, and the codes that their spellings stand for."""

from collections.abc import Mapping
from datetime import date

import pyarrow as pa

from phevec.etl.build import row_outcomes
from phevec.etl.build.judging.chunk import first_that_holds
from phevec.etl.build.judging.people import judge_dated
from phevec.etl.build.placeholders import Placeholders

SPELLING = pa.schema(
    {
        "source": pa.int32(),
        "value": pa.string(),
        "source_concept_id": pa.int64(),
        "concept_id": pa.int64(),
        "type_concept_id": pa.int64(),
        "level": pa.string(),
        "written_unit": pa.string(),
    }
)
"""All that decides a row's codes."""
READINGS = pa.schema(
    [
        *SPELLING,
        ("counted_as", pa.int32()),
        ("number", pa.int32()),
        ("icd10_number", pa.int32()),
        ("is_icd9", pa.bool_()),
        ("is_test", pa.bool_()),
        ("unit", pa.string()),
    ]
)
"""One event of a spelling, by its code's number. A doubtful one has two. `is_icd9` is set for a certain diagnosis."""
TALLY = pa.schema([("outcome", pa.string()), *SPELLING, ("n", pa.int64())])
RESULTS = pa.schema({"concept_id": pa.int64(), "unit": pa.string(), "number": pa.float64(), "n": pa.int64()})


def judge_events(table: str, as_of: date | None, placeholders: Placeholders) -> str:
    doubts = f"{placeholders.outcome('date')}, {first_that_holds({row_outcomes.UNCONFIRMED: 'unconfirmed'})}"
    return f"SELECT * REPLACE (coalesce(outcome, {doubts}) AS outcome) FROM ({judge_dated(table, as_of)})"


def level_of(number: str, low: str, high: str) -> str:
    """Spark reads this too."""
    is_judged = f"{number} IS NOT NULL AND coalesce({low}, {high}) IS NOT NULL"
    return first_that_holds({"LOW": f"{number} < {low}", "HIGH": f"{number} > {high}", "NORMAL": is_judged})


def with_level(rows: str) -> str:
    """`level` is empty where there is no result, or none of `ranges` for it."""
    level = f"coalesce(level, {level_of('number', 'low', 'high')}, stated, '')"
    return f"""
        SELECT results.* REPLACE ({level} AS level)
        FROM ({rows}) AS results LEFT JOIN ranges ON test = ranges.concept_id AND results.unit = ranges.unit"""


def without_level(rows: str) -> str:
    return f"SELECT *, '' AS level, '' AS written_unit, NULL::DOUBLE AS number FROM ({rows})"


def count_results(rows: str) -> str:
    """The rows of `RESULTS`: training people's results by number, and in a row without one, those people."""
    return f"""
        WITH results AS MATERIALIZED (
            SELECT person_id, test AS concept_id, unit, number
            FROM ({rows}) SEMI JOIN (FROM known WHERE is_training) USING (person_id)
            WHERE outcome IS NULL AND number IS NOT NULL AND unit IS NOT NULL
        )
        SELECT concept_id, unit, number, count(*) AS n FROM results GROUP BY ALL
        UNION ALL BY NAME
        SELECT concept_id, unit, count(DISTINCT person_id) AS n FROM results GROUP BY ALL"""


def tally(events: Mapping[int, str]) -> str:
    """The rows of `TALLY`: the usable rows by spelling, and the others by outcome. `events` is by source."""
    spelled = ", ".join(f"if(outcome IS NULL, {name}, NULL) AS {name}" for name in SPELLING.names[1:])
    counted = " UNION ALL ".join(
        f"SELECT outcome, {source} AS source, {', '.join(SPELLING.names[1:])}, count(*) AS n FROM ({rows}) GROUP BY ALL"
        for source, rows in events.items()
    )
    return f"SELECT outcome, source, {spelled}, sum(n)::BIGINT AS n FROM ({counted}) GROUP BY ALL"


def spelled_events(events: Mapping[int, str]) -> str:
    """The usable rows, once for each of their `readings`. Some exports write 0 for "no visit"."""
    return " UNION ALL ".join(
        f"""
        SELECT person_id, date AS event_date, nullif(visit_occurrence_id, 0) AS visit_id, on_admission,
            counted_as AS source, readings.number, icd10_number, is_icd9,
            if(is_test, events.number, NULL) AS value, readings.unit
        FROM ({rows}) AS events
        JOIN (FROM readings WHERE source = {source}) AS readings USING ({", ".join(SPELLING.names[1:])})
        WHERE outcome IS NULL"""
        for source, rows in events.items()
    )
