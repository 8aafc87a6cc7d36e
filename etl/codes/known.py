"""Which strings are real ICD codes, and what they mean. Codes are undotted here."""

import re
from collections import defaultdict
from functools import cache

from phevec.etl.codes.forms import ICD10_VOCABULARIES
from phevec.etl.phecodes.icd import cms_names, tabular_names

_CATEGORY_LENGTH = {"ICD9CM": 3, "ICD9Proc": 2, "ICD10CM": 3, "ICD10": 3}
_WHO_LENGTH = 4
_STEM_LENGTH = 6
# Words that two unrelated diagnoses may well share.
_EMPTY_WORDS = re.compile(
    r"\b(with|without|other|unspecified|specified|disease|disorder|acute|chronic|type|part|site|left|right|from|"
    r"elsewhere|classified|mention|encounter|initial|syndrome|finding|condition|and|not|due|for|the|nos|nec)s?\b"
)


def is_real(vocabulary: str, code: str) -> bool:
    """A code or a heading. CPT-4 and HCPCS have no open list, and ICD-10-PCS needs none, so these go by their form."""
    if vocabulary not in _CATEGORY_LENGTH:
        return True
    return bool(_names(vocabulary, code))


def is_listed(vocabulary: str, code: str) -> bool:
    """Real as it stands. Only WHO's ICD-10 is extended by others."""
    if vocabulary == "ICD10CM":
        return code in _below("ICD10CM") or code in _below("ICD10")
    return is_real(vocabulary, code)


def is_complete(vocabulary: str, code: str) -> bool:
    """A code with none below it."""
    return code in _listed(vocabulary) and len(_below(vocabulary)[code]) == 1


def is_heading(vocabulary: str, code: str) -> bool:
    return code in _below(vocabulary) and not is_complete(vocabulary, code)


def meaning(vocabulary: str, code: str) -> str:
    """The names of the code and of those below it, in lower case."""
    return " ".join(_names(vocabulary, code)).lower() if vocabulary in _CATEGORY_LENGTH else ""


def stems(text: str) -> set[str]:
    """Enough of each telling word to match its other forms, in English and often in other languages."""
    words = re.findall(r"[^\W\d_]{3,}", _EMPTY_WORDS.sub("", text.lower()))
    return {word.removesuffix("s")[:_STEM_LENGTH] for word in words}


def _names(vocabulary: str, code: str) -> list[str]:
    if vocabulary not in ICD10_VOCABULARIES:
        return _below(vocabulary).get(code, [])
    # A site that declares nothing may have either, and each has codes that the other has retired.
    other = "ICD10" if vocabulary == "ICD10CM" else "ICD10CM"
    if names := _below(vocabulary).get(code) or _below(other).get(code):
        return names
    # National editions add digits to WHO's codes: E1190 in Germany, and I109 in Korea.
    parents = [code[:_WHO_LENGTH], *([code[:3]] if vocabulary == "ICD10" else [])] if code[3:].isdecimal() else []
    return next((_below("ICD10")[parent] for parent in parents if is_complete("ICD10", parent)), [])


@cache
def _listed(vocabulary: str) -> dict[str, str]:
    return cms_names(vocabulary) or {code.replace(".", ""): name for code, name in tabular_names(vocabulary).items()}


@cache
def _below(vocabulary: str) -> dict[str, list[str]]:
    below = defaultdict(list)
    for code, name in _listed(vocabulary).items():
        for length in range(_CATEGORY_LENGTH[vocabulary], len(code) + 1):
            below[code[:length]].append(name)
    return dict(below)
