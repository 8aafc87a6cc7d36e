"""Turn offered rows of people and dates, which are text, into a valid OHDSI cohort."""

from dataclasses import dataclass

from phevec.errors import InputError
from phevec.warehouse.database import Database, Relation

_MOST_TALLIES = 20
_IDS_SHOWN = 10
_FAULTS = {
    "name nobody in the view person": "NOT is_known",
    "have a missing date, or text not of the form 2020-12-31": "first_day IS NULL OR last_day IS NULL",
    "end before they start": "last_day < first_day",
}


@dataclass(frozen=True)
class Cohort:
    intervals: Relation
    """subject_id, cohort_start_date and cohort_end_date."""
    tallies: dict[str, int]
    """The number of rows under each text in the column `tally`."""


def rows_of_cohort(rows: Relation, source_id: int) -> Relation:
    """Rows that carry a cohort_definition_id, as an ATLAS table's do, count only where it is `source_id`."""
    if "cohort_definition_id" not in rows.columns:
        return rows
    carried = _whole_number("cohort_definition_id")
    found = rows.select(f"{carried} AS id").distinct().order(f"id IS NOT NULL, id <> {source_id:d}, id")
    ids = [number for (number,) in found.limit(_IDS_SHOWN).fetchall()]
    if None in ids:
        raise InputError("Some rows have no readable cohort_definition_id, and may be this cohort's. Mend them.")
    if ids and source_id not in ids:
        raise InputError(
            f"No row has the cohort_definition_id {source_id} (the first are {', '.join(map(str, ids))}). "
            "Say which to take with --source-id."
        )
    return rows.filter(f"{carried} = {source_id:d}")


def valid_cohort(db: Database, rows: Relation, *, is_imported: bool = False) -> Cohort:
    """A person's overlapping rows become one interval.

    Rows are counted by their `tally`, if they have one. A row with a tally and no subject is only counted. So are the
    people of an imported cohort whom the build left out, or who were erased.
    """
    typed = rows.select(
        f"""{_whole_number("subject_id")} AS person_id, subject_id IS NOT NULL AS has_subject,
        {_day("cohort_start_date")} AS first_day, {_day("cohort_end_date")} AS last_day,
        {"tally" if "tally" in rows.columns else "NULL::VARCHAR"} AS tally"""
    )
    judged = db.sql(
        """SELECT
            typed.person_id, first_day, last_day, person.person_id IS NOT NULL AS is_known,
            {is_imported} AND has_subject AND NOT is_known AS is_stranger,
            if(is_stranger, 'left out: not in the view person', tally) AS tally,
            NOT is_stranger AND (has_subject OR typed.tally IS NULL) AS is_member
        FROM {typed} LEFT JOIN {person} ON person.person_id = typed.person_id""",
        typed=typed,
        is_imported=is_imported,
    )
    judged = db.keep(judged)
    tallies, members = _tallies(judged), judged.filter("is_member")
    _refuse_faults(members, tallies)
    return Cohort(_merged(db, members), tallies)


def count_unobserved(db: Database, intervals: Relation) -> int:
    """Intervals that start outside the person's observation periods, which OHDSI's tools do not expect."""
    query = """FROM {intervals} ANTI JOIN {observation_period}
        ON person_id = subject_id AND cohort_start_date BETWEEN start_date AND end_date"""
    return len(db.sql(query, intervals=intervals))


def _whole_number(column: str) -> str:
    # A cast would round 1.5. A float too large to hold an id exactly is spelled with an exponent, and fails here.
    return rf"TRY_CAST(regexp_extract({column}, '^\s*([-+]?\d+)(\.0*)?\s*$', 1) AS BIGINT)"


def _day(column: str) -> str:
    return rf"TRY_CAST(regexp_extract(trim({column}), '^(\d{{4}}-\d\d?-\d\d?)([ T]|$)', 1) AS DATE)"


def _tallies(judged: Relation) -> dict[str, int]:
    counted = (
        judged.filter("tally IS NOT NULL").aggregate("tally, count(*)", "tally").limit(_MOST_TALLIES + 1).fetchall()
    )
    if len(counted) > _MOST_TALLIES:
        raise InputError(f"The column tally has over {_MOST_TALLIES} values. It is for counting rows by a few reasons.")
    return dict(sorted(counted))


def _refuse_faults(members: Relation, tallies: dict[str, int]) -> None:
    counters = ", ".join(f"count(*) FILTER ({condition})" for condition in _FAULTS.values())
    ((total, *counts),) = members.aggregate(f"count(*), {counters}").fetchall()
    if total == 0:
        reasons = "".join(f"\n  {count:,} {text}" for text, count in tallies.items())
        raise InputError(f"There is no row for this cohort, so nothing was stored.{reasons}")
    if found := [f"{count:,} {fault}" for fault, count in zip(_FAULTS, counts, strict=True) if count]:
        raise InputError(f"Of the cohort's {total:,} rows, {'; '.join(found)}. Fix them or leave them out.")


def _merged(db: Database, members: Relation) -> Relation:
    return db.sql(
        """WITH spans AS (SELECT DISTINCT person_id, first_day, last_day FROM {members}),
        marked AS (
            SELECT *, first_day > max(last_day) OVER (
                PARTITION BY person_id ORDER BY first_day, last_day ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS follows_gap
            FROM spans
        ),
        numbered AS (
            SELECT *, count(*) FILTER (follows_gap) OVER (PARTITION BY person_id ORDER BY first_day, last_day) AS gaps
            FROM marked
        )
        SELECT person_id AS subject_id, min(first_day) AS cohort_start_date, max(last_day) AS cohort_end_date
        FROM numbered GROUP BY person_id, gaps ORDER BY ALL""",
        members=members,
    )
