"""Tables that `phevec cohort` fills."""

from phevec.warehouse.table import Column, Rule, Table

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

TABLES = (COHORT,)
