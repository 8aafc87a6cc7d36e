"""Give each MEDS code the concept ids that its row would have in a CDM, and make the CONCEPT rows that those need."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.code_spelling import FIRST_LOCAL_CONCEPT, LOCAL, local_name
from phevec.driver import frame_of
from phevec.etl.codes.forms import CONCEPT_IDS, VOCABULARIES
from phevec.etl.meds.spelling import DRUG, MEASUREMENT, OBSERVATION, Concept, Meaning

# Above every id of OMOP's. They reach no token, which has the vocabulary and the code.
_FIRST_MADE_UP = 1_900_000_000
_CONCEPT = pa.schema(
    {"concept_id": pa.int64()}
    | dict.fromkeys(("vocabulary_id", "concept_code", "domain_id", "concept_name"), pa.string())
)


class ConceptIds(NamedTuple):
    source: int | None = None
    standard: int | None = None


def looked_up(named: Iterable[Concept], concepts: DataFrame, maps_to: DataFrame | None) -> dict[str, ConceptIds]:
    """By `VOCABULARY/code`, those of `named` that a vocabulary has."""
    wanted = frame_of(concepts.sparkSession, pa.table({"key": pa.array(set(map(str, named)), pa.string())}))
    keys = f"array(concat(vocabulary_id, '/', concept_code), concat('{CONCEPT_IDS}/', concept_id))"
    found = concepts.selectExpr("concept_id", f"explode({keys}) AS key").join(F.broadcast(wanted), "key")
    if maps_to is None:
        found = found.selectExpr("*", "CAST(NULL AS bigint) AS concept_id_2")
    else:
        found = found.join(maps_to.selectExpr("concept_id_1 AS concept_id", "concept_id_2"), "concept_id", "left")
    rows = found.groupBy("key").agg(F.min("concept_id"), F.min("concept_id_2")).toArrow().to_pydict()
    return {key: ConceptIds(*ids) for key, *ids in zip(*rows.values(), strict=True)}


class DatasetConcepts:
    """The concepts of a dataset's codes: a vocabulary's where it is `known`, and else made up."""

    def __init__(self, known: Mapping[str, ConceptIds]) -> None:
        self._known = known
        self._made_up: dict[tuple[Concept, str | None, int], int] = {}
        self._names: dict[int, str] = {}

    def ids_of(self, meaning: Meaning, description: str | None) -> ConceptIds:
        found = (self._standard(concept) for concept in meaning.named)
        standard = min(filter(None, found), key=lambda id_: id_ >= FIRST_LOCAL_CONCEPT, default=None)
        is_shared = standard is not None and standard < FIRST_LOCAL_CONCEPT
        if meaning.concept_id or meaning.span:
            return ConceptIds(None, meaning.concept_id or (standard if is_shared else meaning.concept_id))
        if meaning.role in (DRUG, MEASUREMENT) and meaning.value and description and not standard:
            self._id_of(Concept(LOCAL.rstrip("/"), local_name(meaning.value)), description, sign=-1)
        for concept in meaning.named:
            if concept.concept_id and str(concept) not in self._known:
                self._id_of(concept, description)
        if billed := next((concept for concept in meaning.named if concept.vocabulary_id in VOCABULARIES), None):
            # A positive id would name a test or a drug.
            return ConceptIds(
                self._known.get(str(billed), ConceptIds()).source or self._id_of(billed, description, sign=-1), standard
            )
        if meaning.own and not is_shared:
            # Of observations, a build reads only those that are conditions or procedures.
            standard = self._id_of(meaning.own, description, "procedure" if meaning.role == OBSERVATION else None)
        return ConceptIds(None, standard)

    def rows(self) -> pa.Table:
        rows = [(id_, *concept, domain, self._names.get(id_)) for (concept, domain, _), id_ in self._made_up.items()]
        return pa.Table.from_pylist([dict(zip(_CONCEPT.names, row, strict=True)) for row in rows], _CONCEPT)

    def _standard(self, concept: Concept) -> int | None:
        source, standard = self._known.get(str(concept), ConceptIds())
        return concept.concept_id or standard or (None if concept.vocabulary_id in VOCABULARIES else source)

    def _id_of(self, concept: Concept, name: str | None, domain: str | None = None, sign: int = 1) -> int:
        made_up = concept.concept_id or sign * (_FIRST_MADE_UP + len(self._made_up))
        id_ = self._made_up.setdefault((concept, domain, sign), made_up)
        if name:
            self._names.setdefault(id_, name)
        return id_
