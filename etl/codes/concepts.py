"""The small part of the vocabulary that a build needs."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl.cdm.reader import Cdm
from phevec.etl.cdm.source import MALFORMED
from phevec.etl.cdm.tables import CONCEPT, CONCEPT_CPT4
from phevec.etl.codes.forms import VOCABULARIES, dotted_sql

_FAMILY_HISTORY = r"^((no )?family history|fh:)"


def described_concepts(cdm: Cdm) -> DataFrame:
    """concept_id, with vocabulary_id and code as events spell them, the domain, and whether it is family history."""
    canonical = F.coalesce(
        *(F.when(F.upper("vocabulary_id") == name.upper(), name) for name in (*VOCABULARIES, "SNOMED")), "vocabulary_id"
    )
    return (
        cdm.read(CONCEPT)
        .union(cdm.read(CONCEPT_CPT4))
        .where(~F.col(MALFORMED) & (F.col("concept_id") != 0))
        .dropna(subset=["vocabulary_id", "concept_code"])
        .withColumn("vocabulary_id", canonical)
        .select(
            "concept_id",
            "vocabulary_id",
            F.expr(dotted_sql("vocabulary_id", "upper(concept_code)")).alias("code"),
            F.lower("domain_id").alias("domain"),
            F.lower("concept_name").rlike(_FAMILY_HISTORY).alias("family_history"),
        )
    )


def needed_concepts(concepts: DataFrame, spellings: DataFrame) -> DataFrame:
    """One row for each concept that `spellings` use, and for each ICD, CPT-4 and HCPCS code."""
    used = spellings.select(F.explode(F.array("source_concept_id", "concept_id")).alias("concept_id")).distinct()
    return (
        concepts.join(F.broadcast(used.withColumn("used", F.lit(True))), "concept_id", "left")
        .where(F.col("used") | F.col("vocabulary_id").isin(*VOCABULARIES))
        .groupBy("concept_id")
        .agg(F.min(F.struct("vocabulary_id", "code", "domain", "family_history")).alias("concept"))
    )
