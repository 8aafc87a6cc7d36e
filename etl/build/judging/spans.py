"""Visits and observation periods."""

from datetime import date

from phevec.etl.build import row_outcomes
from phevec.etl.build.judging.chunk import clipped, first_that_holds
from phevec.etl.build.judging.people import judge_dated
from phevec.etl.build.placeholders import Placeholders


def judge_visits(as_of: date | None, placeholders: Placeholders) -> str:
    """Of the `n_rows` visits of one kind on one day, the longest. One that ends on a placeholder is still open."""
    end = f"max({clipped('greatest(date, end_date)', as_of)})"
    return f"""
        SELECT person_id, date AS start_date, if({placeholders.include(end)}, date, {end}) AS end_date, kind,
            coalesce(outcome, {placeholders.outcome("date")}) AS outcome, count(*) AS n_rows
        FROM ({judge_dated("visit_occurrence", as_of)}) AS visits
        GROUP BY person_id, date, kind, visits.outcome"""


def judge_periods(as_of: date | None) -> str:
    """Periods that overlap or touch become one: the first of them is kept, and takes the last end."""
    faults = {row_outcomes.NO_DATE: "end_date IS NULL", row_outcomes.BACKWARDS: "end_date < date"}
    in_order = "PARTITION BY person_id, outcome ORDER BY start_date, end_date"
    covered_to = f"max(end_date) OVER ({in_order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    return f"""
        WITH periods AS (
            SELECT person_id, date AS start_date, {clipped("end_date", as_of)} AS end_date,
                coalesce(outcome, {first_that_holds(faults)}) AS outcome
            FROM ({judge_dated("observation_period", as_of, within_life=False)})
        ),
        opening AS (SELECT *, coalesce(start_date - {covered_to} > 1, true) AS opens FROM periods),
        stretches AS (SELECT *, count_if(opens) OVER ({in_order}) AS stretch FROM opening)
        SELECT person_id, start_date, max(end_date) OVER (PARTITION BY person_id, outcome, stretch) AS end_date,
            false AS derived, coalesce(outcome, {first_that_holds({row_outcomes.MERGED: "NOT opens"})}) AS outcome
        FROM stretches"""
