"""Settle the V and E strings that ICD-9 and ICD-10 share, from the codes recorded around them."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from phevec.etl.codes.forms import DIAGNOSIS_VOCABULARIES

_NEARLY_ALL = 0.95


def settle(doubtful: DataFrame, certain: DataFrame) -> DataFrame:
    """Give each of `doubtful`, whose `candidates` are ICD-9 then ICD-10, a vocabulary_id and a code, or nulls.

    The diagnoses among `certain` decide: those of the same visit, else of the person's day, else of the site's month.
    """
    is_icd9 = F.col("vocabulary_id") == "ICD9CM"
    witnesses = (
        certain.where(F.col("vocabulary_id").isin(*DIAGNOSIS_VOCABULARIES))
        .groupBy("person_id", "event_date", "visit_occurrence_id")
        .agg(F.count_if(is_icd9).alias("icd9"), F.count_if(~is_icd9).alias("icd10"))
    )
    month = F.trunc("event_date", "month").alias("month")
    months = witnesses.groupBy(month).agg(_choice(F.sum("icd9"), F.sum("icd10"), _NEARLY_ALL).alias("by_month"))

    def among(*keys: str) -> Column:
        window = Window.partitionBy("person_id", *keys)
        return _choice(F.sum("icd9").over(window), F.sum("icd10").over(window), 1)

    # Some exports write 0 for "no visit".
    by_visit = F.when(F.col("visit_occurrence_id") != 0, among("visit_occurrence_id"))
    chosen = F.get("candidates", F.coalesce("by_person", "by_month"))
    return (
        doubtful.unionByName(witnesses, allowMissingColumns=True)
        .repartition("person_id")
        .select("*", month, F.coalesce(by_visit, among("event_date")).alias("by_person"))
        .where(F.col("candidates").isNotNull())
        .join(F.broadcast(months), "month", "left")
        .select("source", "person_id", "event_date", "on_admission", chosen.alias("chosen"))
        .select("source", "person_id", "event_date", "on_admission", "chosen.*")
    )


def _choice(icd9: Column, icd10: Column, share: float) -> Column:
    """The position among the candidates of the revision that has this share of the witnesses."""
    return F.when(icd9 >= share * (icd9 + icd10), 0).when(icd10 >= share * (icd9 + icd10), 1)
