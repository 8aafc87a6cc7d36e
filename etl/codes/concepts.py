"""The small part of the vocabulary that a build needs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl.codes.candidates import Code
from phevec.etl.codes.forms import DIAGNOSIS_VOCABULARIES, VOCABULARIES, dotted_sql
from phevec.etl.sources.reader import Cdm
from phevec.etl.sources.source import MALFORMED
from phevec.etl.sources.tables import CONCEPT, CONCEPT_CPT4, CONCEPT_RELATIONSHIP

# With fewer concepts than this, CONCEPT holds an extract of the vocabulary, and a code's absence shows nothing.
_WHOLE_VOCABULARY = {"ICD9CM": 17_000, "ICD10CM": 90_000, "ICD10": 14_000, "HCPCS": 7_000, "CPT4": 10_000}


class Concept(NamedTuple):
    vocabulary_id: str
    code: str
    domain: str | None = None
    name: str | None = None


@dataclass(frozen=True)
class OmopVocabulary:
    """What CONCEPT and CONCEPT_RELATIONSHIP say about a CDM's spellings."""

    concepts: Mapping[int, Concept] = field(default_factory=dict)
    whole: Mapping[str, Collection[str]] = field(default_factory=dict)
    """The undotted codes of each vocabulary that is there in full."""
    standards_of: Callable[[Code], set[int]] = lambda code: set()
    """The standard concepts that a diagnosis maps to."""


def described_concepts(cdm: Cdm) -> DataFrame:
    """concept_id, with vocabulary_id and code as events spell them, the domain and the name."""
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
            F.col("concept_name").alias("name"),
        )
    )


def needed_concepts(concepts: DataFrame, used: DataFrame) -> DataFrame:
    """One row for each concept_id of `used`, and for each ICD, CPT-4 and HCPCS code."""
    return (
        concepts.join(F.broadcast(used.withColumn("used", F.lit(True))), "concept_id", "left")
        .where(F.col("used") | F.col("vocabulary_id").isin(*VOCABULARIES))
        .groupBy("concept_id")
        .agg(F.min(F.struct(*Concept._fields)).alias("concept"), F.max("used").alias("used"))
    )


def vocabulary_of(cdm: Cdm, needed: DataFrame) -> OmopVocabulary:
    """`needed` is from `needed_concepts`. It grows with the vocabulary, and not with the population."""
    described = needed.select("concept_id", "concept.*", "used")
    rows = described.where(F.col("used") | F.col("vocabulary_id").isin(*_WHOLE_VOCABULARY)).toArrow()
    used = rows.filter(rows["used"]).select(["concept_id", *Concept._fields]).to_pydict()
    codes = defaultdict(set)
    for vocabulary, code in zip(rows["vocabulary_id"].to_pylist(), rows["code"].to_pylist(), strict=True):
        codes[vocabulary].add(code.replace(".", ""))

    @cache
    def mapped() -> dict[Code, set[int]]:
        if not cdm.has(CONCEPT_RELATIONSHIP):
            return {}
        icd = described.where(F.col("vocabulary_id").isin(*DIAGNOSIS_VOCABULARIES))
        pairs = maps_to(cdm.read(CONCEPT_RELATIONSHIP)).join(F.broadcast(icd), F.expr("concept_id_1 = concept_id"))
        targets = pairs.groupBy("vocabulary_id", "code").agg(F.collect_set("concept_id_2")).collect()
        return {Code(vocabulary, code): set(ids) for vocabulary, code, ids in targets}

    return OmopVocabulary(
        {concept_id: Concept(*about) for concept_id, *about in zip(*used.values(), strict=True)},
        {name: codes[name] for name, size in _WHOLE_VOCABULARY.items() if len(codes[name]) >= size},
        lambda code: mapped().get(code, set()),
    )


def maps_to(relations: DataFrame) -> DataFrame:
    return relations.where((F.lower("relationship_id") == "maps to") & F.isnull("invalid_reason"))
