"""What the codes of each vocabulary look like."""

import re

from phevec.code_spelling import DOT_AFTER
from phevec.code_spelling import DRUGS as DRUGS
from phevec.code_spelling import FIRST_LOCAL_CONCEPT as FIRST_LOCAL_CONCEPT
from phevec.code_spelling import LABS as LABS
from phevec.code_spelling import LOCAL as LOCAL
from phevec.code_spelling import dotted as dotted

ICD10_VOCABULARIES = ("ICD10CM", "ICD10")
DIAGNOSIS_VOCABULARIES = ("ICD9CM", *ICD10_VOCABULARIES)
PROCEDURE_VOCABULARIES = ("ICD9Proc", "ICD10PCS", "CPT4", "HCPCS")
CONCEPT_IDS = "OMOP"
"""The vocabulary of a standard concept that CONCEPT does not describe. Its code is the concept_id."""
UNPADDED = "#"
"""Starts a source value that was stored as a number, and so has lost any leading zeros."""
VOCABULARIES = (*DIAGNOSIS_VOCABULARIES, *PROCEDURE_VOCABULARIES)

_ICD9_NUMERIC = r"(?!000)\d{3}(\.?\d\d?)?"
_ICD9_V = r"V(0[1-9]|[1-8]\d|9[01])(\.?\d\d?)?"
_ICD9_E = r"E(0[0-2]\d|030|[89]\d\d)(\.?\d)?"
# ICD-10 has no E81 or E82, and nothing under E90 to E99, which leaves those strings to ICD-9's external causes.
_ICD10_CATEGORY = r"(?!E8[12]|E9[1-9]|E90.)([A-Z]\d\d|C[47]A|C7B|D3A|I[15]A|J4A|M1A|O9A|Z3A|QA0)"
_ICD10 = rf"{_ICD10_CATEGORY}(\.[0-9A-Z]{{1,4}}|[0-9A-HXYZ]{{1,3}}[0-9A-Z]?)?"

FORMS = {
    "ICD9CM": f"{_ICD9_NUMERIC}|{_ICD9_V}|{_ICD9_E}",
    "ICD10CM": _ICD10,
    "ICD10": _ICD10,
    "ICD9Proc": r"\d\d(\.?\d\d?)?",
    # Seven letters may be a word, and seven digits a SNOMED id, which never starts with a zero.
    "ICD10PCS": r"(?=.*(\d|ZZ))(?![1-9]\d{6})[0-9BCDFGHX][0-9A-HJ-NP-Z]{6}",
    "CPT4": r"\d{4}[0-9FTUMA]",
    "HCPCS": r"[ACGJLS]\d{4}|(B[459]|E[0-38]|H[0-2]|K[01]|M[01]|P[2379]|Q[0-59]|T[1245]|V2)\d{3}|V5[0-3]\d\d|"
    r"(R007|U000)\d",
}
"""With or without the dot, in upper case."""
_COMPILED = {vocabulary: re.compile(form) for vocabulary, form in FORMS.items()}

PREFIX = r"^(ICD[-_ ]?(?:9|10)[-_ ]?(?:CM|PROC|PCS|WHO)?|CPT[-_ ]?4?|HCPCS)\s*[-:|/_ ]\s*"


def has_form(vocabulary: str, text: str) -> bool:
    return _COMPILED[vocabulary].fullmatch(text) is not None


def dotted_sql(vocabulary: str, text: str) -> str:
    """`dotted`, of two SQL expressions."""
    cases = " ".join(
        f"WHEN {vocabulary} = '{name}' THEN regexp_replace({text}, r'^({stem})(?=.)', '$1.')"
        for name, stem in DOT_AFTER.items()
    )
    return f"CASE WHEN contains({text}, '.') THEN {text} {cases} ELSE {text} END"
