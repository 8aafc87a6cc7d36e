"""Tables that `phevec cohort` fills."""

from phevec.warehouse.table import BUILD_ID, Column, Rule, Table

COHORT = Table(
    "cohort",
    "One interval in which a person belongs to a cohort, in OHDSI's layout. A person's intervals do not overlap.",
    job="cohort",
    columns=(
        Column("cohort_definition_id", "int", "The cohort."),
        Column("subject_id", "bigint", "The person_id."),
        Column("cohort_start_date", "date", "First day in the cohort."),
        Column("cohort_end_date", "date", "Last day in the cohort."),
    ),
    key=("cohort_definition_id", "subject_id", "cohort_start_date"),
    rules=(Rule("an interval does not end before it starts", "cohort_start_date <= cohort_end_date"),),
)

COHORT_DEFINITION = Table(
    "cohort_definition",
    "One stored cohort, and what it was made from. Its query is not kept: it may hold a person's id.",
    job="cohort",
    columns=(
        Column("cohort_definition_id", "int", "The cohort."),
        Column("cohort_definition_name", "string", "The name given with `--name`."),
        Column("origin", "string", "`query`, `import`, or `template` and its name."),
        Column("created_at", "timestamp", "When the job started."),
        BUILD_ID,
        Column("served_model_id", "string", "The model that the embedding views showed then.", nullable=True),
        Column(
            "phecode",
            "string",
            "The disease of a `phecode_cases` cohort. Whoever has it by an index date is no control on that date.",
            nullable=True,
            before="NULL",
        ),
        Column("min_dates", "int", "That template's days with a code for it.", nullable=True, before="NULL"),
        Column("n_removed", "bigint", "Members who have since left the CDM, and so the cohort.", before="0"),
    ),
    key=("cohort_definition_id",),
)

TABLES = (COHORT, COHORT_DEFINITION)
