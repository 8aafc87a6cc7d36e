"""How the tables spell a billing code. The build and a model outside the warehouse must agree on it."""

import re

VOCABULARY_NAMES = {
    **{name.upper(): name for name in ("ICD9CM", "ICD10CM", "ICD10", "ICD9Proc", "ICD10PCS", "CPT4", "HCPCS")},
    "ICD9PCS": "ICD9Proc",
    "ICD10WHO": "ICD10",
    "CPT": "CPT4",
}
"""The vocabulary that a name stands for, once in upper case and without punctuation."""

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
