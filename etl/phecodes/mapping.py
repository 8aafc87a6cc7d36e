"""A phecode map as the rows of its table, with those that the site's vocabulary adds."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from phevec.etl.cdm.reader import Cdm
from phevec.etl.cdm.tables import CONCEPT_RELATIONSHIP
from phevec.etl.codes.concepts import described_concepts
from phevec.etl.codes.forms import DIAGNOSIS_VOCABULARIES, VOCABULARIES
from phevec.etl.codes.spellings import BY_STANDARD_CONCEPT
from phevec.etl.events import Coded
from phevec.etl.phecodes.maps import PhecodeMap

_CODE = ["vocabulary_id", "code"]


def all_links(phecodes: PhecodeMap, cdm: Cdm, events: Coded) -> DataFrame:
    """The rows of phecode_map: the map's own and, where some event is a standard concept, those inferred for these."""
    links = cdm.spark.createDataFrame(phecodes.links).coalesce(1).withColumn("inferred", F.lit(False))
    standard = events.spellings.where(F.isnull("outcome") & (F.col("evidence") == BY_STANDARD_CONCEPT))
    if not cdm.has(CONCEPT_RELATIONSHIP) or standard.isEmpty():
        return links
    # The codes of a vocabulary that the map does not cover have no phecodes to share, and so no say.
    covered = [name for name in phecodes.vocabularies if name in DIAGNOSIS_VOCABULARIES]
    icd = events.concepts.select("concept_id", "concept.*").where(F.col("vocabulary_id").isin(covered))
    shared = _shared_phecodes(links, icd.select("concept_id", *_CODE), cdm.read(CONCEPT_RELATIONSHIP))
    inferred = (
        described_concepts(cdm)
        .where(~F.col("vocabulary_id").isin(*VOCABULARIES))
        .join(F.broadcast(shared), "concept_id")
        .join(links, _CODE, "left_anti")
        .groupBy(*_CODE, "phecode")
        .agg(F.max("direct").alias("direct"), F.lit(True).alias("inferred"))
    )
    return links.unionByName(inferred)


def _shared_phecodes(links: DataFrame, icd: DataFrame, relations: DataFrame) -> DataFrame:
    """For each standard concept_id, the phecodes that every ICD code that maps to it has."""
    sources = (
        relations.where((F.lower("relationship_id") == "maps to") & F.isnull("invalid_reason"))
        .join(F.broadcast(icd), F.col("concept_id_1") == F.col("concept_id"))
        .select(F.col("concept_id_2").alias("concept_id"), *_CODE)
        .distinct()
        .withColumn("n_sources", F.count("*").over(Window.partitionBy("concept_id")))
    )
    return (
        sources.join(links, _CODE)
        .groupBy("concept_id", "n_sources", "phecode")
        .agg(F.count("*").alias("n_sharing"), F.max("direct").alias("direct"))
        .where("n_sharing = n_sources")
    )
