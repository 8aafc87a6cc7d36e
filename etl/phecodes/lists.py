"""Read the official phecode files, and a site's own code-to-category list."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from phevec.code_spelling import DECORATION, VOCABULARY_NAMES
from phevec.errors import InputError
from phevec.etl.codes import forms
from phevec.etl.phecodes.definitions import PhecodeDefinition, in_ranges, with_zeros
from phevec.etl.sources.text_table import TextLayout, decode, find_layout, unclosed_quote

MAX_BYTES = 200 * 2**20

_CODE_COLUMNS = {
    "code": None,
    "concept_code": None,
    "icd": None,
    "icd_code": None,
    "icd9": "ICD9CM",
    "icd9cm": "ICD9CM",
    "icd10cm": "ICD10CM",
    "icd10": "ICD10",
}
"""Each with the vocabulary that its name gives."""
_VOCABULARY_COLUMNS = ("vocabulary_id", "vocabulary", "flag")
_PHECODE_COLUMNS = ("phecode", "category")
_CATEGORY_COLUMNS = ("category", "phecode")
_NAME_COLUMNS = ("phenotype", "phecode_string", "phecode_str", "description")
_RANGE_COLUMNS = ("phecode_exclude_range", "excl_phecodes", "exclude_range")
_VOCABULARY_NAMES = VOCABULARY_NAMES | {"9": "ICD9CM", "ICD9": "ICD9CM", "10": "ICD10CM", "SNOMED": "SNOMED"}
_RANGE_OF_CODES = re.compile(r"[A-Z]\d\d-[A-Z]\d\d(\.\d)?")

Row = dict[str, str]


@dataclass(frozen=True)
class CodeList:
    links: list[tuple[str, str, str]]
    """vocabulary_id, code, and the phecode or category."""
    are_phecodes: bool
    rows: list[Row]


def read_list(path: str, setting: str, *, icd10: str, prefer_phecodes: bool) -> CodeList:
    """`icd10` is the vocabulary of ICD-10 codes where the list does not say which."""
    groups = _PHECODE_COLUMNS if prefer_phecodes else _CATEGORY_COLUMNS
    known = (*_CODE_COLUMNS, *_VOCABULARY_COLUMNS, *groups)
    columns, rows = _read(path, setting, known)
    code_column, group_column = _column(columns, _CODE_COLUMNS, path), _column(columns, groups, path)
    are_phecodes = group_column == "phecode"
    implied = _CODE_COLUMNS[code_column]
    # The official file with this heading is WHO's. In a site's own list it means the site's.
    if implied == "ICD10" and not are_phecodes:
        implied = icd10
    links = []
    for line, row in rows:
        text, group = row[code_column].upper(), " ".join(unicodedata.normalize("NFC", row[group_column]).split())
        # The official files list codes that have no phecode, and WHO's blocks of codes.
        if are_phecodes and (group in ("", "NA") or _RANGE_OF_CODES.fullmatch(text)):
            continue
        place = f"Line {line} of {path}"
        if not text or not group:
            raise InputError(f"{place} has no {group_column if text else code_column}. Fill it in, or remove the line.")
        vocabulary, code = _code(
            text, _first(row, _VOCABULARY_COLUMNS) or implied, icd10, place, strict=not are_phecodes
        )
        links.append((vocabulary, code, with_zeros(group) if are_phecodes else group))
    if not links:
        raise InputError(f"{path} lists no codes. Add some, or remove the setting {setting}.")
    return CodeList(links, are_phecodes, [row for _, row in rows])


def read_definitions(path: str) -> list[Row]:
    columns, rows = _read(path, "phecodes.definitions", ("phecode", "category", "sex", *_NAME_COLUMNS))
    _column(columns, ("phecode",), path)
    return [row for _, row in rows]


def defined(
    rows: list[Row], known: dict[str, PhecodeDefinition], phecodes: Collection[str]
) -> dict[str, PhecodeDefinition]:
    """What `rows` say of each phecode, over what is `known` of it."""
    definitions = dict(known)
    covered = cache(lambda ranges: in_ranges(ranges, phecodes))
    for phecode, row in {with_zeros(row["phecode"]): row for row in rows if row["phecode"]}.items():
        before = known.get(phecode, PhecodeDefinition(phecode))
        ranges, sex, category = _first(row, _RANGE_COLUMNS), row.get("sex", "").lower(), row.get("category", "")
        definitions[phecode] = PhecodeDefinition(
            _first(row, _NAME_COLUMNS) or before.name,
            before.category if category in ("", "NULL") else category,
            sex if sex in ("female", "male", "both") else before.sex,
            covered(ranges) if ranges else before.exclusions,
            row["rollup"] != "0" if "rollup" in row else before.rolls_up,
        )
    return definitions


def _code(text: str, named: str | None, icd10: str, place: str, *, strict: bool) -> tuple[str, str]:
    if prefix := re.match(forms.PREFIX, text):
        named = named or (icd10 if prefix[1].endswith("10") else prefix[1])
        text = text[prefix.end() :]
    text = re.sub(DECORATION, "", text)
    if named:
        plain = re.sub(r"[\W_]", "", named.upper())
        vocabulary = _VOCABULARY_NAMES.get(plain, named)
    else:
        fitting = [name for name in ("ICD9CM", icd10) if forms.has_form(name, text)]
        if len(fitting) != 1:
            cause = "could be ICD-9 or ICD-10" if fitting else "is not an ICD-9 or ICD-10 diagnosis"
            raise InputError(f"{place}: the code {text} {cause}. Add a column vocabulary_id that says what it is.")
        vocabulary = fitting[0]
    if strict and vocabulary in forms.FORMS and not forms.has_form(vocabulary, text):
        raise InputError(
            f"{place}: {text} is not a code of {vocabulary}. List single codes, and if a spreadsheet has changed them "
            "(008.45 to 8.45), format the column as text."
        )
    return vocabulary, forms.dotted(vocabulary, text)


def _read(path: str, setting: str, known: Collection[str]) -> tuple[tuple[str, ...], list[tuple[int, Row]]]:
    file = Path(path)
    try:
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES // 2**20} MB, the limit for a list. Check {setting}.")
        content = file.read_bytes()
    except OSError as error:
        names = " The maps that need no file are 1.2, X and X-WHO." if setting == "phecodes.map" else ""
        raise InputError(f"Cannot read {path}: {error.strerror}. Correct the setting {setting}.{names}") from None
    text = decode(content)
    layout = find_layout(text, known, path)
    if "phecode_num" in layout.columns and "icd10_only" in layout.columns:
        # Phecode X's info file is published in Latin-1.
        text = content.decode("latin-1")
    return layout.columns, list(_named_cells(layout, text, path))


def _named_cells(layout: TextLayout, text: str, path: str) -> Iterator[tuple[int, Row]]:
    columns = layout.columns
    for line, cells in layout.rows(text, path):
        if any(cells[len(columns) :]):
            raise InputError(
                f"Line {line} of {path} has more cells than the header. Quote text that holds a separator."
            )
        row = dict(zip(columns, cells + [""] * len(columns), strict=False))
        if any(layout.separator in cell.partition("\n")[2] for cell in cells):
            raise InputError(unclosed_quote(path))
        if "\ufffd" in row.get("category", ""):
            raise InputError(f"Line {line} of {path} is not UTF-8 text. Save the file as UTF-8.")
        yield line, row


def _column(columns: tuple[str, ...], choices: Collection[str], path: str) -> str:
    for choice in choices:
        if choice in columns:
            return choice
    raise InputError(f"{path} has no column {' or '.join(choices)} (found: {', '.join(columns)}). Check its header.")


def _first(row: Row, columns: tuple[str, ...]) -> str | None:
    return next((row[column] for column in columns if row.get(column)), None)
