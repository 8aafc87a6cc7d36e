"""Decide the codes of each distinct way in which a table spells them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from phevec.etl.build import row_outcomes
from phevec.etl.codes import forms, known
from phevec.etl.codes.candidates import Code, candidates, code_of, with_zeros
from phevec.etl.codes.cells import Cell, WrittenCode, described_caveat, read_cell, style_of
from phevec.etl.codes.concepts import Concept, OmopVocabulary
from phevec.etl.codes.evidence import SourceColumn, SourceValue, proven
from phevec.etl.codes.forms import CONCEPT_IDS, FIRST_LOCAL_CONCEPT, PROCEDURE_VOCABULARIES, VOCABULARIES
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.tables import CONDITION, OBSERVATION, PROCEDURE
from phevec.etl.sources.typed import NULLS

BY_STANDARD_CONCEPT = "standard concept"

# Family history (three concepts), history of a finding, history of an event, past history of a procedure.
_HISTORY_CONCEPTS = (4167217, 4210989, 4051104, 4214956, 1340204, 4215685)
_FAMILY_HISTORY = re.compile(r"(no )?family history|fh:", re.IGNORECASE)
_NATIONAL_EDITION = re.compile(r"ICD10(GM|CN|AM|CA)|KCD\d|CIM10", re.IGNORECASE)

Event = tuple[Code, ...]
"""The candidates for one event: one code, or an ICD-9 and an ICD-10 code that nearby codes may tell apart."""


class Spelling(NamedTuple):
    source_table: str
    value: str
    source_concept_id: int = 0
    concept_id: int = 0
    type_concept_id: int = 0

    @property
    def has_standard(self) -> bool:
        return 0 < self.concept_id < FIRST_LOCAL_CONCEPT

    @property
    def has_value(self) -> bool:
        return self.value.strip().upper() not in (*NULLS, "0", f"{forms.UNPADDED}0")


class Reading(NamedTuple):
    events: tuple[Event, ...] = ()
    evidence: str | None = None
    fault: str | None = None
    """The outcome, where there is no event."""
    is_unproven: bool = False
    """The source value looks like a code, and was not read as one."""


def resolve_spellings(
    spellings: Iterable[Spelling], vocabulary: OmopVocabulary, settings: CdmSettings
) -> dict[Spelling, Reading]:
    columns = defaultdict(list)
    for spelling in spellings:
        source = spelling.source_concept_id
        kind = "none" if not source else "local" if source >= FIRST_LOCAL_CONCEPT else "shared"
        columns[spelling.source_table, spelling.type_concept_id, kind].append(spelling)
    readings: dict[Spelling, Reading] = {}
    for (table, _, kind), alike in columns.items():
        column = SourceColumn(table, kind == "shared" or bool(settings.vocabularies), vocabulary.standards_of)
        readings.update(_read_column(alike, column, vocabulary, settings))
    return readings


def _read_column(
    spellings: Sequence[Spelling], column: SourceColumn, vocabulary: OmopVocabulary, settings: CdmSettings
) -> Iterator[tuple[Spelling, Reading]]:
    texts = {spelling.value for spelling in spellings}
    style = style_of(texts, who=settings.icd10 == "ICD10")
    cells = {text: read_cell(text, style) for text in texts}
    numbers = [code.text for cell in cells.values() for code in cell.codes if code.text[0].isdecimal()]
    keeps_zeros = any(re.match(r"0\d", text) for text in numbers)
    has_dots = 2 * sum("." in text for text in numbers) >= len(numbers) > 0

    @cache
    def value_of(written: WrittenCode, description: str) -> SourceValue:
        found = candidates(written, column.table, settings, vocabulary.whole)
        # A spreadsheet only changes a cell that holds nothing but a number.
        is_intact = written.text.isdecimal() and (keeps_zeros or written.text not in texts)
        may_lack_zeros = not is_intact and not any(code.is_real for code in found)
        padded = with_zeros(written, column.table, settings, has_dots=has_dots) if may_lack_zeros else ()
        return SourceValue(written.text, description, padded or found, bool(padded))

    written_in: dict[Spelling, list[tuple[WrittenCode, SourceValue]]] = {}
    for spelling in spellings:
        cell, source = cells[spelling.value], vocabulary.concepts.get(spelling.source_concept_id)
        written_in[spelling] = [
            (written, value_of(written._replace(caveat=None), cell.description))
            for written in cell.codes
            if _is_open_to_reading(written, spelling, source)
        ]
        standard = vocabulary.concepts.get(spelling.concept_id)
        if spelling.has_standard and len(cell.codes) == 1 and not _is_history(spelling, standard):
            for _, value in written_in[spelling]:
                value.standards[spelling.concept_id] = (standard.name or "") if standard else ""
    unlabelled = list({value: None for found in written_in.values() for written, value in found if not written.label})
    is_declared = column.table in settings.table_vocabularies
    accepted = set(unlabelled) if is_declared else proven(unlabelled, column)

    for spelling, found in written_in.items():
        shaped = [(written, value) for written, value in found if _is_code(written, value, spelling, is_declared)]
        read = [(written, value) for written, value in shaped if written.label or value in accepted]
        reading = _decide(spelling, cells[spelling.value], read, vocabulary, settings)
        if not read and any(not value.description for _, value in shaped):
            fault = row_outcomes.UNPROVEN if reading.fault == row_outcomes.NO_CODE else reading.fault
            reading = reading._replace(fault=fault, is_unproven=True)
        yield spelling, reading


def _is_open_to_reading(written: WrittenCode, spelling: Spelling, source: Concept | None) -> bool:
    """A source concept of some other vocabulary says what the value is.

    That is, unless the site made the concept up or put a standard one there, and the value is plainly a code.
    """
    if source is None:
        return True
    says_nothing = spelling.source_concept_id >= FIRST_LOCAL_CONCEPT or source.vocabulary_id == "SNOMED"
    is_plain = bool(written.label) or (spelling.source_table == CONDITION.name and "." in written.text)
    return says_nothing and is_plain and not _billed(source)


def _is_code(written: WrittenCode, value: SourceValue, spelling: Spelling, is_declared: bool) -> bool:
    """A code that no list has may be new. Beside words, or where a standard concept can stand in, it is not risked."""
    if not value.candidates:
        return False
    if value.is_real or written.label or (is_declared and not value.description):
        return True
    has_category = any(known.is_real(code.vocabulary_id, code.code.partition(".")[0]) for code in value.candidates)
    is_new = has_category and written.text[0].isalpha()
    return (is_new and "." in written.text) if value.description else (is_new or not spelling.has_standard)


def _decide(
    spelling: Spelling,
    cell: Cell,
    read: list[tuple[WrittenCode, SourceValue]],
    vocabulary: OmopVocabulary,
    settings: CdmSettings,
) -> Reading:
    source, standard = map(vocabulary.concepts.get, (spelling.source_concept_id, spelling.concept_id))

    def is_clinical(concept: Concept | None) -> bool:
        # Laboratory results and drugs have standard concepts too, and are not what a history is made of here.
        by_table = spelling.source_table in (CONDITION.name, PROCEDURE.name)
        return settings.standard_concepts and (
            by_table or bool(concept and concept.domain in ("condition", "procedure"))
        )

    marked: list[tuple[Event, str | None]]
    if code := _billed(source):
        evidence, marked = "source concept", [((code,), cell.codes[0].caveat if len(cell.codes) == 1 else None)]
    elif read:
        evidence, marked = "source value", [(value.candidates, written.caveat) for written, value in read]
    else:
        if not (code := _billed(standard)):
            if standard and spelling.has_standard and is_clinical(standard):
                code = Code(standard.vocabulary_id, standard.code)
            elif source and source.vocabulary_id == "SNOMED" and is_clinical(source):
                code = Code(source.vocabulary_id, source.code)
            elif spelling.has_standard and is_clinical(standard):
                code = Code(CONCEPT_IDS, str(spelling.concept_id))
            else:
                return Reading(fault=row_outcomes.FREE_TEXT if _is_chart_text(spelling, cell) else row_outcomes.NO_CODE)
        evidence, marked = BY_STANDARD_CONCEPT, [((code,), None)]
    description = "" if evidence == BY_STANDARD_CONCEPT else cell.description
    faults = {event: caveat or _fault(event, description, _is_history(spelling, standard)) for event, caveat in marked}
    events = sorted((event for event, fault in faults.items() if not fault), key=len)
    return Reading(_settled_in_cell(events), evidence) if events else Reading(fault=next(iter(faults.values())))


def _is_chart_text(spelling: Spelling, cell: Cell) -> bool:
    """Words among the conditions, such as a heart rhythm, that no vocabulary would turn into a code."""
    has_concept = spelling.has_standard or 0 < spelling.source_concept_id < FIRST_LOCAL_CONCEPT
    # An id such as LOCAL-0042 has digits too, and stands for a diagnosis that the build is losing.
    is_words = re.search(r"[^\W\d_]", cell.description) and not re.search(r"\d\d", cell.description)
    return spelling.source_table == CONDITION.name and not has_concept and bool(is_words) and spelling.has_value


def _fault(event: Event, description: str, is_history: bool) -> str | None:
    # Z83.3, family history of diabetes, is the patient's own code. E11.9 under a history concept is not.
    if is_history and event[0].code[0] not in "VZ":
        return row_outcomes.HISTORY
    is_procedure = any(code.vocabulary_id in PROCEDURE_VOCABULARIES for code in event)
    # Nearby codes can tell ICD-9 from ICD-10, but not a diagnosis from a procedure.
    if is_procedure:
        return row_outcomes.AMBIGUOUS if len(event) > 1 else None
    return described_caveat(description, event[0].code, event[0].meaning) if description else None


def _settled_in_cell(events: list[Event]) -> tuple[Event, ...]:
    revisions = {event[0].vocabulary_id for event in events if len(event) == 1}
    if len(revisions) != 1:
        return tuple(events)
    return tuple(tuple(code for code in event if code.vocabulary_id in revisions) or event for event in events)


def _billed(concept: Concept | None) -> Code | None:
    if concept is None:
        return None
    if _NATIONAL_EDITION.fullmatch(concept.vocabulary_id):
        text = re.match(r"[A-Z]\d\d(\.?\d+)?(?![-\d])", concept.code)
        if text and forms.has_form("ICD10", text[0]):
            return code_of("ICD10", text[0])
    return Code(concept.vocabulary_id, concept.code) if concept.vocabulary_id in VOCABULARIES else None


def _is_history(spelling: Spelling, standard: Concept | None) -> bool:
    by_name = standard is not None and _FAMILY_HISTORY.match(standard.name or "") is not None
    return spelling.source_table == OBSERVATION.name and (spelling.concept_id in _HISTORY_CONCEPTS or by_name)
