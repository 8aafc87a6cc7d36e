"""From the CDM's event tables to coded rows, with the fate of every row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import reduce

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.driver import collect
from phevec.etl.build import measurements, row_outcomes, statuses
from phevec.etl.build.derived_tables import Materializer
from phevec.etl.build.drugs import ingredients
from phevec.etl.build.measurements import RangeSource
from phevec.etl.build.people import judge_dated
from phevec.etl.codes.candidates import Code
from phevec.etl.codes.concepts import OmopVocabulary, described_concepts, needed_concepts, vocabulary_of
from phevec.etl.codes.forms import DRUGS, LABS, LOCAL, UNPADDED
from phevec.etl.codes.nearby_codes import settle
from phevec.etl.codes.spellings import BY_STANDARD_CONCEPT, Event, Reading, Spelling, resolve_spellings
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.reader import Cdm
from phevec.etl.sources.source import MALFORMED
from phevec.etl.sources.tables import (
    CONCEPT,
    CONCEPT_CPT4,
    CONCEPT_RELATIONSHIP,
    CONDITION,
    DRUG,
    EVENT_TABLES,
    MEASUREMENT,
    PROCEDURE,
    CdmTable,
)
from phevec.units import unit_name

SOURCE_TABLES = [table.name for table in EVENT_TABLES]
"""By a row's `source`. The second and later events of one row have the number after the last."""

_LONGEST_VALUE = 300
_ANY_TEXT = "text"
_MAX_SPELLINGS = 5_000_000
_MAX_BROADCAST = 500_000
_EVENT = ("person_id", "event_date", "vocabulary_id", "code", "on_admission", "source")
_KEY = [*Spelling._fields, "level", "written_unit"]
_CODE = pa.struct(dict.fromkeys(Code._fields, pa.string()))
_SPELLINGS = pa.schema(
    {name: pa.int64() if name.endswith("_id") else pa.string() for name in _KEY}
    | {"source": pa.int32(), "candidates": pa.list_(_CODE), "unit": pa.string()}
)


@dataclass(frozen=True)
class CodedRows:
    rows: DataFrame
    """The columns of code_event and `source`. An event may come several times."""
    codes: set[Code]
    """All that are among them."""
    counts: Counter[tuple[str, str]]
    """Rows by source table and outcome. Every row with a code counts as a duplicate so far."""
    unproven: Counter[str]
    """By source table, the rows whose value looks like a code and was not read as one."""
    spellings: list[tuple[Spelling, Code]]
    """Each usable spelling, with each code that it may stand for."""
    concepts: DataFrame | None
    """From `needed_concepts`, if some event is a standard concept whose phecodes can be inferred."""
    ranges: DataFrame | None
    """The rows of measurement_range, if measurements are read."""


def dated_rows(cdm: Cdm, people: DataFrame, settings: CdmSettings, as_of: date | None) -> DataFrame:
    """The rows of every event table, with the outcome that their person and date decide."""
    parts = (_source_rows(cdm, table, settings) for table in EVENT_TABLES if cdm.has(table))
    return (
        judge_dated(reduce(lambda one, other: one.unionByName(other, allowMissingColumns=True), parts), people, as_of)
        .fillna({"value": "", "source_concept_id": 0, "concept_id": 0, "type_concept_id": 0})
        .withColumnRenamed("date", "event_date")
    )


def coded_rows(
    cdm: Cdm, rows: DataFrame, settings: CdmSettings, range_source: RangeSource, keep: Materializer
) -> CodedRows:
    """`rows` are from `dated_rows`. All the work on strings is done on the distinct spellings."""
    rows = rows.withColumn("outcome", F.coalesce("outcome", F.when(F.col("unconfirmed"), row_outcomes.UNCONFIRMED)))
    ranges = None
    if settings.reads_measurements and cdm.has(MEASUREMENT):
        ranges = keep(measurements.ranges(rows.where("outcome IS NULL"), range_source))
        rows = measurements.with_level(rows, ranges).fillna({"written_unit": ""})
    else:
        rows = rows.withColumns({"level": F.lit(""), "written_unit": F.lit(""), "number": F.lit(None).cast("double")})
    tally, counts = _tally(rows)
    distinct = list(dict.fromkeys(spelling for spelling, *_ in tally))

    used = _ids(cdm, {id_ for spelling in distinct for id_ in (spelling.source_concept_id, spelling.concept_id)})
    concepts, vocabulary = needed_concepts(described_concepts(cdm), used), OmopVocabulary()
    if cdm.has(CONCEPT) or cdm.has(CONCEPT_CPT4):
        # Only the steps that join concept_relationship read these a second time.
        concepts = keep(concepts) if cdm.has(CONCEPT_RELATIONSHIP) else concepts
        vocabulary = vocabulary_of(cdm, concepts)
    readings = resolve_spellings(distinct, vocabulary, settings)
    drugs = {spelling.concept_id for spelling in distinct if spelling.source_table == DRUG.name}
    active = ingredients(cdm, _ids(cdm, drugs)) if settings.reads_drugs and drugs else {}

    found, spelled_codes, unproven = [], [], Counter[str]()
    for (spelling, level, written_unit), n_rows in tally.items():
        reading, table = readings[spelling], spelling.source_table
        events = [*reading.events, *_drug_or_test(spelling, level, reading, active, settings)]
        counts[table, reading.fault if reading.fault and not events else row_outcomes.DUPLICATE] += n_rows
        unproven[table] += n_rows * (reading.is_unproven and len(events) == len(reading.events))
        for number, event in enumerate(events):
            source = len(SOURCE_TABLES) if number else SOURCE_TABLES.index(table)
            found.append((*spelling, level, written_unit, source, event, written_unit and unit_name(written_unit)))
            spelled_codes += [(spelling, code) for code in event]
    columns = [[row[number] for row in found] for number in range(len(_SPELLINGS))]
    spellings = cdm.spark.createDataFrame(pa.table(columns, schema=_SPELLINGS)).coalesce(1)

    def spelled(condition: str, *columns: str) -> DataFrame:
        """The rows of the spellings that meet `condition`, with these expressions of the spelling."""
        picked = spellings.where(condition).selectExpr(*_KEY, "source", *columns)
        return rows.where("outcome IS NULL").join(F.broadcast(picked) if len(found) < _MAX_BROADCAST else picked, _KEY)

    certain = spelled("size(candidates) = 1", "inline(candidates)", "nullif(unit, '') AS unit")
    coded = certain.select(*_EVENT, F.when(F.col("vocabulary_id") == LABS, F.col("number")).alias("value"), "unit")
    codes = {event[0] for *_, event, _ in found if len(event) == 1}
    if any(len(event) > 1 for reading in readings.values() for event in reading.events):
        located = ("source", "person_id", "event_date", "on_admission", "visit_occurrence_id", "candidates")
        settled = keep(settle(spelled("size(candidates) > 1", "candidates").select(*located), certain))
        coded = coded.unionByName(settled.where("code IS NOT NULL").select(*_EVENT), allowMissingColumns=True)
        for source, *code, n_rows in settled.groupBy("source", *Code._fields).count().collect():
            if all(code):
                codes.add(Code(*code))
            elif source < len(SOURCE_TABLES):
                counts[SOURCE_TABLES[source], row_outcomes.AMBIGUOUS] += n_rows
                counts[SOURCE_TABLES[source], row_outcomes.DUPLICATE] -= n_rows
    infers = cdm.has(CONCEPT_RELATIONSHIP) and any(one.evidence == BY_STANDARD_CONCEPT for one in readings.values())
    return CodedRows(coded, codes, counts, +unproven, spelled_codes, concepts if infers else None, ranges)


def _source_rows(cdm: Cdm, table: CdmTable, settings: CdmSettings) -> DataFrame:
    rows, unconfirmed, on_admission = cdm.read(table), F.lit(False), F.lit(False)
    columns = [*(field.name for field in PROCEDURE.fields if field.name != "value"), MALFORMED]
    if table is CONDITION:
        unconfirmed, on_admission = statuses.is_unconfirmed(), statuses.is_on_admission()
    if table is MEASUREMENT and settings.reads_measurements:
        rows = measurements.with_own_level(rows)
        columns += measurements.RESULT
    value = F.left("value", F.lit(_LONGEST_VALUE))
    if not _makes_tokens(table.name, settings):
        # Free text would make a spelling of nearly every row. A long one matters only if it may hold a code.
        value = F.when((F.length("value") <= 20) | F.col("value").rlike(r"\d"), value).otherwise(_ANY_TEXT)
        value = F.when(F.isnotnull("value"), value)
    return rows.select(
        *columns,
        value.alias("value"),
        unconfirmed.alias("unconfirmed"),
        on_admission.alias("on_admission"),
        F.lit(table.name).alias("source_table"),
    )


def _tally(rows: DataFrame) -> tuple[dict[tuple[Spelling, str, str], int], Counter[tuple[str, str]]]:
    """The usable rows by spelling, level and unit, in order, and the others by table and outcome."""
    spelled = (F.when(F.isnull("outcome"), F.col(name)).alias(name) for name in _KEY[1:])
    grouped = rows.groupBy("outcome", "source_table", *spelled).count()
    remedy = "Leave out the table whose source values are free text with cdm.skip_tables."
    found = collect(grouped, limit=_MAX_SPELLINGS, what="distinct source values", remedy=remedy)
    tally, counts = {}, Counter[tuple[str, str]]()
    ordered = found.sort_by([(name, "ascending") for name in _KEY]).to_pydict()
    for outcome, *spelling, level, unit, n_rows in zip(*ordered.values(), strict=True):
        if outcome:
            counts[spelling[0], outcome] = n_rows
        else:
            tally[Spelling(*spelling), level, unit] = n_rows
    return tally, counts


def _makes_tokens(table: str, settings: CdmSettings) -> bool:
    return (table == DRUG.name and settings.reads_drugs) or (table == MEASUREMENT.name and settings.reads_measurements)


def _drug_or_test(
    spelling: Spelling, level: str, reading: Reading, active: Mapping[int, Sequence[int]], settings: CdmSettings
) -> list[Event]:
    """`active` has the ingredients of drugs. A billing code says as much as a site's own name, and more widely."""
    if not _makes_tokens(spelling.source_table, settings) or (
        reading.events and not spelling.has_standard and not level
    ):
        return []
    # A dot would be taken for the start of a test's result.
    text = " ".join(spelling.value.lower().removeprefix(UNPADDED).split()).replace(".", "_")
    concept = next((id_ for id_ in (spelling.concept_id, spelling.source_concept_id) if id_ > 0), None)
    if concept is None and not spelling.has_value:
        return []
    name = str(concept) if concept else LOCAL + text
    if spelling.source_table == DRUG.name:
        return [(Code(DRUGS, str(one)),) for one in active.get(spelling.concept_id, [name])]
    return [(Code(LABS, f"{name}.{level}" if level else name),)]


def _ids(cdm: Cdm, ids: set[int]) -> DataFrame:
    return cdm.spark.createDataFrame(pa.table({"concept_id": pa.array(sorted(ids), pa.int64())})).coalesce(1)
