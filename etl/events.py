"""From the CDM's event tables to distinct coded events, with the fate of every row."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl import outcomes
from phevec.etl.cdm.reader import Cdm
from phevec.etl.cdm.tables import EVENT_TABLES
from phevec.etl.codes.concepts import described_concepts, needed_concepts
from phevec.etl.codes.context import settle
from phevec.etl.codes.spellings import SPELLING, resolve_spellings
from phevec.etl.people import judge_dated
from phevec.etl.settings import CdmSettings

Keep = Callable[[DataFrame], DataFrame]
"""Computes a frame once and returns it for reuse."""

_LONGEST_CODE = 40
_EVENT = ("person_id", "event_date", "vocabulary_id", "code")


@dataclass(frozen=True)
class Events:
    rows: DataFrame
    """The rows of code_event."""
    counts: DataFrame
    """source_table, outcome and n_rows, to be summed."""
    spellings: DataFrame
    """Each distinct spelling with its candidates, evidence, outcome and n_rows."""
    concepts: DataFrame
    """From `needed_concepts`."""


def coded_events(cdm: Cdm, people: DataFrame, settings: CdmSettings, as_of: date | None, keep: Keep) -> Events:
    """Each source table is read once. All the work on strings is done on the distinct spellings."""
    tables = [table for table in EVENT_TABLES if cdm.has(table)]
    source = reduce(DataFrame.union, (cdm.read(t).withColumn("source_table", F.lit(t.name)) for t in tables))
    rows = keep(
        judge_dated(source, people, as_of)
        .withColumn("value", F.when(F.length("value") <= _LONGEST_CODE, F.col("value")))
        .fillna({"value": "", "source_concept_id": 0, "concept_id": 0})
        .withColumnRenamed("date", "event_date")
    )
    tally = keep(rows.groupBy(*SPELLING, "outcome").agg(F.count("*").alias("n_rows")))
    concepts = keep(needed_concepts(described_concepts(cdm), tally))
    spellings = keep(
        resolve_spellings(tally, concepts, settings).withColumn("outcome", F.coalesce("outcome", "fault")).drop("fault")
    )
    usable = spellings.where("outcome IS NULL").select(*SPELLING, "candidates")
    candidates = rows.where("outcome IS NULL").join(usable, list(SPELLING))
    located = ("source_table", "person_id", "event_date", "visit_occurrence_id")
    certain = candidates.where("size(candidates) = 1").selectExpr(
        *located, "candidates[0].vocabulary_id AS vocabulary_id", "candidates[0].code AS code"
    )
    coded = certain.drop("visit_occurrence_id")
    counts = [
        spellings.where("outcome IS NOT NULL").select("source_table", "outcome", "n_rows"),
        _counted(spellings.where("outcome IS NULL"), outcomes.DUPLICATE, "n_rows"),
    ]
    if not usable.where("size(candidates) > 1").isEmpty():
        settled = keep(settle(candidates.where("size(candidates) > 1").select(*located, "candidates"), certain))
        coded = coded.union(settled.where("code IS NOT NULL"))
        counts += _moved(settled.where("code IS NULL"), outcomes.AMBIGUOUS)
    # An event that several tables hold is credited to the first of them.
    names = F.array(*(F.lit(table.name) for table in tables))
    first = F.min(F.array_position(names, F.col("source_table")).cast("int"))
    distinct = keep(coded.groupBy(*_EVENT).agg(F.element_at(names, first).alias("source_table")))
    counts += _moved(distinct, outcomes.KEPT)
    return Events(distinct.select(*_EVENT), reduce(DataFrame.union, counts), spellings, concepts)


def _counted(rows: DataFrame, outcome: str, n_rows: str) -> DataFrame:
    return rows.selectExpr("source_table", f"'{outcome}' AS outcome", f"CAST({n_rows} AS bigint) AS n_rows")


def _moved(rows: DataFrame, outcome: str) -> list[DataFrame]:
    """Every row with a possible code is first counted as a duplicate, and those that are not are then moved out."""
    per_table = rows.groupBy("source_table").count()
    return [_counted(per_table, outcome, "count"), _counted(per_table, outcomes.DUPLICATE, "-count")]
