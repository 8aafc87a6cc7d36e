"""Drugs as events: by ingredient, where the vocabulary gives one."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl.cdm.reader import Cdm
from phevec.etl.cdm.tables import CONCEPT, CONCEPT_ANCESTOR


def ingredients(cdm: Cdm, drugs: DataFrame) -> DataFrame:
    """For each `concept_id` of `drugs`, the ids of its `ingredients`, or else its own."""
    used = drugs.select("concept_id").distinct()
    active = cdm.read(CONCEPT).where(F.lower("concept_class_id") == "ingredient")
    found = (
        cdm.read(CONCEPT_ANCESTOR)
        .selectExpr("descendant_concept_id AS concept_id", "ancestor_concept_id")
        .join(F.broadcast(used), "concept_id")
        .join(active.selectExpr("concept_id AS ancestor_concept_id"), "ancestor_concept_id", "left_semi")
        .groupBy("concept_id")
        .agg(F.sort_array(F.collect_set("ancestor_concept_id")).alias("ingredients"))
    )
    return used.join(found, "concept_id", "left").withColumn(
        "ingredients", F.coalesce("ingredients", F.array("concept_id"))
    )
