"""The CDM's tables as they go into the chunks. Here Spark does all that takes only a row itself."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl.build import measurements, statuses
from phevec.etl.build.people import deprivation_rows
from phevec.etl.settings import CdmSettings
from phevec.etl.sources import tables
from phevec.etl.sources.reader import Cdm
from phevec.etl.sources.source import MALFORMED

_LONGEST_VALUE = 300
_ANY_TEXT = "text"
# A concept under two of these takes the first. After each top concept come its usual places of service, for a CDM
# without concept_ancestor.
_VISIT_KINDS = {
    "emergency-inpatient": (262,),
    "emergency": (9203, 8870),
    "inpatient": (9201, 8717),
    "outpatient": (9202, 8756),
}


def source_rows(cdm: Cdm, settings: CdmSettings) -> dict[str, DataFrame]:
    """Of every table about people, but person itself."""
    return {
        **{table.name: _event_rows(cdm, table, settings) for table in tables.EVENT_TABLES if cdm.has(table)},
        tables.VISIT.name: _visit_rows(cdm),
        tables.OBSERVATION_PERIOD.name: cdm.read(tables.OBSERVATION_PERIOD),
        tables.DEATH.name: cdm.read(tables.DEATH),
        tables.DEPRIVATION.name: deprivation_rows(cdm.read(tables.DEPRIVATION)),
    }


def makes_tokens(table: str, settings: CdmSettings) -> bool:
    reads = {tables.DRUG.name: settings.reads_drugs, tables.MEASUREMENT.name: settings.reads_measurements}
    return reads.get(table, False)


def _event_rows(cdm: Cdm, table: tables.CdmTable, settings: CdmSettings) -> DataFrame:
    rows, unconfirmed, on_admission = cdm.read(table), F.lit(False), F.lit(False)
    columns = ["person_id", "visit_occurrence_id", "date", MALFORMED]
    if table is tables.CONDITION:
        unconfirmed, on_admission = statuses.is_unconfirmed(), statuses.is_on_admission()
    if table is tables.MEASUREMENT and settings.reads_measurements:
        rows = measurements.with_own_level(rows)
        columns += measurements.RESULT
    value = f"left(value, {_LONGEST_VALUE})"
    if not makes_tokens(table.name, settings):
        # Free text would make a spelling of nearly every row. A long one matters only if it may hold a code.
        value = f"IF(length(value) > 20 AND value NOT RLIKE '[0-9]', '{_ANY_TEXT}', {value})"
    return rows.select(
        *columns,
        F.expr(f"coalesce({value}, '') AS value"),
        *(F.expr(f"coalesce({name}, 0) AS {name}") for name in ("source_concept_id", "concept_id", "type_concept_id")),
        unconfirmed.alias("unconfirmed"),
        on_admission.alias("on_admission"),
    )


def _visit_rows(cdm: Cdm) -> DataFrame:
    rows = cdm.read(tables.VISIT)
    kinds = [F.when(F.col("concept_id").isin(*concepts), kind) for kind, concepts in _VISIT_KINDS.items()]
    if cdm.has(tables.CONCEPT_ANCESTOR):
        descendants = (
            cdm.read(tables.CONCEPT_ANCESTOR)
            .where(F.col("ancestor_concept_id").isin([concepts[0] for concepts in _VISIT_KINDS.values()]))
            .groupBy(F.col("descendant_concept_id").alias("concept_id"))
            .agg(F.collect_set("ancestor_concept_id").alias("tops"))
        )
        rows = rows.join(F.broadcast(descendants), "concept_id", "left")
        kinds += [F.when(F.array_contains("tops", concepts[0]), kind) for kind, concepts in _VISIT_KINDS.items()]
    return rows.select("person_id", "date", "end_date", F.coalesce(*kinds, F.lit("other")).alias("kind"), MALFORMED)
