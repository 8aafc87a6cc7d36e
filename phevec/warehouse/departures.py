"""Stored cohorts and evaluations outlast a build, except that people who left the CDM leave them."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import PERSON
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION
from phevec.warehouse.tables.evaluation import EVALUATION_PREDICTION


def stage_departures(job: Publication) -> dict[int, int]:
    """For a job that has staged a build. Gives the members that each cohort loses."""
    removed: dict[int, int] = {}
    for table in filter(job.warehouse.has, (COHORT, EVALUATION_PREDICTION)):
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


def _departed(job: Publication, named: DataFrame) -> DataFrame:
    absent = named.join(job.read(PERSON), "person_id", "anti")
    if job.build.as_of is None:
        return absent
    # Somebody who was not yet born on that day is missing from the build, but not from the CDM.
    born = job.warehouse.read(job.spark, PERSON).where(F.col("birth_date") <= F.lit(job.build.as_of))
    return absent.join(born, "person_id", "semi")
