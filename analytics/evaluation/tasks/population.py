"""From everyone in the warehouse to the people of a study, counting each who is left out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date

import pandas as pd
import pyarrow as pa

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.index_date import year_after
from phevec.analytics.evaluation.tasks.study import AttritionStep
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import Unsupported
from phevec.histories import TRAITS
from phevec.warehouse.database import Relation, collect
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.history_batches import history_batches

FEWER_PEOPLE = "Lower the setting evaluate.max_people."

Removals = Mapping[str, str]
"""Reasons to leave a person out, in order, each with its SQL condition. A null condition removes nobody."""

WITHOUT_HISTORY: Removals = {"no code up to the index date": "n_codes IS NULL"}
NOT_AT_RISK: Removals = {
    "died on or before the index date": "death_date <= index_date",
    "not in observation on the index date": "end_date IS NULL",
    "observation ends on the index date": "end_date = index_date AND NOT dies",
    **WITHOUT_HISTORY,
}


@dataclass(frozen=True)
class Population:
    data: StudyData
    people: Relation
    events: Relation
    """Theirs, up to the index date."""
    rows: pd.DataFrame
    """One per person, in order of person_id."""
    attrition: list[AttritionStep]

    def only(self, rows: Relation) -> Relation:
        """Those of `rows` that belong to these people."""
        return rows.join(self.people, "person_id", "semi")

    def histories(self) -> Iterator[pa.RecordBatch]:
        return history_batches(self.data.db, self.events, self.people)


def events_up_to(data: StudyData, index_date: date) -> Relation:
    return data.sql("FROM {code_event} WHERE event_date <= {index_date}", index_date=index_date)


def age_on(day: str) -> str:
    """SQL for the age in years on the date in the column `day`."""
    return f"greatest({day} - birth_date, 0) / 365.25::DOUBLE"


def with_history(data: StudyData, index_date: date) -> Relation:
    """Everyone, with `n_events`, `n_codes` and `n_years` up to `index_date`, and their `age` at the last event."""
    people = data.sql(
        """SELECT *, {index_date} AS index_date FROM {person} LEFT JOIN (
          SELECT person_id, count(*) AS n_events, count(DISTINCT (vocabulary_id, code)) AS n_codes,
            count(DISTINCT year(event_date)) AS n_years, max(event_date) AS last_date
          FROM {events} GROUP BY person_id
        ) USING (person_id)""",
        events=events_up_to(data, index_date),
        index_date=index_date,
    )
    return people.select(f"*, {age_on('last_date')} AS age")


def with_follow_up(data: StudyData, index_date: date) -> Relation:
    """As `with_history`, with `age` on the index date, the period that holds it, and what the next year brings."""
    return data.sql(
        """SELECT *, coalesce(death_date <= {end}, false) AS dies, dies OR end_date >= {end} AS followed,
          end_date - DATE '1970-01-01' AS observed_until
        FROM {people}
        LEFT JOIN (FROM {observation_period} WHERE {index_date} BETWEEN start_date AND end_date) USING (person_id)""",
        people=with_history(data, index_date).select(f"* REPLACE ({age_on('index_date')} AS age)"),
        index_date=index_date,
        end=year_after(index_date),
    )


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
    alive = people.filter("n_codes IS NOT NULL AND coalesce(death_date > index_date, true)")
    return data.db.keep(
        alive.join(periods.filter("is_open") if 2 * n_open >= n_recent else periods, "person_id", "semi")
    )


def select(
    data: StudyData,
    candidates: Relation,
    removals: Removals,
    index_date: date,
    settings: EvaluateSettings,
    *,
    columns: tuple[str, ...] = (),
    by_year: bool = False,
) -> Population:
    """Those of `candidates` to whom no removal applies, or a seeded sample of them. `columns` are collected too."""
    if settings.protocol == "cross-validation":
        removals = {**removals, "training or validation people, whom the models saw": "split <> 'test'"}
    wanted = ("person_id", "split", "site", *TRAITS, "age", "n_codes", *columns)
    cases = " ".join(f"WHEN {condition} THEN {number}" for number, condition in enumerate(removals.values()))
    n_rows = "n_years" if by_year else "1"
    marked = data.db.keep(
        candidates.select(f"{', '.join(wanted)}, birth_date, {n_rows} AS n_rows, CASE {cases} END AS removal")
    )
    counts = dict(marked.aggregate("removal, count(*)").fetchall())
    steps = [AttritionStep("people in the warehouse", 0, sum(counts.values()))]
    for number, reason in enumerate(removals):
        steps.append(AttritionStep(reason, removed := counts.get(number, 0), steps[-1].remaining - removed))
    if None not in counts:
        reasons = "; ".join(step.reason for step in steps if step.removed)
        raise Unsupported(f"Nobody is left in the population on {index_date}. People are removed for: {reasons}.")
    people, eligible = marked.filter("removal IS NULL"), counts[None]
    size = min(eligible, settings.max_people * eligible // people.sum("n_rows").fetchall()[0][0])
    if size < eligible:
        define_xxhash64(data.db)
        people = data.db.keep(people.order(f"xxhash64(person_id, {settings.seed}::INTEGER), person_id").limit(size))
        steps.append(AttritionStep(f"outside the sample with seed {settings.seed}", eligible - size, size))
    rows = collect(people.select(*wanted), limit=settings.max_people, what="people", remedy=FEWER_PEOPLE)
    return Population(
        data,
        people.select("person_id", "birth_date", *TRAITS),
        events_up_to(data, index_date).join(people, "person_id", "semi"),
        rows.sort_by("person_id").to_pandas(categories=["split", "site", *TRAITS]),
        steps,
    )
