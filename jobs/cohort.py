"""`phevec cohort`: store a query's result as an OHDSI cohort."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import functions as F

from phevec.errors import SettingsError
from phevec.etl.cohorts import cohort_intervals
from phevec.jobs.query import run_query
from phevec.jobs.site import SiteLike, load_site
from phevec.spark import session
from phevec.warehouse.publish import publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import PERSON
from phevec.warehouse.tables.cohorts import COHORT


@dataclass(frozen=True)
class StoredCohort:
    cohort_id: int
    people: int
    intervals: int

    def __str__(self) -> str:
        return f"Cohort {self.cohort_id} now has {self.people:,} people in {self.intervals:,} intervals."


def cohort(site: SiteLike, cohort_id: int, query: str, parameters: Mapping[str, Any] | None = None) -> StoredCohort:
    """Replace one cohort with the query's rows, and leave the others alone."""
    if not 0 <= cohort_id < 2**31:
        raise SettingsError(f"A cohort's id must lie between 0 and {2**31 - 1}, as ATLAS requires.")
    site = load_site(site)
    warehouse = Warehouse(site.warehouse)
    warehouse.require_build()
    with session(site.spark) as spark, publication(spark, warehouse, "cohort") as job:
        rows = run_query(spark, warehouse, query, parameters)
        intervals = cohort_intervals(rows, cohort_id, warehouse.read(spark, PERSON), job.scratch)
        staged = job.stage(COHORT, intervals, replace={"cohort_definition_id": [str(cohort_id)]})
        people, count = staged.agg(F.count_distinct("subject_id"), F.count("*")).collect()[0]
        job.publish()
    return StoredCohort(cohort_id, people, count)
