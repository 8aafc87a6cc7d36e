"""From everyone in the warehouse to the people of a study, counting each who is left out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date

import pandas as pd
import pyarrow as pa

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.study import AttritionStep
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import Unsupported
from phevec.histories import TRAITS
from phevec.warehouse.database import Relation, collect, constant
from phevec.warehouse.hashing import define_xxhash64

FEWER_PEOPLE = "Lower the setting evaluate.max_people."

Removals = Mapping[str, str]
"""Reasons to leave a person out, in order, each with its SQL condition. A null condition removes nobody."""

WITHOUT_HISTORY: Removals = {"no code up to the index date": "n_codes IS NULL"}
NOT_OBSERVED: Removals = {
    "died on or before the index date": "death_date <= index_date",
    "not in observation on the index date": "end_date IS NULL",
}
NOT_AT_RISK: Removals = {
    **NOT_OBSERVED,
    "observation ends on the index date": "end_date = index_date AND NOT dies",
    **WITHOUT_HISTORY,
}


@dataclass(frozen=True)
class Population:
    data: StudyData
    people: Relation
    """With their `index_date`. Somebody who entered a target cohort twice is here twice."""
    rows: pd.DataFrame
    """The same, in order of person_id and index date."""
    attrition: list[AttritionStep]

    @property
    def events(self) -> Relation:
        """Theirs, as known on the index date."""
        return self.data.known_events(self.people)

    def only(self, rows: Relation) -> Relation:
        """Those of `rows` that belong to these people."""
        return rows.join(self.people, "person_id", "semi")

    def histories(self) -> Iterator[pa.RecordBatch]:
        return self.data.histories_at(self.people)


def everyone_on(data: StudyData, index_date: date) -> Relation:
    """The target of the preset tasks. A target has the columns of `person`, and an `index_date`."""
    return data.sql("SELECT *, {index_date} AS index_date FROM {person}", index_date=index_date)


def age_on(day: str) -> str:
    """SQL for the age in years on the date in the column `day`."""
    return f"greatest({day} - birth_date, 0) / 365.25::DOUBLE"


def with_history(data: StudyData, target: Relation) -> Relation:
    """With `n_events`, `n_codes` and `n_years` as known on the index date, and the `age` at the last event."""
    people = data.sql(
        """FROM {target} LEFT JOIN (
          SELECT person_id, index_date, count(*) AS n_events, count(DISTINCT (vocabulary_id, code)) AS n_codes,
            count(DISTINCT year(event_date)) AS n_years, max(event_date) AS last_date
          FROM {events} GROUP BY person_id, index_date
        ) USING (person_id, index_date)""",
        target=target,
        events=data.known_events(target),
    )
    return people.select(f"*, {age_on('last_date')} AS age")


def with_follow_up(data: StudyData, target: Relation) -> Relation:
    """As `with_history`, with `age` on the index date, the period that holds it, and what the next year brings."""
    return data.sql(
        """SELECT people.*, start_date, end_date, (index_date + INTERVAL 1 YEAR)::DATE AS year_end,
          coalesce(death_date <= year_end, false) AS dies, dies OR end_date >= year_end AS followed,
          end_date - DATE '1970-01-01' AS observed_until
        FROM {people} LEFT JOIN {observation_period} period
          ON period.person_id = people.person_id AND index_date BETWEEN start_date AND end_date""",
        people=with_history(data, target).select(f"* REPLACE ({age_on('index_date')} AS age)"),
    )


def washout(days: int) -> Removals:
    return {f"observed for fewer than {days} days": f"index_date - start_date + 1 < {days:d}"} if days else {}


def still_observed(data: StudyData, people: Relation, index_date: date) -> Relation:
    """Those of `people` who have a history, and are alive and in an observation period on the index date.

    Many CDMs end each period at the last contact, so few reach the present. There, the last year counts.
    """
    periods = data.sql(
        """SELECT person_id, end_date >= {index_date} AS is_open FROM {observation_period}
        WHERE start_date <= {index_date} AND end_date > {index_date} - 365""",
        index_date=index_date,
    )
    [(n_open, n_recent)] = periods.aggregate("count(*) FILTER (is_open), count(DISTINCT person_id)").fetchall()
    alive = people.filter(f"n_codes IS NOT NULL AND coalesce(death_date > {constant(index_date)}, true)")
    return data.db.keep(
        alive.join(periods.filter("is_open") if 2 * n_open >= n_recent else periods, "person_id", "semi")
    )


def removed(candidates: Relation, removals: Removals) -> Relation:
    """Rows of a `ToScore`'s `ruled_out`, with the first removal that applies to each of `candidates`, if any does."""
    cases = " ".join(f"WHEN {condition} THEN {constant(reason)}" for reason, condition in removals.items())
    return candidates.select(f"person_id, NULL::VARCHAR AS target, CASE {cases} END AS reason").filter("reason NOTNULL")


def select(
    data: StudyData,
    candidates: Relation,
    removals: Removals,
    settings: EvaluateSettings,
    *,
    columns: tuple[str, ...] = (),
    by_year: bool = False,
    start: str = "people in the warehouse",
) -> Population:
    """Those of `candidates` to whom no removal applies, or a seeded sample of them. `columns` are collected too."""
    for number, vectors in enumerate(data.external):
        candidates = vectors.dated(candidates, column := f"vector_date_{number}")
        removals = {**removals, f"no vector of {vectors.model_id} at the index date": f"{column} IS NULL"}
    if settings.protocol == "cross-validation":
        removals = {**removals, "training or validation people, whom the models saw": "split <> 'test'"}
    wanted = ("person_id", "index_date", "split", "site", *TRAITS, "age", "n_codes", *columns)
    cases = " ".join(f"WHEN {condition} THEN {number}" for number, condition in enumerate(removals.values()))
    n_rows, passed = "n_years" if by_year else "1", f"CASE {cases} ELSE {len(removals)} END"
    marked = data.db.keep(candidates.select(f"{', '.join(wanted)}, birth_date, {n_rows} AS n_rows, {passed} AS passed"))
    steps = _attrition(marked, [start, *removals])
    if not steps[-1].remaining:
        reasons = "; ".join(step.reason for step in steps if step.removed)
        raise Unsupported(f"Nobody is left in the population. People are removed for: {reasons}.")
    people, eligible = marked.filter(f"passed = {len(removals)}"), steps[-1].entries
    size = min(eligible, settings.max_people * eligible // people.sum("n_rows").fetchall()[0][0])
    if size < eligible:
        define_xxhash64(data.db)
        order = f"xxhash64(person_id, {settings.seed}::INTEGER), person_id, index_date"
        people = data.db.keep(people.order(order).limit(size))
        left = len(people.select("person_id").distinct())
        steps.append(
            AttritionStep(f"outside the sample with seed {settings.seed}", steps[-1].remaining - left, left, size)
        )
    rows = collect(people.select(*wanted), limit=settings.max_people, what="people", remedy=FEWER_PEOPLE)
    rows = rows.sort_by([("person_id", "ascending"), ("index_date", "ascending")])
    return Population(
        data,
        people.select("person_id", "index_date", "birth_date", *TRAITS),
        rows.to_pandas(categories=["split", "site", *TRAITS]),
        steps,
    )


def _attrition(marked: Relation, reasons: list[str]) -> list[AttritionStep]:
    """`passed` counts the criteria that a row met before one removed it. A person stays while any row does."""
    rows, people = (
        dict(found.aggregate("passed, count(*)").fetchall())
        for found in (marked, marked.aggregate("max(passed) AS passed", "person_id"))
    )
    return [
        AttritionStep(
            reason,
            people.get(number - 1, 0),
            *(sum(count for passed, count in counts.items() if passed >= number) for counts in (people, rows)),
        )
        for number, reason in enumerate(reasons)
    ]
