"""Cohorts, evaluations, imported vectors and reviews outlast a build, but people who left the CDM leave them."""

import logging
from datetime import date

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.warehouse.publish import Publication
from phevec.warehouse.reviews import remove_reviews
from phevec.warehouse.tables.build import PERSON
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION
from phevec.warehouse.tables.evaluation import EVALUATION_PREDICTION
from phevec.warehouse.tables.external import EXTERNAL_EMBEDDING

log = logging.getLogger(__name__)


def stage_departures(job: Publication) -> dict[int, int]:
    """For a job that has staged a build. Gives the members that each cohort loses."""
    # Before the build is published, so that no kill leaves a review of somebody whom the tables no longer know.
    if reviews := remove_reviews(job.warehouse, lambda people: _departed_among(job, people)):
        log.warning("Chart reviews that named people who have left the CDM, and were deleted: %d.", reviews)
    removed: dict[int, int] = {}
    for table in filter(job.warehouse.has, (COHORT, EVALUATION_PREDICTION, EXTERNAL_EMBEDDING)):
        rows, column = job.read(table), str(table.person_column)
        named = rows.select(F.col(column).alias("person_id")).distinct()
        departed = _departed(job, named).withColumnRenamed("person_id", column)
        lost = rows.join(departed, column, "semi")
        if not lost.isEmpty():
            job.stage(table, rows.join(departed, column, "anti"))
            removed |= stage_removal_counts(job, lost) if table is COHORT else {}
    return removed


def stage_removal_counts(job: Publication, lost: DataFrame) -> dict[int, int]:
    """Add the people in `lost`, rows of the cohort table, to each cohort's `n_removed`."""
    counted = lost.groupBy("cohort_definition_id").agg(F.count_distinct("subject_id").alias("n_lost"))
    definitions = job.read(COHORT_DEFINITION).join(counted, "cohort_definition_id", "left")
    job.stage(COHORT_DEFINITION, definitions.withColumn("n_removed", F.expr("n_removed + coalesce(n_lost, 0)")))
    return dict(sorted((row.cohort_definition_id, row.n_lost) for row in counted.collect()))


def _departed_among(job: Publication, birth_dates: dict[int, date]) -> list[int]:
    born = [person for person, day in birth_dates.items() if day <= (job.build.as_of or date.max)]
    named = pa.table({"person_id": pa.array(born, pa.int64())})
    return [one for (one,) in job.db.sql("FROM {named} ANTI JOIN {person} USING (person_id)", named=named).fetchall()]


def _departed(job: Publication, named: DataFrame) -> DataFrame:
    absent = named.join(job.read(PERSON), "person_id", "anti")
    if job.build.as_of is None:
        return absent
    # Somebody who was not yet born on that day is missing from the build, but not from the CDM.
    born = job.warehouse.read(job.spark, PERSON).where(F.col("birth_date") <= F.lit(job.build.as_of))
    return absent.join(born, "person_id", "semi")
