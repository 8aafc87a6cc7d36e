"""Deaths that the rest of the CDM contradicts. THEMIS lets care that goes on after a death cast doubt on the death."""

from phevec.etl.build import row_outcomes
from phevec.etl.build.judging.chunk import first_per_person, first_that_holds, quoted
from phevec.etl.build.judging.people import is_after_death
from phevec.etl.build.placeholders import Placeholders

_DAYS_OF_CARE = 3


def last_alive(care: str, placeholders: Placeholders) -> str:
    """`alive_on`: the last day that several days of care vouch for, of those who had such care after their death.

    `care` has person_id, date and outcome.
    """
    return f"""
        SELECT person_id, list_reverse_sort(list(DISTINCT date))[{_DAYS_OF_CARE}] AS alive_on
        FROM ({care})
        WHERE outcome = {quoted(row_outcomes.AFTER_DEATH)} AND NOT {placeholders.include("date")}
        GROUP BY person_id
        HAVING alive_on IS NOT NULL"""


def credible_deaths(placeholders: Placeholders) -> str:
    """Judge the deaths again. A later row may take the place of one that is set aside."""
    outcome = f"coalesce(nullif(outcome, {quoted(row_outcomes.DUPLICATE)}), {_doubt('date', placeholders)})"
    judged = f"SELECT person_id, date, {outcome} AS outcome FROM judged_death LEFT JOIN alive USING (person_id)"
    return first_per_person(judged, "date")


def credible_own_deaths(placeholders: Placeholders) -> str:
    """The same for CDM 6.0, which has the death in the person's own row."""
    credible = f"if({_doubt('death_datetime', placeholders)} IS NULL, death_datetime, NULL)"
    return f"SELECT listed.* REPLACE ({credible} AS death_datetime) FROM listed LEFT JOIN alive USING (person_id)"


def _doubt(death: str, placeholders: Placeholders) -> str:
    return first_that_holds(
        {
            row_outcomes.PLACEHOLDER: placeholders.include(death),
            row_outcomes.DOUBTED_DEATH: is_after_death("alive_on", death),
        }
    )
