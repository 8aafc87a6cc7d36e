"""Drugs as events: by ingredient, where the vocabulary gives one."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl.sources.reader import Cdm
from phevec.etl.sources.tables import CONCEPT, CONCEPT_ANCESTOR


def ingredients(cdm: Cdm, drugs: DataFrame) -> dict[int, list[int]]:
    """The ids of the ingredients of each `concept_id` of `drugs` that has any."""
    if not (cdm.has(CONCEPT) and cdm.has(CONCEPT_ANCESTOR)):
        return {}
    active = cdm.read(CONCEPT).where(F.lower("concept_class_id") == "ingredient")
    found = (
        cdm.read(CONCEPT_ANCESTOR)
        .selectExpr("descendant_concept_id AS concept_id", "ancestor_concept_id")
        .join(F.broadcast(drugs), "concept_id")
        .join(active.selectExpr("concept_id AS ancestor_concept_id"), "ancestor_concept_id", "left_semi")
        .groupBy("concept_id")
        .agg(F.sort_array(F.collect_set("ancestor_concept_id")))
    )
    return {drug: ids for drug, ids in found.collect() if drug > 0}
