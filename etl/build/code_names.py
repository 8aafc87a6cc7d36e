"""What each code stands for: CONCEPT's name, or else for ICD a package's."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from phevec.code_spelling import UNITS
from phevec.etl.codes.forms import CONCEPT_IDS, DIAGNOSIS_VOCABULARIES, DRUGS, LABS, LOCAL, UNPADDED, VOCABULARIES
from phevec.etl.phecodes import icd
from phevec.etl.sources.source import MALFORMED
from phevec.etl.sources.tables import CONCEPT, CONCEPT_CPT4, CONDITION

if TYPE_CHECKING:
    from phevec.etl.codes.spellings import Spelling
    from phevec.etl.sources.reader import Cdm

Code = tuple[str, str]
"""vocabulary_id and code."""
Spellings = Iterable[tuple["Spelling", Code]]

_CODE = ["vocabulary_id", "code"]
_SCHEMA = pa.schema(dict.fromkeys((*_CODE, "name"), pa.string()) | {"is_diagnosis": pa.bool_()})
_BY_ID = (DRUGS, LABS, CONCEPT_IDS, UNITS)


class _Concept(NamedTuple):
    name: str | None = None
    domain: str | None = None


_UNKNOWN = _Concept()


def code_names(cdm: "Cdm", codes: Iterable[Code], spellings: Spellings, *, is_synthetic: bool = False) -> pa.Table:
    """The rows of code_name, for these codes and the headings above them, which some models have vectors for."""
    wanted = sorted({(vocabulary, one) for vocabulary, code in codes for one in (code, *_headings(vocabulary, code))})
    # The synthetic CDM names an ICD code after the condition that it was drawn for.
    described = (code for code in wanted if not (is_synthetic and code[0] in DIAGNOSIS_VOCABULARIES))
    concepts = _completed(_concepts(cdm, {key for code in described for key in _keys(*code)}), spellings)
    rows = [(*code, _name(*code, concepts), _is_diagnosis(*code, concepts)) for code in wanted]
    return pa.Table.from_pylist([dict(zip(_SCHEMA.names, row, strict=True)) for row in rows], _SCHEMA)


def name_of(token: str) -> str | None:
    """Of `VOCABULARY:CODE`, from the packages or the code itself, so it tells a reader nothing more about a site."""
    vocabulary, _, code = token.partition(":")
    return _name(vocabulary, code, {})


def _name(vocabulary: str, code: str, concepts: Mapping[str, _Concept]) -> str | None:
    if vocabulary not in _BY_ID:
        name = concepts.get(_keys(vocabulary, code)[0], _UNKNOWN).name
        # A vocabulary made up for an export often repeats the code, as in "ICD9CM 250".
        rest = (name or "").upper().removeprefix(vocabulary.upper()).strip(" :")
        return name if name and rest not in (code, code.replace(".", "")) else icd.name_of(vocabulary, code)
    subject, _, result = code.partition(".")
    name = concepts.get(subject, _UNKNOWN).name or (subject.removeprefix(LOCAL) if subject.startswith(LOCAL) else None)
    return f"{name}: {concepts.get(result, _UNKNOWN).name or result.lower()}" if name and result else name


def _is_diagnosis(vocabulary: str, code: str, concepts: Mapping[str, _Concept]) -> bool:
    if vocabulary in (*VOCABULARIES, DRUGS, LABS):
        return vocabulary in DIAGNOSIS_VOCABULARIES
    return concepts.get(_keys(vocabulary, code)[0], _UNKNOWN).domain == "condition"


def _completed(concepts: dict[str, _Concept], spellings: Spellings) -> dict[str, _Concept]:
    """Where CONCEPT is silent, a concept's table gives its domain, and a drug's or test's source value its name."""
    completed = dict(concepts)
    standard = ((code, one.value, one.source_table) for one, code in spellings if code[0] not in VOCABULARIES)
    for (vocabulary, code), value, table in sorted(standard):
        known = completed.get(key := _keys(vocabulary, code)[0], _UNKNOWN)
        # The source value of a condition or a procedure is a code of some other system, and no name.
        name = value.removeprefix(UNPADDED) if value and vocabulary in (DRUGS, LABS) and key.isdecimal() else None
        domain = "condition" if table == CONDITION.name else None
        completed[key] = _Concept(known.name or name, known.domain or domain)
    return completed


def _headings(vocabulary: str, code: str) -> list[str]:
    if vocabulary == LABS:
        return [code.partition(".")[0]]
    return icd.headings(code) if vocabulary.startswith("ICD") else []


def _keys(vocabulary: str, code: str) -> list[str]:
    """What to look for in CONCEPT: concept ids, or the vocabulary and the code."""
    if vocabulary in _BY_ID:
        return code.split(".")
    return [f"{vocabulary}:{code.replace('.', '') if vocabulary.startswith('ICD') else code}".upper()]


def _concepts(cdm: "Cdm", keys: set[str]) -> dict[str, _Concept]:
    if not keys or not (cdm.has(CONCEPT) or cdm.has(CONCEPT_CPT4)):
        return {}
    code = "IF(upper(vocabulary_id) LIKE 'ICD%', translate(concept_code, '.', ''), concept_code)"
    # A MEDS dataset describes its own drugs and tests, under the vocabulary `local`.
    by_id = f"IF(vocabulary_id || '/' = '{LOCAL}', '{LOCAL}' || concept_code, string(concept_id))"
    key = f"explode(array({by_id}, upper(concat(vocabulary_id, ':', {code})))) AS key"
    wanted = cdm.spark.createDataFrame(pa.table({"key": list(keys)})).coalesce(1)
    found = (
        cdm.read(CONCEPT)
        .union(cdm.read(CONCEPT_CPT4))
        .where(f"NOT {MALFORMED}")
        .selectExpr(key, "concept_name", "lower(domain_id)")
        .join(wanted.hint("broadcast"), "key")
    )
    # The same concept may be in both files, so the order decides which is kept.
    return {key: _Concept(name, domain) for key, name, domain in sorted(found.collect(), key=str)}
