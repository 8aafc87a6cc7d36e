"""The codes that one string may stand for, by its label, its table, the site's word and the lists of real codes."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from phevec.code_spelling import VOCABULARY_NAMES
from phevec.etl.codes import forms, known
from phevec.etl.codes.cells import WrittenCode
from phevec.etl.codes.forms import DIAGNOSIS_VOCABULARIES, PROCEDURE_VOCABULARIES, VOCABULARIES
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.tables import CONDITION, DRUG, OBSERVATION, PROCEDURE

_SUPPLY_TABLES = (PROCEDURE.name, "device_exposure", DRUG.name)
_DIGITS_BEFORE_DOT = {"ICD9CM": 3, "ICD9Proc": 2}


class Code(NamedTuple):
    vocabulary_id: str
    code: str

    @property
    def undotted(self) -> str:
        return self.code.replace(".", "")

    @property
    def is_real(self) -> bool:
        return known.is_real(self.vocabulary_id, self.undotted)

    @property
    def meaning(self) -> str:
        return known.meaning(self.vocabulary_id, self.undotted)


def code_of(vocabulary: str, text: str) -> Code:
    return Code(vocabulary, forms.dotted(vocabulary, text))


def candidates(
    written: WrittenCode, table: str, settings: CdmSettings, whole: Mapping[str, Collection[str]]
) -> tuple[Code, ...]:
    """`whole` has the undotted codes of each vocabulary that CONCEPT holds in full."""
    text = written.text
    shapes = [name for name in VOCABULARIES if forms.has_form(name, text)]
    if written.label:
        fitting = [name for name in shapes if name == _labelled(written.label, text, table, settings)]
    else:
        fitting = _unlabelled(shapes, text, table, settings)
    found = [code_of(name, text) for name in fitting if name != "ICD10" or "ICD10CM" not in fitting]
    listed = [code for code in found if code.vocabulary_id not in whole or code.undotted in whole[code.vocabulary_id]]
    # A code that CONCEPT lacks may be newer than it, unless it is a bare number, which may be anything.
    found = listed if listed or (text.isdecimal() and not written.label) else found
    if len(found) > 1:
        found = [code for code in found if known.is_listed(code.vocabulary_id, code.undotted)] or found
    return tuple(found)


def with_zeros(written: WrittenCode, table: str, settings: CdmSettings, *, has_dots: bool) -> tuple[Code, ...]:
    """The ICD-9 code that a number was before it lost its leading zeros, if only one fits.

    `has_dots`: the other numbers of its column have their dots.
    """
    vocabulary = {CONDITION.name: "ICD9CM", PROCEDURE.name: "ICD9Proc"}.get(table)
    text = written.text.removeprefix(forms.UNPADDED)
    if not vocabulary or not re.fullmatch(r"\d+(\.\d\d?)?", text) or written.label[:4] not in ("", "ICD9"):
        return ()
    width, (digits, dot, decimals) = _DIGITS_BEFORE_DOT[vocabulary], text.partition(".")
    padded = (
        {digits.zfill(width) + dot + decimals} if dot or has_dots else {text.zfill(width + more) for more in range(3)}
    )
    found = {code for text in padded for code in candidates(written._replace(text=text), table, settings, {})}
    real = [code for code in found if code.vocabulary_id == vocabulary and code.is_real]
    real = [code for code in real if known.is_complete(vocabulary, code.undotted)] or real
    return tuple(real) if len(real) == 1 else ()


def _labelled(label: str, text: str, table: str, settings: CdmSettings) -> str | None:
    """A bare ICD9 or ICD10 names the revision only: American sites write it for their own modification."""
    if label == "ICD9":
        is_procedure = re.match(r"\d\d\.", text) or (table == PROCEDURE.name and re.fullmatch(r"\d{2,4}", text))
        return "ICD9Proc" if is_procedure and table != CONDITION.name else "ICD9CM"
    if label == "ICD10":
        return "ICD10PCS" if table == PROCEDURE.name and forms.has_form("ICD10PCS", text) else settings.icd10
    if label in ("CPT", "CPT4", "HCPCS"):
        return "CPT4" if text[0].isdecimal() else "HCPCS"
    return VOCABULARY_NAMES.get(label)


def _unlabelled(shapes: list[str], text: str, table: str, settings: CdmSettings) -> list[str]:
    usual = [name for name in shapes if name == settings.icd10 or name not in forms.ICD10_VOCABULARIES]
    plausible = [name for name in usual if _is_expected(name, shapes, text, table)]
    if table in settings.table_vocabularies:
        declared: list[str] = [name for name in shapes if name in settings.table_vocabularies[table]]
    else:
        # Naming the site's diagnosis vocabularies says nothing about its procedures, and the reverse.
        kinds = (
            kind for kind in (DIAGNOSIS_VOCABULARIES, PROCEDURE_VOCABULARIES) if {*kind} & {*settings.vocabularies}
        )
        barred = {name for kind in kinds for name in kind} - {*settings.vocabularies}
        declared = [name for name in plausible if name not in barred]
    return declared if declared or text.isdecimal() else plausible


def _is_expected(vocabulary: str, shapes: list[str], text: str, table: str) -> bool:
    """Laboratories and flowsheets number their own items, and name some like diagnoses (B12).

    So the further a table is from billing, the more a value must show.
    """
    if table == CONDITION.name:
        return vocabulary in DIAGNOSIS_VOCABULARIES
    if vocabulary in PROCEDURE_VOCABULARIES:
        return table == PROCEDURE.name or vocabulary == "HCPCS" or (vocabulary == "CPT4" and not text.isdecimal())
    if table == DRUG.name or text.isdecimal():
        return False
    if table in _SUPPLY_TABLES and "HCPCS" in shapes:
        return text.startswith("V")
    if table == PROCEDURE.name:
        return "ICD10PCS" not in shapes
    return table == OBSERVATION.name or bool(re.match(r"[RVZ]|[A-Z].*\.", text))
