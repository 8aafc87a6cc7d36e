"""Whether strings that look like codes are codes. Read, OPCS-4, ICPC and local ids all share strings with ICD.

No string can tell by itself, so each is judged with its like: the distinct values of one table, type concept and kind
of source concept.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from phevec.etl.codes import known
from phevec.etl.codes.candidates import Code
from phevec.etl.codes.forms import DIAGNOSIS_VOCABULARIES, ICD10_VOCABULARIES, PROCEDURE_VOCABULARIES
from phevec.etl.sources.tables import CONDITION, PROCEDURE

_MOST, _MOST_HEADINGS = 0.8, 0.9
_NEARLY_ALL, _MANY = 0.95, 30
_FEW_AGREE, _MOST_AGREE = 1 / 3, 2 / 3
_LONGEST_LOOK_ALIKE = 5


@dataclass(eq=False)
class SourceValue:
    """One distinct string of a column that names no code system."""

    text: str
    description: str
    candidates: tuple[Code, ...]
    is_padded: bool
    """The candidates have leading zeros that the text lacks."""
    standards: dict[int, str] = field(default_factory=dict)
    """The standard concepts of its rows, each with its name if CONCEPT has one."""

    @property
    def is_real(self) -> bool:
        return any(code.is_real for code in self.candidates)

    @property
    def is_category(self) -> bool:
        return len(self.text) <= 3

    def is_named_by(self, text: str) -> bool:
        return any(known.stems(text) & known.stems(code.meaning) for code in self.candidates)


@dataclass(frozen=True)
class SourceColumn:
    table: str
    is_vouched_for: bool
    """The site has declared its vocabularies, or has found source concepts for these values."""
    standards_of: Callable[[Code], set[int]]
    """The concepts that the vocabulary maps a code to. The first call is costly."""


def proven(values: Sequence[SourceValue], column: SourceColumn) -> set[SourceValue]:
    """Those of a column's `values` that may be read as codes."""
    described = [value for value in values if value.description and value.is_real]
    # Longer ids are SNOMED's, NDC's or a flowsheet's, and say nothing about the codes beside them.
    bare = [v for v in values if not v.description and (v.candidates or len(v.text) <= _LONGEST_LOOK_ALIKE)]
    numbers = [value for value in bare if re.fullmatch(r"[#\d.]+", value.text)]
    lettered = [value for value in bare if not re.fullmatch(r"[#\d.]+", value.text)]
    counted = {value for value in (*bare, *described) if _counts(value, column.table)}
    if column.table == PROCEDURE.name:
        # OPCS-4 has the form of a short ICD-10 code, and is never found among American procedure codes.
        short = {value for value in (*bare, *described) if _may_be_opcs(value)}
        if len(short) > sum(_is_procedure(value) for value in counted):
            counted -= short
    found = set(_by_share(lettered, numbers, counted, column))
    # Read has codes without a letter too.
    among_look_alikes = not found and sum(bool(value.candidates) for value in lettered) > len(numbers)
    found.update(v for v in _by_share(numbers, [], counted, column) if "." in v.text or not among_look_alikes)
    return found | set(_by_description(described, counted, column))


def _by_description(values: list[SourceValue], counted: set[SourceValue], column: SourceColumn) -> list[SourceValue]:
    """Read's "G30 - Myocardial infarction" gives itself away. A dot is evidence in any language."""
    sure = [
        value
        for value in values
        if value.is_named_by(value.description)
        or (value in counted and ("." in value.text or (column.table == PROCEDURE.name and _is_procedure(value))))
    ]
    return values if 2 * len(sure) >= len(values) else [value for value in sure if "." in value.text]


def _by_share(
    values: list[SourceValue], others: list[SourceValue], counted: set[SourceValue], column: SourceColumn
) -> Iterator[SourceValue]:
    dotted = [value for value in values if re.search(r"\.\w", value.text)]
    if _share(dotted, counted) >= _MOST:
        yield from dotted
    formed = [value for value in values if value.candidates]
    if len(dotted) == len(values) or not formed:
        return
    agreement = _agreement([value for value in formed if value.is_real], column)
    if agreement is not None and agreement < _FEW_AGREE:
        return
    # Most letters with two digits are some heading of ICD, so headings prove little.
    mostly_headings = 2 * sum(map(_is_heading, formed)) >= len(formed)
    share = _share(values, counted)
    if all(value.is_category for value in formed):
        share = min(share, _share([*values, *others], counted))
    if len(formed) >= _MANY and _share(formed, counted) >= _NEARLY_ALL:
        yield from formed
    elif agreement is not None and agreement >= _MOST_AGREE:
        yield from formed if share >= _MOST else (value for value in formed if value.is_real)
    elif not mostly_headings:
        yield from formed if share >= _MOST else ()
    elif share >= _MOST_HEADINGS and (column.is_vouched_for or not all(value.standards for value in formed)):
        yield from formed


def _share(values: list[SourceValue], counted: set[SourceValue]) -> float:
    """Nearly any small number is a code once zeros are put before it, so a minority of those has no say."""
    padded = sum(value.is_padded and value not in counted for value in values)
    n_real = sum(value in counted for value in values)
    return n_real / max(len(values) - (padded if padded <= n_real else 0), 1)


def _agreement(values: list[SourceValue], column: SourceColumn) -> float | None:
    """The share of `values` whose standard concept means what the code does. None where too few can be compared."""
    by_name = {
        value: value.is_named_by(names)
        for value in values
        if (names := "".join(f"{name} " for name in value.standards.values() if name))
        and any(code.meaning for code in value.candidates)
    }
    verdicts = dict(by_name)
    if sum(by_name.values()) < _MOST_AGREE * len(by_name) or not by_name:
        for value in (value for value in values if value.standards):
            if mapped := set().union(*map(column.standards_of, value.candidates)):
                verdicts[value] = by_name.get(value, False) or not mapped.isdisjoint(value.standards)
    return sum(verdicts.values()) / len(verdicts) if verdicts and 3 * len(verdicts) >= len(values) else None


def _counts(value: SourceValue, table: str) -> bool:
    """Whether it is a real code, of a kind that this table is likely to hold."""
    if value.is_padded:
        return "." in value.text or value.text.endswith(value.candidates[0].undotted)
    if table == CONDITION.name:
        # National editions and new releases add digits after the dot.
        extended = "." in value.text and any(
            code.vocabulary_id in ICD10_VOCABULARIES and known.is_real(code.vocabulary_id, code.code[:3])
            for code in value.candidates
        )
        return extended or value.is_real
    if table == PROCEDURE.name and value.text.isdecimal():
        # An ETL moves some diagnoses here. They are not read, but they show that the column is a bill's.
        return value.is_real or known.is_real("ICD9CM", value.text)
    if table != PROCEDURE.name and all(code.vocabulary_id in DIAGNOSIS_VOCABULARIES for code in value.candidates):
        # Surveys and flowsheets number their items Q10 or A15.
        is_item = value.text[0] == "Q" or (value.is_category and (value.text[0] not in "RZ" or _is_heading(value)))
        return value.is_real and not is_item
    return value.is_real


def _is_heading(value: SourceValue) -> bool:
    """An undotted diagnosis that a bill would give in more detail."""
    return "." not in value.text and all(
        code.vocabulary_id in DIAGNOSIS_VOCABULARIES and known.is_heading(code.vocabulary_id, code.undotted)
        for code in value.candidates
    )


def _may_be_opcs(value: SourceValue) -> bool:
    return bool(re.fullmatch(r"[A-UW-Y]\d\d(\.?\d)?", value.text))


def _is_procedure(value: SourceValue) -> bool:
    return any(code.vocabulary_id in PROCEDURE_VOCABULARIES for code in value.candidates)
