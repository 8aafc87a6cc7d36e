"""Spark steps from the warehouse's tables to the cases of each disease."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from phevec.warehouse.recording import followed_until

COHORT_PREFIX = "cohort:"


def phecode_onsets(person_phecode: DataFrame, phecodes: DataFrame, people: DataFrame) -> DataFrame:
    """One code makes a case. Someone recorded as the wrong sex for a phecode is not one."""
    allowed = F.broadcast(phecodes.select("phecode", F.col("sex").alias("allowed")))
    return (
        person_phecode.join(allowed, "phecode")
        .join(people.select("person_id", "sex"), "person_id")
        .where((F.col("allowed") == "both") | (F.col("sex") == "unknown") | (F.col("sex") == F.col("allowed")))
        .select("phecode", "person_id", F.col("first_date").alias("onset_date"))
    )


def cohort_onsets(cohort: DataFrame) -> DataFrame:
    """A member's onset is their first entry."""
    phecode = F.concat(F.lit(COHORT_PREFIX), F.col("cohort_definition_id").cast("string"))
    return cohort.groupBy(phecode.alias("phecode"), F.col("subject_id").alias("person_id")).agg(
        F.min("cohort_start_date").alias("onset_date")
    )


def with_landmarks(onsets: DataFrame, landmark_years: dict[str, int]) -> DataFrame:
    """The onsets of the diseases in `landmark_years`, each with the last day that its vector may see."""
    asked = onsets.where(F.col("phecode").isin(list(landmark_years)))
    years = F.lit(0)
    for value in set(landmark_years.values()):
        phecodes = [phecode for phecode, own in landmark_years.items() if own == value]
        years = F.when(F.col("phecode").isin(phecodes), value).otherwise(years)
    return asked.withColumn("landmark", F.make_date(F.year("onset_date") + years, F.lit(12), F.lit(31)))


def sample(cases: DataFrame, size: int, seed: int) -> DataFrame:
    """At most `size` cases of each disease, the same however the rows are partitioned."""
    draw = Window.partitionBy("phecode").orderBy(F.xxhash64(F.lit(seed), "phecode", "person_id"), "person_id")
    chosen = cases.select("phecode", "person_id", F.row_number().over(draw).alias("draw")).where(F.col("draw") <= size)
    return cases.join(chosen, ["phecode", "person_id"], "left_semi")


def with_phecodes(cases: DataFrame, people: DataFrame, periods: DataFrame, person_phecode: DataFrame) -> DataFrame:
    """Add what `Cases.from_arrow` reads. `observed_until` ends the observation period that holds the landmark.

    `deaths_end` and `diagnoses_end` are where the warehouse stops following anyone for these.
    """

    def gathered(table: DataFrame, name: str, *columns: str) -> DataFrame:
        own = table.join(cases.select("person_id"), "person_id", "left_semi")
        return own.groupBy("person_id").agg(F.collect_list(F.struct(*columns)).alias(name))

    observed = {
        "observed_until": F.expr("get(filter(periods, p -> landmark BETWEEN p.start_date AND p.end_date), 0).end_date"),
        "last_observed": F.array_max("periods.end_date"),
        "deaths_end": followed_until(people, "death_date"),
        "diagnoses_end": followed_until(person_phecode, "first_date"),
    }
    return (
        cases.join(
            people.select("person_id", "birth_date", "death_date", "sex", "race", "ethnicity", "site"), "person_id"
        )
        .join(gathered(periods, "periods", "start_date", "end_date"), "person_id", "left")
        .join(gathered(person_phecode, "phecodes", "phecode", "first_date"), "person_id", "left")
        .withColumns(observed)
        .drop("periods")
    )
