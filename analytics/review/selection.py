"""Who is reviewed: a cohort or a list, whole or as a seeded sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from phevec.errors import InputError, NotReady, SettingsError
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.cohorts import COHORT

MAX_PEOPLE = 1000
_PLACES_NAMED = 10


@dataclass(frozen=True)
class Request:
    person_ids: Sequence[int]
    cohort: int | None
    sample: int | None

    def __post_init__(self) -> None:
        if self.sample is not None and not 1 <= self.sample <= MAX_PEOPLE:
            raise SettingsError(f"--sample must lie between 1 and {MAX_PEOPLE:,}.")
        self.require_few(len(self.person_ids))

    def require_few(self, n_people: int) -> None:
        if n_people > MAX_PEOPLE and self.sample is None:
            raise InputError(
                f"That is {n_people:,} people, and a review holds at most {MAX_PEOPLE:,}. "
                "Name fewer, or draw some at random with --sample N."
            )


@dataclass(frozen=True)
class Selection:
    title: str
    people: Relation
    """Their rows of `person`, each with its `number` from 1. A list keeps its order."""
    entries: Relation
    """person_id, cohort_start_date and cohort_end_date. A list has none."""
    notes: list[str]
    """Who was left out, without their ids."""


def select(job: Publication, request: Request) -> Selection:
    db, notes = job.db, []
    if request.cohort is None:
        title, named = "A list of people", _listed(db, request.person_ids)
        entries = named.select("person_id, NULL::DATE AS cohort_start_date, NULL::DATE AS cohort_end_date").limit(0)
    else:
        title, entries = _cohort(job, request.cohort)
        named = entries.select("person_id, person_id AS place").distinct()
    named = db.keep(db.sql("FROM {named} LEFT JOIN {person} USING (person_id)", named=named))
    found, absent = named.filter("sex IS NOT NULL"), named.filter("sex IS NULL").order("place")
    if not (n_found := len(found)):
        raise InputError("None of those people is in the build. The view person shows who is.")
    request.require_few(n_found)
    if n_absent := len(absent):
        places = [] if request.cohort is not None else absent.select("place").limit(_PLACES_NAMED).fetchall()
        which = ", ".join(str(place) for (place,) in places) + (" and more" if n_absent > _PLACES_NAMED else "")
        notes.append(f"Not in the build, and left out: {n_absent:,}{f' (number {which} of the list)' * bool(places)}.")
    if request.sample is not None and request.sample < n_found:
        define_xxhash64(db)
        found = found.order("xxhash64(person_id), person_id").limit(request.sample)
        notes.append(f"This is a random sample of {n_found:,} people. The same people give the same sample.")
    people = db.keep(found.select("* EXCLUDE (place), row_number() OVER (ORDER BY place) AS number"))
    return Selection(title, people, db.keep(entries.join(people, "person_id", "semi")), notes)


def _listed(db: Database, person_ids: Sequence[int]) -> Relation:
    return db.keep(pa.table({"person_id": pa.array(person_ids, pa.int64()), "place": range(1, len(person_ids) + 1)}))


def _cohort(job: Publication, cohort: int) -> tuple[str, Relation]:
    """Its title and its entries."""
    if job.warehouse.has(COHORT):
        entries = job.db.sql(
            """SELECT subject_id AS person_id, cohort_start_date, cohort_end_date
            FROM {cohort} WHERE cohort_definition_id = {id}""",
            id=cohort,
        )
        if len(entries):
            query = "SELECT cohort_definition_name FROM {cohort_definition} WHERE cohort_definition_id = {id}"
            plain = f"Cohort {cohort}"
            names = [name for (name,) in job.db.sql(query, id=cohort).fetchall() if name != plain]
            return ": ".join([plain, *names]), entries
    raise NotReady(f"Cohort {cohort} has nobody. The view cohort_definition lists those that `phevec cohort` made.")
