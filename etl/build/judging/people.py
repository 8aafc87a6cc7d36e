"""People, their deaths and deprivation, and whether a dated row fits its person's life."""

from datetime import date

from phevec.etl.build import row_outcomes
from phevec.etl.build.judging.chunk import (
    clipped,
    first_per_person,
    first_that_holds,
    is_in_calendar,
    is_later,
    quoted,
)
from phevec.etl.sources.source import MALFORMED
from phevec.histories import UNKNOWN_TRAIT

_OLDEST = 125
_DAYS_AFTER_DEATH = 60
_UNREADABLE = {row_outcomes.MALFORMED_ROW: MALFORMED, row_outcomes.NO_PERSON_ID: "person_id IS NULL"}

LISTED = "SELECT * EXCLUDE (outcome) FROM judged_person WHERE outcome IS NOT DISTINCT FROM absence"
"""One row for each person, those who are left out on purpose too."""


def judge_people(as_of: date | None) -> str:
    """Each row of the CDM's person table, with its outcome.

    Of several rows for one id, the same one always wins. Those who are left out on purpose have that as their
    `absence`, which becomes the outcome of all their rows in other tables.
    """
    faults = _UNREADABLE | {row_outcomes.NO_BIRTH_YEAR: "year_of_birth IS NULL"}
    absences = {row_outcomes.FORGOTTEN: "forgotten", row_outcomes.LATER: is_later("earliest_birth", as_of)}
    repeats = {
        row_outcomes.SHARED_ID: "year_of_birth != first(year_of_birth) OVER rivals OR sex != first(sex) OVER rivals",
        row_outcomes.DUPLICATE: "row_number() OVER rivals > 1",
    }
    return f"""
        SELECT * EXCLUDE (fault), coalesce(fault, {first_that_holds(repeats)}, absence) AS outcome
        FROM (
            SELECT * EXCLUDE ({MALFORMED}) REPLACE ({clipped("birth_date", as_of)} AS birth_date),
                {first_that_holds(faults)} AS fault, {first_that_holds(absences)} AS absence
            FROM person
        )
        WINDOW rivals AS (
            PARTITION BY person_id, fault
            ORDER BY birth_date, sex, race, ethnicity, site, death_datetime, absence, year_of_birth
            ROWS UNBOUNDED PRECEDING
        )"""


def judge_deaths(as_of: date | None) -> str:
    """The earliest death counts: any other choice would let a later record change an earlier build."""
    return first_per_person(
        judge_dated("death", as_of, people="(SELECT *, NULL::DATE AS death_date FROM listed)"), "date"
    )


def judge_deprivation() -> str:
    faults = _UNREADABLE | {
        row_outcomes.UNKNOWN_PERSON: "year_of_birth IS NULL",
        row_outcomes.NO_LEVEL: "level IS NULL",
    }
    judged = f"""
        SELECT person_id, level, coalesce(absence, {first_that_holds(faults)}) AS outcome
        FROM deprivation LEFT JOIN listed USING (person_id)"""
    return first_per_person(judged, "level")


def known_people(as_of: date | None) -> str:
    """Those who are listed, with the deaths and levels that are kept. CDM 6.0 has the death in the person's own row."""
    own = f"if(year(death_datetime) >= year_of_birth AND NOT {is_later('death_datetime', as_of)}, death_datetime, NULL)"
    return f"""
        SELECT listed.*, least(date, {own}) AS death_date, coalesce(level, {quoted(UNKNOWN_TRAIT)}) AS deprivation
        FROM listed
        LEFT JOIN (FROM judged_death WHERE outcome IS NULL) USING (person_id)
        LEFT JOIN (FROM judged_deprivation WHERE outcome IS NULL) USING (person_id)"""


def judge_dated(table: str, as_of: date | None, *, people: str = "known", within_life: bool = True) -> str:
    """Add to rows with a person_id and a `date` the outcome that these two decide."""
    reasons = _UNREADABLE | {
        row_outcomes.NO_DATE: f"date IS NULL OR NOT {is_in_calendar('date')}",
        row_outcomes.LATER: is_later("date", as_of),
        row_outcomes.UNKNOWN_PERSON: "year_of_birth IS NULL",
    }
    if within_life:
        reasons |= {
            # Sites impute birthdays too, so only the year is trusted to rule an event out.
            row_outcomes.BEFORE_BIRTH: "year(date) < year_of_birth",
            row_outcomes.BEYOND_LIFE: f"year(date) > year_of_birth + {_OLDEST}",
            row_outcomes.AFTER_DEATH: is_after_death("date", "death_date"),
        }
    return f"""
        SELECT {table}.* EXCLUDE ({MALFORMED}), coalesce(absence, {first_that_holds(reasons)}) AS outcome
        FROM {table} LEFT JOIN {people} USING (person_id)"""


def is_after_death(day: str, death: str) -> str:
    """Results and bills still arrive for some weeks."""
    return f"{day} - {death} > {_DAYS_AFTER_DEATH}"
