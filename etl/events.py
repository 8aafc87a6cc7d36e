"""From the CDM's event tables to coded rows, with the fate of every row."""

from dataclasses import dataclass
from datetime import date
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl import measurements, outcomes
from phevec.etl.cdm.reader import Cdm
from phevec.etl.cdm.source import MALFORMED
from phevec.etl.cdm.tables import CONDITION, DRUG, EVENT_TABLES, MEASUREMENT, CdmTable
from phevec.etl.codes.concepts import described_concepts, needed_concepts
from phevec.etl.codes.context import settle
from phevec.etl.codes.forms import DRUGS, LABS
from phevec.etl.codes.spellings import FIRST_LOCAL_CONCEPT, SPELLING, resolve_spellings
from phevec.etl.digest import Keep
from phevec.etl.drugs import ingredients
from phevec.etl.measurements import Norms
from phevec.etl.people import judge_dated
from phevec.etl.settings import CdmSettings

_LONGEST_CODE = 40
_EVENT = ("person_id", "event_date", "vocabulary_id", "code")
SOURCE_TABLES = [table.name for table in EVENT_TABLES]
"""By a row's `source`. The second and later events of one row have the number after the last."""


@dataclass(frozen=True)
class Coded:
    rows: DataFrame
    """The columns of code_event and `source`. An event may come several times."""
    codes: DataFrame
    """vocabulary_id and code of all that may be among them."""
    counts: DataFrame
    """source_table, outcome and n_rows, to be summed. Every row with a code counts as a duplicate so far."""
    spellings: DataFrame
    """Each distinct spelling with its candidates, evidence, outcome and n_rows."""
    concepts: DataFrame
    """From `needed_concepts`."""
    ranges: DataFrame | None
    """The rows of measurement_range, if measurements are read."""


def coded_rows(
    cdm: Cdm, people: DataFrame, settings: CdmSettings, as_of: date | None, norms: Norms, keep: Keep
) -> Coded:
    """Each source table is read once. All the work on strings is done on the distinct spellings."""
    with_levels = settings.measurements and cdm.has(MEASUREMENT)
    parts = (_source_rows(cdm, table, with_levels) for table in EVENT_TABLES if cdm.has(table))
    rows = keep(
        judge_dated(reduce(lambda one, other: one.unionByName(other, allowMissingColumns=True), parts), people, as_of)
        .withColumn("value", F.when(F.length("value") <= _LONGEST_CODE, F.col("value")))
        .fillna({"value": "", "source_concept_id": 0, "concept_id": 0})
        .withColumnRenamed("date", "event_date")
    )
    key, ranges = list(SPELLING), None
    if with_levels:
        ranges = keep(measurements.ranges(rows.where("outcome IS NULL"), norms))
        key, rows = [*key, "level"], measurements.with_level(rows, ranges)
    tally = keep(rows.groupBy(*key, "outcome").agg(F.count("*").alias("n_rows")))
    concepts = keep(needed_concepts(described_concepts(cdm), tally))
    resolved = _with_drugs_and_labs(
        resolve_spellings(tally, concepts, settings), tally, cdm, settings.drugs, with_levels
    )
    spellings = keep(resolved.withColumn("outcome", F.coalesce("outcome", "fault")).drop("fault"))
    source = F.array_position(F.lit(SOURCE_TABLES), F.col("source_table")) - 1
    usable = spellings.where("outcome IS NULL").withColumn("source", source.cast("int"))

    def spelled(condition: str, *columns: str) -> DataFrame:
        """The rows of the spellings that meet `condition`, with these expressions of the spelling."""
        return rows.where("outcome IS NULL").join(usable.where(condition).selectExpr(*key, *columns), key)

    certain = spelled("size(candidates) = 1", "source", "inline(candidates)")
    coded = certain.select(*_EVENT, "source")
    counts = [
        spellings.select("source_table", F.coalesce("outcome", F.lit(outcomes.DUPLICATE)).alias("outcome"), "n_rows")
    ]
    if not usable.where("size(candidates) > 1").isEmpty():
        located = ("source_table", "person_id", "event_date", "visit_occurrence_id")
        settled = keep(settle(spelled("size(candidates) > 1", "candidates").select(*located, "candidates"), certain))
        coded = coded.union(settled.where("code IS NOT NULL").select(*_EVENT, source.cast("int")))
        unsettled = settled.where("code IS NULL").groupBy("source_table").count()
        counts += [
            unsettled.select("source_table", F.lit(outcomes.AMBIGUOUS), "count"),
            unsettled.select("source_table", F.lit(outcomes.DUPLICATE), -F.col("count")),
        ]
    if settings.drugs or with_levels:
        coded = coded.union(spelled("true", "inline(more)").select(*_EVENT, F.lit(len(SOURCE_TABLES))))
    codes = usable.select(F.inline(F.concat("candidates", "more")))
    return Coded(coded, codes, reduce(DataFrame.union, counts), spellings, concepts, ranges)


def _source_rows(cdm: Cdm, table: CdmTable, with_levels: bool) -> DataFrame:
    rows = cdm.read(table)
    if table is MEASUREMENT and with_levels:
        rows = measurements.with_own_level(rows)
    else:
        rows = rows.select(*(field.name for field in CONDITION.fields), MALFORMED)
    return rows.withColumn("source_table", F.lit(table.name))


def _with_drugs_and_labs(spellings: DataFrame, tally: DataFrame, cdm: Cdm, drugs: bool, labs: bool) -> DataFrame:
    """Add `more`: events beyond a row's first, as a lab test also has a billing code, or a pill two ingredients."""
    is_standard, found = f"concept_id BETWEEN 1 AND {FIRST_LOCAL_CONCEPT - 1}", "WHEN false THEN NULL"
    if drugs:
        spellings = spellings.join(
            ingredients(cdm, tally.where(F.col("source_table") == DRUG.name)), "concept_id", "left"
        )
        found += f""" WHEN source_table = '{DRUG.name}' AND {is_standard}
            THEN transform(ingredients, id -> struct('{DRUGS}' AS vocabulary_id, string(id) AS code))"""
    if labs:
        found += f""" WHEN source_table = '{MEASUREMENT.name}' AND {is_standard}
            THEN array(struct('{LABS}' AS vocabulary_id, concat_ws('.', concept_id, nullif(level, '')) AS code))"""
    none = "CAST(array() AS array<struct<vocabulary_id: string, code: string>>)"
    is_first = "fault IS NOT NULL AND size(more) > 0"
    changes = {
        "candidates": f"IF({is_first}, slice(more, 1, 1), candidates)",
        "more": f"IF({is_first}, slice(more, 2, size(more)), more)",
        "fault": f"IF({is_first}, NULL, fault)",
    }
    return (
        spellings.withColumn("more", F.expr(f"CASE {found} ELSE {none} END"))
        .withColumns({name: F.expr(expression) for name, expression in changes.items()})
        .drop("ingredients")
    )
