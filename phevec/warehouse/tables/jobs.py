"""Tables that every job adds to."""

from phevec.warehouse.table import Column, Rule, Table

VALIDATION_RESULT = Table(
    "validation_result",
    "One expectation, checked on one table by one job. Failed jobs are here too.",
    job="build",
    columns=(
        Column("job_id", "string", "The run of a job. A build's job_id is its build_id."),
        Column("job", "string", "The command."),
        Column("checked_at", "timestamp", "When the job started."),
        Column("table_name", "string", "The table checked."),
        Column("expectation", "string", "What was expected, in words."),
        Column("expectation_type", "string", "Great Expectations' name for the check."),
        Column("success", "boolean", "Whether it held."),
        Column("n_rows", "bigint", "Rows checked."),
        Column("n_unexpected", "bigint", "Rows for which it did not hold."),
    ),
    key=("job_id", "table_name", "expectation"),
    rules=(Rule("no more rows fail than were checked", "n_unexpected BETWEEN 0 AND n_rows"),),
)

TABLES = (VALIDATION_RESULT,)
