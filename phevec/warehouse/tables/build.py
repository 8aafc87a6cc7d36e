"""Tables that `phevec build` fills."""

from collections.abc import Sequence

from phevec.matrix_bounds import LAST_AGE_WEEK, MAX_YEAR_CODES
from phevec.warehouse.table import CODE, PERSON_ID, VOCABULARY_ID, Column, Rule, Table, literal

PERSON = Table(
    "person",
    "One person of the CDM.",
    job="build",
    columns=(
        PERSON_ID,
        Column(
            "sex",
            "string",
            "From the concept of sex at birth or of gender, or else its source value.",
            values=("female", "male", "unknown"),
        ),
        Column("year_of_birth", "int", "As in the CDM."),
        Column("birth_date", "date", "Imputed where the CDM gives only a year, or a year and month."),
        Column("death_date", "date", "One date, however many the CDM holds.", nullable=True),
        Column("race", "string", "The race concept's name or id, or `unknown`."),
        Column("ethnicity", "string", "The ethnicity concept's name or id, or `unknown`."),
        Column("deprivation", "string", "The level in the site's deprivation table, or `unknown`."),
        Column("site", "string", "The care_site_id, or `unknown`."),
        Column(
            "split",
            "string",
            "Fixed by a hash of person_id, or by a MEDS dataset's list.",
            values=("train", "validation", "test"),
        ),
    ),
    key=("person_id",),
    may_be_empty=False,
)

OBSERVATION_PERIOD = Table(
    "observation_period",
    "One stretch of time in which a person's events are recorded. A person's periods do not overlap.",
    job="build",
    columns=(
        PERSON_ID,
        Column("start_date", "date", "First day observed."),
        Column("end_date", "date", "Last day observed."),
        Column("derived", "boolean", "True where the CDM has no periods, and this one spans the person's events."),
    ),
    key=("person_id", "start_date"),
    rules=(Rule("a period does not end before it starts", "start_date <= end_date"),),
)

VISIT = Table(
    "visit",
    "One kind of visit that a person started on one day.",
    job="build",
    columns=(
        PERSON_ID,
        Column("start_date", "date", "First day."),
        Column("end_date", "date", "Last day."),
        Column(
            "kind",
            "string",
            "`emergency-inpatient` is an admission through the emergency room.",
            values=("inpatient", "emergency", "emergency-inpatient", "outpatient", "other"),
        ),
    ),
    key=("person_id", "start_date", "kind"),
)

CODE_EVENT = Table(
    "code_event",
    "One code recorded for one person on one day.",
    job="build",
    columns=(
        PERSON_ID,
        Column("event_date", "date", "The day."),
        VOCABULARY_ID,
        CODE,
        Column(
            "value",
            "double",
            "A test's number. Of several on one day and in one unit, only the lower median is kept.",
            nullable=True,
            before="NULL",
        ),
        Column(
            "unit",
            "string",
            "The number's unit: a concept id, or else its source value in lower case and without spaces.",
            nullable=True,
            before="NULL",
        ),
        Column("on_admission", "boolean", "Whether a diagnosis is marked as known on admission.", before="false"),
    ),
    key=("person_id", "event_date", "vocabulary_id", "code"),
    may_be_empty=False,
)


def outside(vocabularies: Sequence[str]) -> str:
    """The condition, on either engine, that a row of `code_event` is of none of these."""
    return f"vocabulary_id NOT IN ({', '.join(map(literal, vocabularies))})" if vocabularies else "true"


CODE_NAME = Table(
    "code_name",
    "What one code of `code_event` stands for, or a heading above one, or under `UNIT` a unit's concept id.",
    job="build",
    columns=(
        VOCABULARY_ID,
        CODE,
        Column("name", "string", "From CONCEPT, or else the official title of an ICD code.", nullable=True),
        Column("is_diagnosis", "boolean", "False for a procedure, drug or test, and a concept of another domain."),
    ),
    key=("vocabulary_id", "code"),
)

PHECODE = Table(
    "phecode",
    "One phecode of the map in use.",
    job="build",
    columns=(
        Column("phecode", "string", "The phecode, with its leading zeros."),
        Column("name", "string", "What it stands for."),
        Column("category", "string", "Its chapter."),
        Column("sex", "string", "Who can have it.", values=("both", "female", "male")),
        Column("family", "string", "Its top-level ancestor: 250 for 250.21."),
        Column("exclusions", "array<string>", "Phecodes whose holders are not controls for this one."),
    ),
    key=("phecode",),
)

PHECODE_MAP = Table(
    "phecode_map",
    "One phecode that a code gives, after rollup. It covers the whole map, not only the codes in this CDM.",
    job="build",
    columns=(
        VOCABULARY_ID,
        CODE,
        Column("phecode", "string", "The phecode."),
        Column("direct", "boolean", "False where the phecode comes only from rollup."),
        Column("inferred", "boolean", "True for a standard concept, whose phecodes are inferred from ICD codes."),
        Column(
            "origin",
            "string",
            "How the pair arose. `published` is as the map's authors, or your own file, have it.",
            values=(
                "published",
                "corrected",
                "replaced code",
                "ICD-9 equivalent",
                "WHO equivalent",
                "parent",
                "children",
                "standard concept",
            ),
            before="IF(inferred, 'standard concept', 'published')",
        ),
    ),
    key=("vocabulary_id", "code", "phecode"),
)

CATEGORY_MAP = Table(
    "category_map",
    "One category that a code belongs to, in the site's own list. Empty without a list.",
    job="build",
    columns=(VOCABULARY_ID, CODE, Column("category", "string", "The category.")),
    key=("vocabulary_id", "code", "category"),
)

PERSON_PHECODE = Table(
    "person_phecode",
    "One phecode that a person has, after rollup.",
    job="build",
    columns=(
        PERSON_ID,
        Column("phecode", "string", "The phecode."),
        Column("first_date", "date", "First day with a code for it."),
        Column("n_dates", "int", "Distinct days with a code for it."),
    ),
    key=("person_id", "phecode"),
    rules=(Rule("there is at least one date", "n_dates >= 1"),),
)

CODE_WEEK = Table(
    "code_week",
    "How often a code was recorded in one week of age. Weeks without it have no row.",
    job="build",
    columns=(
        VOCABULARY_ID,
        CODE,
        Column("age_week", "int", f"Whole weeks since birth. Week {LAST_AGE_WEEK} also holds every age from 90 on."),
        Column("n", "bigint", "Events, over everyone."),
    ),
    key=("vocabulary_id", "code", "age_week"),
    rules=(
        Rule("the week lies between birth and age 90", f"age_week BETWEEN 0 AND {LAST_AGE_WEEK}"),
        Rule("the count is positive", "n > 0"),
    ),
    may_be_empty=False,
)

PERSON_YEAR_SEQUENCE = Table(
    "person_year_sequence",
    "A person's distinct codes in one calendar year.",
    job="build",
    columns=(
        PERSON_ID,
        Column("year", "int", "Calendar year."),
        Column("codes", "array<string>", f"`VOCABULARY:CODE`, by first date then name; the first {MAX_YEAR_CODES}."),
        Column("n_cut", "int", "Distinct codes left out because the year has too many."),
    ),
    key=("person_id", "year"),
    rules=(Rule(f"a year has 1 to {MAX_YEAR_CODES} codes", f"size(codes) BETWEEN 1 AND {MAX_YEAR_CODES}"),),
    may_be_empty=False,
)

MEASUREMENT_RANGE = Table(
    "measurement_range",
    "What counts as normal for one measurement in one unit, where a row has no range. Later builds keep it.",
    job="build",
    columns=(
        Column("concept_id", "bigint", "The measurement's concept, or 0 if it has none."),
        Column(
            "unit",
            "string",
            "The unit's concept id, or else its source value. Without a concept, also the test's name.",
        ),
        Column("low", "double", "The 10th percentile of training people's values."),
        Column("high", "double", "The 90th."),
    ),
    key=("concept_id", "unit"),
    rules=(Rule("the range does not end before it starts", "low <= high"),),
)

SOURCE_AUDIT = Table(
    "source_audit",
    "What became of some of a CDM table's rows. A table's counts sum to its number of rows.",
    job="build",
    columns=(
        Column("source_table", "string", "The CDM table."),
        Column("outcome", "string", "`kept`, or the reason why not."),
        Column("n_rows", "bigint", "Rows with that outcome."),
        Column("reading", "string", "A fingerprint of the settings that decide which rows are usable."),
    ),
    key=("source_table", "outcome"),
    rules=(Rule("the count is positive", "n_rows > 0"),),
    may_be_empty=False,
)

TABLES = (
    PERSON,
    OBSERVATION_PERIOD,
    VISIT,
    CODE_EVENT,
    CODE_NAME,
    PHECODE,
    PHECODE_MAP,
    CATEGORY_MAP,
    PERSON_PHECODE,
    CODE_WEEK,
    PERSON_YEAR_SEQUENCE,
    MEASUREMENT_RANGE,
    SOURCE_AUDIT,
)
