"""Queries from the warehouse's tables to the cases of each disease."""

from collections.abc import Mapping

import pyarrow as pa

from phevec.query.in_process import view
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.hashing import define_xxhash64

COHORT_PREFIX = "cohort:"


def phecode_onsets(db: Database, person_phecode: Relation, people: Relation) -> Relation:
    """One code makes a case. Someone recorded as the wrong sex for a phecode is not one."""
    return db.sql(
        """SELECT phecode, person_id, first_date AS onset_date
        FROM {person_phecode} JOIN {people} USING (person_id) ANTI JOIN {wrong_sex} USING (phecode, sex)""",
        person_phecode=person_phecode,
        people=people,
        wrong_sex=view(db, "wrong_sex"),
    )


def cohort_onsets(db: Database, cohort: Relation) -> Relation:
    """A member's onset is their first entry."""
    return db.sql(
        """SELECT {prefix} || cohort_definition_id AS phecode, subject_id AS person_id,
          min(cohort_start_date) AS onset_date
        FROM {cohort} GROUP BY cohort_definition_id, subject_id""",
        prefix=COHORT_PREFIX,
        cohort=cohort,
    )


def with_landmarks(db: Database, onsets: Relation, landmark_years: Mapping[str, int]) -> Relation:
    """The onsets of the diseases in `landmark_years`, each with the last day that its vector may see."""
    return db.sql(
        """SELECT onsets.*, make_date(year(onset_date) + years, 12, 31) AS landmark
        FROM {onsets} JOIN {asked} USING (phecode)""",
        onsets=onsets,
        asked=pa.table({"phecode": list(landmark_years), "years": list(landmark_years.values())}),
    )


def with_history(db: Database, cases: Relation, events: Relation) -> Relation:
    """Those with an event by their landmark. Only a cohort's member can be without one."""
    return db.sql(
        """SELECT cases.* FROM {cases}
        JOIN (SELECT person_id, min(event_date) AS first_event FROM {events} GROUP BY person_id) USING (person_id)
        WHERE first_event <= landmark""",
        cases=cases,
        events=events,
    )


def with_sample(db: Database, cases: Relation, size: int, seed: int) -> Relation:
    """Add `is_sampled`, which is true of at most `size` cases of each disease, whatever their order."""
    define_xxhash64(db)
    return db.sql(
        """SELECT * EXCLUDE (draw),
          row_number() OVER (PARTITION BY phecode ORDER BY draw, person_id) <= {size} AS is_sampled
        FROM (SELECT *, xxhash64({seed}::INTEGER, phecode, person_id) AS draw FROM {cases})""",
        cases=cases,
        seed=seed,
        size=size,
    )


def with_observation(db: Database, cases: Relation, people: Relation, periods: Relation) -> Relation:
    """One disease's cases with their traits, by person_id. `observed_until` ends the period that holds the landmark."""
    return db.sql(
        """SELECT cases.*, birth_date, death_date, sex, race, ethnicity, site, observed_until, last_observed
        FROM {cases} JOIN {people} USING (person_id) LEFT JOIN (
          SELECT person_id, max(end_date) FILTER (landmark BETWEEN start_date AND end_date) AS observed_until,
            max(end_date) AS last_observed
          FROM {cases} JOIN {periods} USING (person_id) GROUP BY person_id
        ) USING (person_id)
        ORDER BY person_id""",
        cases=cases,
        people=people,
        periods=periods,
    )
