"""What a MEDS code says, and how an export spells ours. MEDS leaves codes free, so this follows its common ETLs."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from phevec.code_spelling import DRUGS, LABS, LOCAL, UNITS, VOCABULARY_NAMES
from phevec.etl.build import row_outcomes
from phevec.etl.codes.forms import CONCEPT_IDS, PROCEDURE_VOCABULARIES, VOCABULARIES, has_form
from phevec.etl.sources import tables
from phevec.units import SHORT_NAMES

BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
OWN_CODES = "MEDS"
"""The vocabulary of a code that names none."""
TRAIT_COLUMNS = ("gender_source_value", "race_concept_id", "ethnicity_concept_id", "care_site_id")
SEX, RACE, ETHNICITY, SITE = TRAIT_COLUMNS
CONDITION, PROCEDURE, OBSERVATION = tables.CONDITION.name, tables.PROCEDURE.name, tables.OBSERVATION.name
MEASUREMENT, DRUG = tables.MEASUREMENT.name, tables.DRUG.name
VISIT, PERIOD = tables.VISIT.name, tables.OBSERVATION_PERIOD.name

VISIT_CODES = {
    "inpatient": "Visit/IP",
    "emergency": "Visit/ER",
    "emergency-inpatient": "Visit/ERIP",
    "outpatient": "Visit/OP",
    "other": "Visit/OTHER",
}
VISIT_END, PERIOD_START, PERIOD_END = "VISIT_END", "OBSERVATION_PERIOD//START", "OBSERVATION_PERIOD//END"

_INPATIENT, _EMERGENCY, _EMERGENCY_INPATIENT = 9201, 9203, 262
_VISIT_CONCEPTS = {
    "Visit/IP": _INPATIENT,
    "Visit/ER": _EMERGENCY,
    "Visit/ERIP": _EMERGENCY_INPATIENT,
    "Visit/OP": 9202,
    "CMS Place of Service/21": 8717,
    "CMS Place of Service/22": 8756,
    "CMS Place of Service/23": 8870,
}
_NOT_STAYS = ("Visit/", "Domain/", "CMS Place of Service/", "NUCC/", "Medicare Specialty/")
# Each by its OMOP code, or by the word with which its name starts.
_TRAIT_CONCEPTS = {
    r"not? hispanic|non.?hispanic": (ETHNICITY, 38003564),
    r"hispanic|latin": (ETHNICITY, 38003563),
    r"1\b|american indian": (RACE, 8657),
    r"2\b|asian": (RACE, 8515),
    r"3\b|black|african american": (RACE, 8516),
    r"4\b|native hawaiian": (RACE, 8557),
    r"5\b|white|caucasian": (RACE, 8527),
}
# The column `table` of meds_etl, which drops the ending of some names.
_TABLES = {
    name: table.name
    for table in (*tables.EVENT_TABLES, tables.VISIT)
    for name in (table.name, table.name.removesuffix("_occurrence"))
}
_UNREAD_TABLES = ("person", "note", "visit_detail")
_PREFIXES = {
    **dict.fromkeys(("DIAGNOSIS", "CONDITION", "DX"), CONDITION),
    **dict.fromkeys(("MEDICATION", "INFUSION_START", DRUGS), DRUG),
    "PROCEDURE": PROCEDURE,
    LABS: MEASUREMENT,
}
_STANDARD_TABLES = {
    "LOINC": MEASUREMENT,
    **dict.fromkeys(("RxNorm", "RxNorm Extension", "NDC", "ATC", "CVX", "MIMIC_IV_Drug"), DRUG),
    **{name: PROCEDURE if name in PROCEDURE_VOCABULARIES else CONDITION for name in VOCABULARIES},
}
_NAMES = {
    **{name.upper().replace(" ", ""): name for name in ("LOINC", "RxNorm", "RxNorm Extension", "NDC", "ATC", "CVX")},
    **dict.fromkeys(("SNOMED", "SNOMEDCT"), "SNOMED"),
    **dict.fromkeys(("OMOP", "OMOPCONCEPTID"), CONCEPT_IDS),
    **VOCABULARY_NAMES,
}
_RESERVED = (DRUGS, LABS, UNITS, "PHECODE", "UNKNOWN")
_TRAIT = re.compile(r"(?:MIMIC_IV_|mimiciv_per_)?(GENDER|SEX|RACE|ETHNICITY|CARE_SITE|DEPRIVATION)(?://?|:)(.+)", re.I)
_NAMED = re.compile(r"([A-Za-z][\w -]*)(//?|:)(.+)", re.DOTALL)
_LABELLED = re.compile(
    r"(ICD[-_ /]*(?:9|10)[-_ /]*(?:CM|PCS|PROC|WHO)?|CPT[-_ ]?4?|HCPCS)[/:_ ]+([A-Z]*\d[\w.]*)", re.IGNORECASE
)
_NO_EVENT = re.compile(
    r"(LAB//SPECIMEN_COLLECTED|MEDICATION//STOP|INFUSION_END|PROCEDURE//END)//"
    r"|MEDICATION//.*?//(not|hold|held|stopped)\b",
    re.I,
)
_NO_UNIT, _SLASH = "UNK", "%2F"


class Concept(NamedTuple):
    vocabulary_id: str
    code: str

    def __str__(self) -> str:
        return f"{self.vocabulary_id}/{self.code}"

    @property
    def concept_id(self) -> int | None:
        """Where the code is one."""
        return int(self.code) if self.vocabulary_id == CONCEPT_IDS and re.fullmatch(r"[0-9]{1,18}", self.code) else None


class Meaning(NamedTuple):
    role: str
    """The CDM table that a row goes to, the column of `person` that it fills, or else why it is left out."""
    value: str | None = None
    """The source value."""
    concept_id: int | None = None
    named: tuple[Concept, ...] = ()
    """The concepts that the code names, and then its parents."""
    own: Concept | None = None
    """What to call a diagnosis or procedure for which nothing better is found."""
    unit: str | None = None
    span: str | None = None
    """Equal for the codes that start and end one kind of visit or period."""
    is_end: bool = False


def meaning_of(
    code: str | None, table: str | None, parents: Sequence[str] = (), *, has_number: bool, is_static: bool
) -> Meaning:
    """`table` is the row's value in that column, where the dataset has one."""
    if not code:
        return Meaning(row_outcomes.NO_MEDS_CODE)
    given, first = _TABLES.get(table or ""), code.partition("//")[0]
    if first in (BIRTH, DEATH):
        return Meaning(tables.PERSON.name if first == BIRTH else tables.DEATH.name)
    if not given and (trait := _TRAIT.fullmatch(code)):
        return _trait(trait[1].upper(), trait[2], code)
    if is_static:
        return Meaning(row_outcomes.STATIC)
    if table in _UNREAD_TABLES or _NO_EVENT.match(code):
        return Meaning(row_outcomes.NO_EVENT)
    above = tuple(filter(None, (_concept(parent, is_omop=True) for parent in parents)))
    return (given in (None, VISIT) and _span(code, above, given)) or _event(code, above, given, has_number)


def _trait(name: str, text: str, code: str) -> Meaning:
    if name not in ("RACE", "ETHNICITY"):
        return Meaning({"CARE_SITE": SITE, "DEPRIVATION": tables.DEPRIVATION.name}.get(name, SEX), text)
    role, named = RACE if name == "RACE" else ETHNICITY, _concept(text, is_omop=True)
    if named and named.concept_id:
        return Meaning(role, concept_id=named.concept_id)
    # Only OMOP's numbers have a known meaning.
    if text[0].isalpha() or re.match(r"Race/\d", code):
        for pattern, (role, concept_id) in _TRAIT_CONCEPTS.items():
            if re.match(pattern, text.lower()):
                return Meaning(role, concept_id=concept_id)
    return Meaning(row_outcomes.UNKNOWN_TRAIT)


def _span(code: str, parents: tuple[Concept, ...], given: str | None) -> Meaning | None:
    """A visit without a concept_id is of a site's own kind, which only its length can tell."""
    first = code.partition("//")[0]
    if code in (PERIOD_START, PERIOD_END):
        return Meaning(PERIOD, span="period", is_end=code == PERIOD_END)
    if first in ("ED_REGISTRATION", "ED_OUT"):
        return Meaning(VISIT, concept_id=_EMERGENCY, span="emergency", is_end=first == "ED_OUT")
    if first in ("HOSPITAL_ADMISSION", "ADMISSION") or code.startswith("MIMIC_IV_Admission/"):
        return Meaning(VISIT, concept_id=_EMERGENCY_INPATIENT if "EMER" in code else _INPATIENT, span="stay")
    if first in ("HOSPITAL_DISCHARGE", "DISCHARGE", VISIT_END):
        return Meaning(VISIT, span="visit" if first == VISIT_END else "stay", is_end=True)
    if not (given or code.startswith("Visit/")):
        return None
    named = (*filter(None, [_concept(code, is_omop=True)]), *parents)
    known = next((_VISIT_CONCEPTS[name] for name in map(str, named) if name in _VISIT_CONCEPTS), None)
    is_other = any(str(one).startswith(_NOT_STAYS) for one in named)
    return Meaning(VISIT, concept_id=known or (0 if is_other else None), named=named, span="visit")


def _event(code: str, parents: tuple[Concept, ...], given: str | None, has_number: bool) -> Meaning:
    prefix, _, rest = code.partition("//")
    hinted, unit = _PREFIXES.get(prefix.upper()) if rest else None, None
    text = rest if hinted else code
    if hinted and prefix != DRUGS:
        text = re.sub("^(START|RESULT)//", "", text)
    if hinted in (MEASUREMENT, DRUG) and prefix != DRUGS:
        text, more = re.split("//|$", re.sub("^(LOINC|RxNorm|NDC)//", r"\1/", text, flags=re.I), maxsplit=1)
        text, unit = text.replace(_SLASH, "/"), more if hinted == MEASUREMENT and more != _NO_UNIT else None
    concept, table = _concept(text, is_omop=bool(given)), given or hinted
    if hinted in (MEASUREMENT, DRUG) and concept and (concept.vocabulary_id in VOCABULARIES or text.islower()):
        # An export writes a site's own names in lower case, whatever they look like.
        concept = None
    is_billed = concept and concept.vocabulary_id in VOCABULARIES
    # Outside OMOP, ICD10 need not be WHO's, and a billing code may be misspelled. The build judges those.
    is_sure = concept and is_billed and (given or (concept.vocabulary_id != "ICD10" and has_form(*concept)))
    if not is_sure and hinted not in (MEASUREMENT, DRUG) and (labelled := _LABELLED.fullmatch(text)):
        label, written = re.sub(r"[\W_]", "", labelled[1].upper()), labelled[2]
        same = tuple(parent for parent in parents if parent.code.replace(".", "") == written.replace(".", ""))
        usual = _STANDARD_TABLES.get(VOCABULARY_NAMES.get(label, ""), CONDITION)
        return Meaning(table or usual, f"{label}:{written}", named=same)
    concept = None if is_billed and not is_sure else concept
    named = (*filter(None, [concept]), *(() if is_sure else parents))
    implied = (_STANDARD_TABLES[one.vocabulary_id] for one in named if one.vocabulary_id in _STANDARD_TABLES)
    standard = next((one for one in named if one.vocabulary_id in ("SNOMED", CONCEPT_IDS)), None)
    table = table or next(implied, MEASUREMENT if has_number else CONDITION if standard else OBSERVATION)
    if table in (MEASUREMENT, DRUG):
        is_nameless = text == _NO_UNIT or (concept and concept.concept_id)
        name = (str(named[0]) if named and not concept else None) if is_nameless else text
        return Meaning(table, name, named=named, unit=unit or None)
    # As in a CDM, an observation or a device counts only by a billing code, or as a vocabulary's condition.
    is_kept = not given or table in (CONDITION, PROCEDURE)
    own = (standard or concept or Concept(OWN_CODES, code)) if is_kept else None
    return Meaning(table, text if hinted and not concept else None, named=named, own=own)


def _concept(text: str, *, is_omop: bool) -> Concept | None:
    """OMOP's tools write `VOCABULARY/code`. Other separators count only after a name that is known."""
    if not (found := _NAMED.fullmatch(text)):
        return None
    name, separator, code = found.groups()
    known = _NAMES.get(re.sub("[-_ ]", "", name.upper()))
    if known and not (is_omop and separator == "/" and known != CONCEPT_IDS):
        return Concept(known, code)
    return Concept(name, code) if separator == "/" and name.upper() not in _RESERVED else None


def event_code(vocabulary_id: str, code: str, unit: str | None) -> str:
    """A test's level is no part of its code, since MEDS has a column for the result."""
    if vocabulary_id not in (DRUGS, LABS):
        return f"{vocabulary_id}/{code}"
    subject = code.partition(".")[0]
    name = subject.removeprefix(LOCAL) if subject.startswith(LOCAL) else f"{CONCEPT_IDS}/{subject}"
    if vocabulary_id == DRUGS:
        return f"{DRUGS}//{name}"
    return f"{LABS}//{re.sub('/(?=/|$)', _SLASH, name)}//{SHORT_NAMES.get(unit, unit) if unit else _NO_UNIT}"


def trait_code(trait: str, value: str) -> str:
    """`trait` is a column of the warehouse's `person`."""
    if trait == "sex":
        return f"GENDER//{value[0].upper()}"
    is_concept = trait in ("race", "ethnicity") and not value[0].isalpha()
    return f"{'CARE_SITE' if trait == 'site' else trait.upper()}//{f'{CONCEPT_IDS}/' * is_concept}{value}"
