"""Which strings are real ICD codes, and what they mean. Codes are undotted here."""

import re
from bisect import bisect_left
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
        return bool(_below("ICD10CM", code) or _below("ICD10", code))
    return is_real(vocabulary, code)


def is_complete(vocabulary: str, code: str) -> bool:
    """A code with none below it."""
    return code in _listed(vocabulary) and len(_below(vocabulary, code)) == 1


def is_heading(vocabulary: str, code: str) -> bool:
    return bool(_below(vocabulary, code)) and not is_complete(vocabulary, code)


def meaning(vocabulary: str, code: str) -> str:
    """The names of the code and of those below it, in lower case."""
    return " ".join(_names(vocabulary, code)).lower() if vocabulary in _CATEGORY_LENGTH else ""


def stems(text: str) -> set[str]:
    """Enough of each telling word to match its other forms, in English and often in other languages."""
    words = re.findall(r"[^\W\d_]{3,}", _EMPTY_WORDS.sub("", text.lower()))
    return {word.removesuffix("s")[:_STEM_LENGTH] for word in words}


def _names(vocabulary: str, code: str) -> list[str]:
    if vocabulary not in ICD10_VOCABULARIES:
        return _below(vocabulary, code)
    # A site that declares nothing may have either, and each has codes that the other has retired.
    other = "ICD10" if vocabulary == "ICD10CM" else "ICD10CM"
    if names := _below(vocabulary, code) or _below(other, code):
        return names
    # National editions add digits to WHO's codes: E1190 in Germany, and I109 in Korea.
    parents = [code[:_WHO_LENGTH], *([code[:3]] if vocabulary == "ICD10" else [])] if code[3:].isdecimal() else []
    return next((_below("ICD10", parent) for parent in parents if is_complete("ICD10", parent)), [])


@cache
def _listed(vocabulary: str) -> dict[str, str]:
    return cms_names(vocabulary) or {code.replace(".", ""): name for code, name in tabular_names(vocabulary).items()}


@cache
def _in_order(vocabulary: str) -> list[str]:
    return sorted(_listed(vocabulary))


def _below(vocabulary: str, code: str) -> list[str]:
    """The names of the listed codes that start with `code`, unless it is shorter than any heading."""
    if len(code) < _CATEGORY_LENGTH[vocabulary]:
        return []
    codes, names = _in_order(vocabulary), _listed(vocabulary)
    return [names[one] for one in codes[bisect_left(codes, code) : bisect_left(codes, f"{code}~")]]
