"""The CDM tables and columns that a build reads."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from phevec.errors import InputError

Kind = Literal["integer", "date", "text", "code", "number"]


@dataclass(frozen=True)
class CdmField:
    name: str
    kind: Kind
    columns: tuple[str, ...]
    """Where it may be found. The first with a readable value wins."""


@dataclass(frozen=True)
class CdmTable:
    name: str
    fields: tuple[CdmField, ...]
    required: tuple[tuple[str, ...], ...]
    """Groups of fields. The table must have at least one of each group."""
    is_vocabulary: bool = False

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for field in self.fields for column in field.columns))

    @property
    def row_id(self) -> str:
        """The column that tells one row from another."""
        by_person = ("death", "deprivation")
        return "person_id" if self.name in by_person else f"{self.name.removesuffix('_cpt4')}_id"

    @property
    def headers(self) -> list[str]:
        """The columns to recognise in a header."""
        return list(dict.fromkeys([*self.columns, self.row_id]))

    def require_columns(self, found: Collection[str], place: str) -> None:
        groups = [[c for field in self.fields if field.name in group for c in field.columns] for group in self.required]
        if missing := [" or ".join(group) for group in groups if not set(group) & set(found)]:
            raise InputError(
                f"{self.name} has no column {', and no column '.join(missing)} (found: {', '.join(found)}). "
                f"Check the header of {place}."
            )


def _same(kind: Kind, *names: str) -> tuple[CdmField, ...]:
    return tuple(CdmField(name, kind, (name,)) for name in names)


def _date(name: str, stem: str) -> CdmField:
    """CDM 5 requires the date, and CDM 6 the datetime."""
    return CdmField(name, "date", (f"{stem}_date", f"{stem}_datetime"))


def _each(*names: str) -> tuple[tuple[str, ...], ...]:
    return tuple((name,) for name in names)


def _events(name: str, stem: str, date_stem: str, *more: CdmField) -> CdmTable:
    return CdmTable(
        name,
        (
            *_same("integer", "person_id", "visit_occurrence_id"),
            _date("date", date_stem),
            CdmField("value", "code", (f"{stem}_source_value",)),
            CdmField("source_concept_id", "integer", (f"{stem}_source_concept_id",)),
            CdmField("concept_id", "integer", (f"{stem}_concept_id",)),
            CdmField("type_concept_id", "integer", (f"{stem}_type_concept_id",)),
            *more,
        ),
        (*_each("person_id", "date"), ("value", "source_concept_id", "concept_id")),
    )


def _span(name: str, stem: str, *more: CdmField, required: tuple[str, ...]) -> CdmTable:
    fields = (*_same("integer", "person_id"), _date("date", f"{stem}_start"), _date("end_date", f"{stem}_end"), *more)
    return CdmTable(name, fields, _each("person_id", "date", *required))


def _concepts(name: str) -> CdmTable:
    fields = (
        *_same("integer", "concept_id"),
        *_same("text", "vocabulary_id", "concept_code", "domain_id", "concept_name", "concept_class_id"),
    )
    return CdmTable(name, fields, _each("concept_id", "vocabulary_id", "concept_code"), is_vocabulary=True)


PERSON = CdmTable(
    "person",
    (
        *_same("integer", "person_id", "year_of_birth", "month_of_birth", "day_of_birth", "care_site_id"),
        *_same("integer", "gender_concept_id", "race_concept_id", "ethnicity_concept_id"),
        *_same("integer", "sex_at_birth_concept_id", "gender_source_concept_id"),
        *_same("text", "gender_source_value"),
        *_same("date", "birth_datetime", "death_datetime"),
    ),
    (("person_id",), ("year_of_birth", "birth_datetime")),
)
DEATH = CdmTable("death", (*_same("integer", "person_id"), _date("date", "death")), _each("person_id", "date"))
DEPRIVATION = CdmTable(
    "deprivation",
    (*_same("integer", "person_id"), CdmField("level", "text", ("deprivation", "level", "deprivation_level"))),
    _each("person_id", "level"),
)
OBSERVATION_PERIOD = _span("observation_period", "observation_period", required=("end_date",))
VISIT = _span("visit_occurrence", "visit", CdmField("concept_id", "integer", ("visit_concept_id",)), required=())
CDM_SOURCE = CdmTable("cdm_source", _same("text", "cdm_source_name", "cdm_version"), ())
SYNTHETIC_SOURCE = "phevec synthetic CDM"
"""The cdm_source_name that `phevec synth` writes."""
COHORT = CdmTable(
    "cohort",
    (
        *_same("integer", "cohort_definition_id"),
        CdmField("subject_id", "integer", ("subject_id", "person_id")),
        _date("cohort_start_date", "cohort_start"),
        _date("cohort_end_date", "cohort_end"),
    ),
    _each("subject_id", "cohort_start_date"),
)
"""Read by `phevec cohort`, and not by a build."""

CONDITION = _events(
    "condition_occurrence",
    "condition",
    "condition_start",
    CdmField("status_concept_id", "integer", ("condition_status_concept_id",)),
    CdmField("status", "text", ("condition_status_source_value",)),
)
MEASUREMENT = _events(
    "measurement",
    "measurement",
    "measurement",
    CdmField("number", "number", ("value_as_number",)),
    *_same("number", "range_low", "range_high"),
    *_same("integer", "unit_concept_id", "value_as_concept_id"),
    *_same("text", "unit_source_value"),
    # No column of a CDM: the level that a MEDS row states, which is final. It is empty for a test that has none.
    CdmField("given_level", "code", ("phevec_level",)),
)
DRUG = _events("drug_exposure", "drug", "drug_exposure_start")
PROCEDURE = _events("procedure_occurrence", "procedure", "procedure")
OBSERVATION = _events("observation", "observation", "observation")
EVENT_TABLES = (
    CONDITION,
    PROCEDURE,
    OBSERVATION,
    MEASUREMENT,
    _events("device_exposure", "device", "device_exposure_start"),
    DRUG,
)

CONCEPT = _concepts("concept")
CONCEPT_CPT4 = _concepts("concept_cpt4")
CONCEPT_RELATIONSHIP = CdmTable(
    "concept_relationship",
    (*_same("integer", "concept_id_1", "concept_id_2"), *_same("text", "relationship_id", "invalid_reason")),
    _each("concept_id_1", "concept_id_2", "relationship_id"),
    is_vocabulary=True,
)
CONCEPT_ANCESTOR = CdmTable(
    "concept_ancestor",
    _same("integer", "ancestor_concept_id", "descendant_concept_id"),
    _each("ancestor_concept_id", "descendant_concept_id"),
    is_vocabulary=True,
)

TABLES = (
    PERSON,
    *EVENT_TABLES,
    VISIT,
    OBSERVATION_PERIOD,
    DEATH,
    DEPRIVATION,
    CDM_SOURCE,
    CONCEPT,
    CONCEPT_CPT4,
    CONCEPT_RELATIONSHIP,
    CONCEPT_ANCESTOR,
)
