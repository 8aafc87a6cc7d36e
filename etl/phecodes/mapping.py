"""Apply a phecode map in Spark."""

from collections.abc import Sequence

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl.cdm.reader import Cdm
from phevec.etl.cdm.tables import CONCEPT_RELATIONSHIP
from phevec.etl.codes.forms import DIAGNOSIS_VOCABULARIES
from phevec.etl.codes.spellings import BY_STANDARD_CONCEPT
from phevec.etl.events import Events
from phevec.etl.phecodes.maps import PhecodeMap

_CODE = ["vocabulary_id", "code"]


def person_phecodes(events: DataFrame, phecode_map: DataFrame) -> DataFrame:
    """One row per person and phecode. Two codes on one day count once."""
    return (
        events.join(F.broadcast(phecode_map.select(*_CODE, "phecode")), _CODE)
        .groupBy("person_id", "phecode")
        .agg(F.collect_set("event_date").alias("dates"))
        .select("person_id", "phecode", F.array_min("dates").alias("first_date"), F.size("dates").alias("n_dates"))
    )


def all_links(phecodes: PhecodeMap, cdm: Cdm, events: Events) -> DataFrame:
    """The rows of phecode_map: the map's own, and those inferred for the standard concepts among the events."""
    links = cdm.spark.createDataFrame(phecodes.links).coalesce(1).withColumn("inferred", F.lit(False))
    standard = events.spellings.where(F.isnull("outcome") & (F.col("evidence") == BY_STANDARD_CONCEPT))
    if not cdm.has(CONCEPT_RELATIONSHIP) or standard.isEmpty():
        return links
    inferred = inferred_links(links, phecodes.vocabularies, events.concepts, cdm.read(CONCEPT_RELATIONSHIP))
    return links.unionByName(inferred.join(standard.selectExpr("inline(candidates)"), _CODE, "left_semi"))


def inferred_links(links: DataFrame, covered: Sequence[str], concepts: DataFrame, relations: DataFrame) -> DataFrame:
    """For each standard concept, the phecodes that every ICD code that maps to it has.

    `covered` are the map's vocabularies: the codes of any other have no phecodes to share, and no say.
    """
    codes = concepts.select("concept_id", "concept.vocabulary_id", "concept.code")
    icd = codes.where(F.col("vocabulary_id").isin([name for name in covered if name in DIAGNOSIS_VOCABULARIES]))
    targets = codes.where(~F.col("vocabulary_id").isin(*DIAGNOSIS_VOCABULARIES)).join(links, _CODE, "left_anti")
    sources = (
        relations.where((F.lower("relationship_id") == "maps to") & F.isnull("invalid_reason"))
        .join(F.broadcast(icd), F.col("concept_id_1") == F.col("concept_id"))
        .select(F.col("concept_id_2").alias("concept_id"), *_CODE)
        .distinct()
    )
    n_sources = sources.groupBy("concept_id").agg(F.count("*").alias("n"))
    return (
        sources.join(links, _CODE)
        .groupBy("concept_id", "phecode")
        .agg(F.count("*").alias("n"), F.max("direct").alias("direct"))
        .join(n_sources, ["concept_id", "n"])
        .join(targets, "concept_id")
        .groupBy(*_CODE, "phecode")
        .agg(F.max("direct").alias("direct"), F.lit(True).alias("inferred"))
    )
