"""A phecode map as the rows of its table, with those that the site's own codes add."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from phevec.driver import frame_of
from phevec.etl.codes.candidates import Code
from phevec.etl.codes.concepts import described_concepts, maps_to
from phevec.etl.codes.forms import DIAGNOSIS_VOCABULARIES, ICD10_VOCABULARIES, VOCABULARIES
from phevec.etl.phecodes.definitions import finest
from phevec.etl.phecodes.derivation import derive_unlisted
from phevec.etl.phecodes.maps import PhecodeMap
from phevec.etl.sources.reader import Cdm
from phevec.etl.sources.tables import CONCEPT_RELATIONSHIP

_CODE = ["vocabulary_id", "code"]


def all_links(phecodes: PhecodeMap, cdm: Cdm, codes: set[Code], concepts: DataFrame | None) -> pa.Table:
    """The rows of phecode_map: the map's own and, with the ICD `concepts`, those inferred for standard concepts."""
    listed = pa.concat_tables([phecodes.links, *([unlisted_links(phecodes, codes)] if phecodes.derives else [])])
    listed = listed.append_column("inferred", pa.repeat(False, len(listed)))
    if concepts is None:
        return listed
    links = frame_of(cdm.spark, listed.select([*_CODE, "phecode", "direct"])).coalesce(1)
    # The codes of a vocabulary that the map does not cover have no phecodes to share, and so no say.
    covered = [name for name in phecodes.vocabularies if name in DIAGNOSIS_VOCABULARIES]
    if phecodes.edition and "ICD10CM" in covered:
        # WHO's part of 1.2 is a beta that lacks many codes, each of which would veto its concept.
        covered = [name for name in covered if name != "ICD10"]
    icd = concepts.select("concept_id", "concept.*").where(F.col("vocabulary_id").isin(covered))
    shared = _shared_phecodes(links, icd.select("concept_id", *_CODE), cdm.read(CONCEPT_RELATIONSHIP))
    inferred = (
        described_concepts(cdm)
        .where(~F.col("vocabulary_id").isin(*VOCABULARIES))
        .join(F.broadcast(shared), "concept_id")
        .join(links, _CODE, "left_anti")
        .groupBy(*_CODE, "phecode")
        .agg(F.max("direct").alias("direct"), F.lit("standard concept").alias("origin"), F.lit(True).alias("inferred"))
    )
    return pa.concat_tables([listed, inferred.toArrow().cast(listed.schema)])


def unlisted_links(phecodes: PhecodeMap, codes: set[Code]) -> pa.Table:
    """For ICD-10 codes that are newer or longer than the map's."""
    rows = []
    for vocabulary in ICD10_VOCABULARIES:
        own = {code.code for code in codes if code.vocabulary_id == vocabulary}
        links = phecodes.links.filter(pc.field("vocabulary_id") == vocabulary)
        lacking = own - set(links["code"].unique().to_pylist())
        categories = pa.array({code[:3] for code in lacking}, pa.string())
        known: dict[str, frozenset[str]] = defaultdict(frozenset)
        for link in links.filter(pc.is_in(pc.utf8_slice_codeunits(links["code"], 0, 3), categories)).to_pylist():
            known[link["code"]] |= {link["phecode"]}
        for code, derived in sorted(derive_unlisted(vocabulary, lacking, dict(known)).items()) if known else ():
            rows += [(vocabulary, code, phecode, phecode in finest(derived), "parent") for phecode in sorted(derived)]
    schema = phecodes.links.schema
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)


def _shared_phecodes(links: DataFrame, icd: DataFrame, relations: DataFrame) -> DataFrame:
    """For each standard concept_id, the phecodes that every ICD code that maps to it has."""
    sources = (
        maps_to(relations)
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
