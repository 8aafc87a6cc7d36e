"""How the tables spell a code or a sex. The build and a model outside the warehouse must agree on it."""

import re

VOCABULARY_NAMES = {
    **{name.upper(): name for name in ("ICD9CM", "ICD10CM", "ICD10", "ICD9Proc", "ICD10PCS", "CPT4", "HCPCS")},
    "ICD9PCS": "ICD9Proc",
    "ICD10WHO": "ICD10",
    "CPT": "CPT4",
}
"""The vocabulary that a name stands for, once in upper case and without punctuation."""

DRUGS, LABS = "DRUG", "LAB"
"""Our own vocabularies. A code is a concept id, or else `LOCAL` and the source value in lower case, without dots.

A test's result follows a dot: LOW, NORMAL, HIGH, ABNORMAL, POSITIVE, NEGATIVE, or the id of another concept.
"""
UNITS = "UNIT"
"""In `code_name` alone. A code is the concept id of a test's unit."""
LOCAL = "local/"
FIRST_LOCAL_CONCEPT = 2_000_000_000

SEX_WORDS = {
    "male": "m|male|man|boy|masculine?|masculino|männlich|homme",
    "female": "f|w|female|woman|girl|f[eé]minine?|femenino|weiblich|femme",
}
"""Patterns, in lower case. A number is never read, since sites differ on what 1 means."""

DOT_AFTER = {"ICD9CM": r"E\d{3}|[^E]..", "ICD10CM": "...", "ICD10": "...", "ICD9Proc": ".."}

# WHO's dagger and asterisk, and the dot or X with which some systems end a three-character code. Other closing dots
# stay: H330. is a Read code, and no ICD-10 code in disguise.
DECORATION = r"[*+†]$|(?<=^...)\.$|(?<=^[A-Z]\d\d)\.?X$"


def dotted(vocabulary: str, text: str) -> str:
    if vocabulary not in DOT_AFTER or "." in text:
        return text
    return re.sub(f"^({DOT_AFTER[vocabulary]})(?=.)", r"\1.", text)


def as_stored(code: str) -> str:
    """`icd10cm:e119` is `ICD10CM:E11.9`. A code of another kind of vocabulary stays as it is."""
    name, _, text = "".join(code.upper().split()).partition(":")
    if (vocabulary := VOCABULARY_NAMES.get(re.sub("[-_]", "", name))) is None:
        return code
    return f"{vocabulary}:{dotted(vocabulary, re.sub(DECORATION, '', text))}"


def local_name(source_value: str) -> str:
    """What follows `LOCAL`. A dot would be taken for the start of a test's result."""
    return " ".join(source_value.lower().split()).replace(".", "_")


def is_local(token: str) -> bool:
    """Whether `VOCABULARY:CODE` is a drug or test by a site's own concept or text, which means nothing elsewhere."""
    vocabulary, _, code = token.partition(":")
    return vocabulary in (DRUGS, LABS) and any(
        part.startswith(LOCAL) or (part.isdecimal() and int(part) >= FIRST_LOCAL_CONCEPT) for part in code.split(".")
    )
