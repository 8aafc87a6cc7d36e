"""Find what may be codes in a source value, with the labels, marks and words around them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from phevec.code_spelling import DECORATION
from phevec.etl.build import row_outcomes
from phevec.etl.codes import forms, known

UNCONFIRMED = (
    r"\b(rule[sd]?[-_ ]?out|r/o|refuted|entered[-_ ]?in[-_ ]?error|excluded|suspect(ed)?|suspicion|unconfirmed|"
    r"not[-_ ]confirmed|provisional|preliminary|differential|possible|erroneous|deleted|cancell?ed|"
    r"ausgeschlossen|ausschluss|verdacht\w*|v\. ?a)\b"
)
"""Words, in lower case, by which a status or a description takes a diagnosis back. Python and Spark read this."""
_HISTORY = r"\b(family history|history of|fhx?|h/o|hx of|zustand nach|z\. ?n)\b"

_OIDS = {"90": "ICD10CM", "103": "ICD9CM", "2": "ICD9", "104": "ICD9PROC", "4": "ICD10PCS", "3": "ICD10", "12": "CPT"}
_LABEL = re.compile(
    r"(?:HTTPS?://[^\s|]*/|(?<![A-Z]))(?P<name>"
    r"(?:ICD|CIM|CIE)[-_ /]*(?:9|10)(?!\d)(?:[-_ /]?(?:CM|PROC|PCS|WHO|GM|AM|CA|CN|SE|FR|NL|DX)(?![A-Z]{2}))?"
    r"|KCD[-_ ]?\d(?!\d)|CPT(?:[-_ ]?4(?!\d))?(?![A-Z])|HCPCS)[-_.#]*"
    rf"|(?:URN:OID:)?2\.16\.840\.1\.113883\.6\.(?P<oid>{'|'.join(_OIDS)})(?![\d.])"
)
_NO_DESCRIPTION = re.compile(r"(?:(?:DX|DIAG|DIAGNOSIS|PROCEDURE|CONDITION|ICD|CODE|AND) ?)*")
_OTHER_SYSTEM = re.compile(
    r"(SNOMED|SCT|CTV3|RCD|OPCS|ICPC|ICD-?(O|11)|LOINC|ATC|(MS-?)?DRG|READ ?(V?\d|CODE|$)|LOCAL$)"
)
# A hyphen between two codes makes a range, which is none. U+FFFD stands for a byte of another encoding.
_TOKEN = re.compile(r"(?P<before>[\W_]*?)(?P<text>\0?[^\W_](?:[^\W_]|\.|[-_](?=[A-Z]?\d))*)")
_SHAPE = re.compile(r"(?=.*\d)[0-9A-Z]{1,8}(\.[0-9A-Z]{1,4})?|[0-9A-Z]{3}[0-9A-Z]ZZ.|(?=.*\d)[0-9A-Z.]{5,7}")
_MARKS = re.compile(r"[RLB]?([GVAZD]?)[RLB]?")
_MARKED = re.compile(r"([A-Z]\d\d\.?\d{0,2})\.?([A-Z]{1,2})")
_MARK_MEANS = {"V": row_outcomes.UNCONFIRMED, "A": row_outcomes.UNCONFIRMED, "Z": row_outcomes.HISTORY}


class WrittenCode(NamedTuple):
    """A code as the cell has it."""

    text: str
    label: str = ""
    """The code system that the cell names, in upper case and without punctuation."""
    caveat: str | None = None
    """The outcome that a mark beside it calls for."""


class Cell(NamedTuple):
    codes: tuple[WrittenCode, ...]
    description: str = ""


class ColumnStyle(NamedTuple):
    """How a column writes its codes."""

    who: bool
    """In WHO's ICD-10 or a national edition of it."""
    certainty_marks: bool
    """With Germany's letters: G for certain, V suspected, A excluded, Z state after, and R, L or B for the side."""


def style_of(values: Iterable[str], *, who: bool) -> ColumnStyle:
    """Other countries end codes in letters too, but use the whole alphabet."""
    endings = [found[2] for value in values if (found := _MARKED.fullmatch(value.upper().replace(" ", "")))]
    marks = [found[1] for ending in endings if (found := _MARKS.fullmatch(ending))]
    return ColumnStyle(who, len(marks) >= 0.9 * len(endings) and not {"G", "V"}.isdisjoint(marks))


def read_cell(value: str, style: ColumnStyle) -> Cell:
    text = value.strip().upper()
    if text.isdecimal() or (text.startswith(forms.UNPADDED) and text[1:].isdecimal()):
        return Cell((WrittenCode(text),))
    # A decimal comma, and HL7's code^description^system, in which ICD-10 is called I10.
    text = re.sub(r"^(\d{1,3}|[A-Z]\d\d),(\d\d?)$", r"\1.\2", re.sub(r"^([^^]*\^[^^]*)\^I(9|10)C?M?$", r"\1", text))
    # I10 before a colon and a code is that name too. A CPT code may end in a modifier.
    text = re.sub(r"^(?:I|DX)?(9|10):(?=[A-Z\d]\d\d)", r"ICD\1:", re.sub(r"(?<=^\d{4}[\dFTU])-\w\w$", "", text))
    labels = [_label(found) for found in _LABEL.finditer(text)]
    tokens = _TOKEN.findall(_LABEL.sub(lambda found: f" \0{_label(found)}:", text) if labels else text)
    codes: list[WrittenCode] = []
    words: list[str] = []
    label, follows_code = labels[0] if labels else "", False
    for number, (before, token) in enumerate(tokens):
        if token.startswith("\0"):
            label = token[1:]
            continue
        if follows_code and token == "AND":
            continue
        if follows_code and _are_marks(token, tokens[number + 1 :], style):
            codes[-1] = _marked(codes[-1], token, style)
            continue
        code = _written(token, label, style)
        follows_code = code is not None and (not words or _stands_out(before, token, number == len(tokens) - 1))
        if code and follows_code:
            codes.append(code)
        else:
            words.append(token)
    description = " ".join(words)
    if _OTHER_SYSTEM.match(description) or _OTHER_SYSTEM.match(text):
        return Cell(())
    if re.search(r"^\?|\?\)?$", text):
        codes = [code._replace(caveat=row_outcomes.UNCONFIRMED) for code in codes]
    return Cell(tuple(codes), "" if _NO_DESCRIPTION.fullmatch(description) else text.lower())


def described_caveat(description: str, code: str, meaning: str) -> str | None:
    """The outcome that the words beside a code call for, unless they are part of the code's own `meaning`."""
    if re.match("[VYZ]|E[89]", code):
        return None
    caveats = ((UNCONFIRMED, row_outcomes.UNCONFIRMED), (_HISTORY, row_outcomes.HISTORY))
    return next((to for words, to in caveats if re.search(words, description) and not re.search(words, meaning)), None)


def _label(found: re.Match[str]) -> str:
    name = _OIDS[found["oid"]] if found["oid"] else re.sub(r"[\W_]|DX$", "", found["name"])
    is_national = re.fullmatch(r"KCD\d|CIM10.*|ICD10(GM|AM|CA|CN|SE|FR|NL)", name)
    return "ICD10WHO" if is_national else re.sub("^CI[EM]", "ICD", name)


def _written(token: str, label: str, style: ColumnStyle) -> WrittenCode | None:
    if style.who:
        # Denmark starts each code with D, and the UK ends one in D for a dagger or A for an asterisk.
        token = re.sub(r"^D(?=[A-Z]\d\d)|(?<=^[A-Z]\d\dX)[DA]$", "", token)
    marked = _MARKED.fullmatch(token) if style.certainty_marks else None
    if marked and _MARKS.fullmatch(marked[2]):
        return _marked(WrittenCode(marked[1].removesuffix("."), label), marked[2], style)
    text = re.sub(DECORATION, "", token)
    return WrittenCode(text, label) if _SHAPE.fullmatch(text) else None


def _stands_out(before: str, token: str, is_last: bool) -> bool:
    """Amid words, "fracture of T12" and "250 mg" hold no code."""
    if re.search(r"[-(\[;|:,\t\n\u2013\u2014]", before) and (token[0].isalpha() or is_last):
        return True
    return bool(re.match(r"[A-Z]\d\d\.?\d|\d{3}\.\d+$", token)) or (is_last and known.is_complete("ICD10CM", token))


def _are_marks(token: str, rest: list[tuple[str, str]], style: ColumnStyle) -> bool:
    """Before further words a letter may start the description, as in "I47.2 V tach"."""
    ends = not rest or len(rest[0][1]) <= 2 or _SHAPE.fullmatch(rest[0][1])
    return bool(_MARKS.fullmatch(token) and (ends or style.who or style.certainty_marks))


def _marked(code: WrittenCode, marks: str, style: ColumnStyle) -> WrittenCode:
    mark = marks.strip("RLB")
    is_asterisk = mark == "A" and re.fullmatch(r"[A-Z]\d{3,4}", code.text) and not style.certainty_marks
    return code._replace(caveat=code.caveat or (None if is_asterisk else _MARK_MEANS.get(mark)))
