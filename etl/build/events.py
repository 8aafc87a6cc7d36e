"""From the CDM's event tables to coded rows, with the fate of every row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import DataFrame

from phevec.code_spelling import local_name
from phevec.driver import collect, frame_of
from phevec.etl.build import row_outcomes
from phevec.etl.build.chunks import Chunks, Materializer
from phevec.etl.build.derived_tables import numbered
from phevec.etl.build.drugs import ingredients
from phevec.etl.build.judging.events import READINGS, SPELLING, TALLY
from phevec.etl.build.judging.nearby_codes import DOUBTS, revision_by_month
from phevec.etl.build.judging.passes import Judge
from phevec.etl.build.source_rows import makes_tokens
from phevec.etl.codes.candidates import Code
from phevec.etl.codes.concepts import OmopVocabulary, described_concepts, needed_concepts, vocabulary_of
from phevec.etl.codes.forms import DIAGNOSIS_VOCABULARIES, DRUGS, LABS, LOCAL, UNPADDED
from phevec.etl.codes.spellings import BY_STANDARD_CONCEPT, Event, Reading, Spelling, resolve_spellings
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.reader import Cdm
from phevec.etl.sources.tables import CONCEPT, CONCEPT_CPT4, CONCEPT_RELATIONSHIP, DRUG, EVENT_TABLES
from phevec.units import unit_name

SOURCE_TABLES = [table.name for table in EVENT_TABLES]
"""By a row's `source`. The second and later events of one row have the number after the last."""

_MAX_SPELLINGS = 5_000_000


@dataclass(frozen=True)
class CodedRows:
    judge: Judge
    """With the readings of the spellings, so that it gives coded rows."""
    numbers: dict[Code, int]
    """Of the codes in those readings."""
    codes: set[Code]
    """Those of them that some row has."""
    counts: Counter[tuple[str, str]]
    """Rows by source table and outcome. Every row with a code counts as a duplicate so far."""
    unproven: Counter[str]
    """By source table, the rows whose value looks like a code and was not read as one."""
    spellings: list[tuple[Spelling, Code]]
    """Each usable spelling, with each code that it may stand for."""
    concepts: DataFrame | None
    """From `needed_concepts`, if some event is a standard concept whose phecodes can be inferred."""


def coded_rows(cdm: Cdm, chunks: Chunks, judge: Judge, settings: CdmSettings, keep: Materializer) -> CodedRows:
    """All the work on strings is done on the distinct spellings."""
    tally, counts = _tally(chunks.counted(judge.count_spellings, TALLY))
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
        key = (SOURCE_TABLES.index(table), *spelling[1:], level, written_unit)
        for number, event in enumerate(events):
            source = len(SOURCE_TABLES) if number else key[0]
            found.append(((*key, source), event, (written_unit and unit_name(written_unit)) or None))
            spelled_codes += [(spelling, code) for code in event]
    numbers = numbered(code for _, code in spelled_codes)
    rows = [(*key, *_described(event, numbers), unit) for key, event, unit in found]
    columns = [[row[number] for row in rows] for number in range(len(READINGS))]
    judge = replace(judge, readings=pa.table(columns, schema=READINGS))

    codes = {event[0] for _, event, _ in found if len(event) == 1}
    if any(len(event) > 1 for _, event, _ in found):
        # One row for each month and doubtful code, however many people there are.
        doubts, candidates = chunks.counted(judge.count_doubts, DOUBTS).toArrow(), list(numbers)
        judge = replace(judge, months=(months := revision_by_month(doubts)))
        for row in doubts.filter(doubts["number"].is_valid()).to_pylist():
            is_icd9 = months.get(row["month"]) if row["is_icd9"] is None else row["is_icd9"]
            if is_icd9 is not None:
                codes.add(candidates[row["number" if is_icd9 else "icd10_number"]])
            elif row["source"] < len(SOURCE_TABLES):
                counts[SOURCE_TABLES[row["source"]], row_outcomes.AMBIGUOUS] += row["n"]
                counts[SOURCE_TABLES[row["source"]], row_outcomes.DUPLICATE] -= row["n"]
    infers = cdm.has(CONCEPT_RELATIONSHIP) and any(one.evidence == BY_STANDARD_CONCEPT for one in readings.values())
    return CodedRows(judge, numbers, codes, counts, +unproven, spelled_codes, concepts if infers else None)


def _described(event: Event, numbers: Mapping[Code, int]) -> tuple[int, int | None, bool | None, bool]:
    """The columns of `READINGS` from `number` to `is_test`."""
    if len(event) > 1:
        return numbers[event[0]], numbers[event[1]], None, False
    vocabulary = event[0].vocabulary_id
    is_icd9 = vocabulary == "ICD9CM" if vocabulary in DIAGNOSIS_VOCABULARIES else None
    return numbers[event[0]], None, is_icd9, vocabulary == LABS


def _tally(counted: DataFrame) -> tuple[dict[tuple[Spelling, str, str], int], Counter[tuple[str, str]]]:
    """The usable rows by spelling, level and unit, in order, and the others by table and outcome."""
    remedy = "Leave out the table whose source values are free text with cdm.skip_tables."
    found = collect(counted, limit=_MAX_SPELLINGS, what="distinct source values", remedy=remedy)
    tally, counts = {}, Counter[tuple[str, str]]()
    ordered = found.sort_by([(name, "ascending") for name in SPELLING.names]).to_pydict()
    for outcome, source, *spelling, level, unit, n_rows in zip(*ordered.values(), strict=True):
        if outcome:
            counts[SOURCE_TABLES[source], outcome] = n_rows
        else:
            tally[Spelling(SOURCE_TABLES[source], *spelling), level, unit] = n_rows
    return tally, counts


def _drug_or_test(
    spelling: Spelling, level: str, reading: Reading, active: Mapping[int, Sequence[int]], settings: CdmSettings
) -> list[Event]:
    """`active` has the ingredients of drugs. A billing code says as much as a site's own name, and more widely."""
    if not makes_tokens(spelling.source_table, settings) or (
        reading.events and not spelling.has_standard and not level
    ):
        return []
    text = local_name(spelling.value.removeprefix(UNPADDED))
    concept = next((id_ for id_ in (spelling.concept_id, spelling.source_concept_id) if id_ > 0), None)
    if concept is None and not spelling.has_value:
        return []
    name = str(concept) if concept else LOCAL + text
    if spelling.source_table == DRUG.name:
        return [(Code(DRUGS, str(one)),) for one in active.get(spelling.concept_id, [name])]
    return [(Code(LABS, f"{name}.{level}" if level else name),)]


def _ids(cdm: Cdm, ids: set[int]) -> DataFrame:
    return frame_of(cdm.spark, pa.table({"concept_id": pa.array(sorted(ids), pa.int64())})).coalesce(1)
