"""`phevec cohort`: store a query's result, a template's or an ATLAS table as an OHDSI cohort."""

from dataclasses import replace
from pathlib import Path

from phevec.analytics.cohorts import offered
from phevec.analytics.cohorts.at_entry import stage_vectors_at_entry
from phevec.analytics.cohorts.balance import balance_of, replace_page
from phevec.analytics.cohorts.stored import CohortDefinition, StoredCohort, stage_cohort
from phevec.errors import SettingsError
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.site_registry import showing
from phevec.query.session import QuerySession
from phevec.query.statements import Parameters

ARGUMENTS: dict[str, dict] = {
    "cohort_id": {"type": "int", "metavar": "ID", "help": "its cohort_definition_id"},
    "query": {"nargs": "?", "metavar": "QUERY", "help": "gives subject_id, cohort_start_date, maybe cohort_end_date"},
    "--template": {"metavar": "NAME", "help": "such as phecode_cases; with no --param, lists its parameters"},
    "--import": {"dest": "import_file", "metavar": "FILE", "help": "a cohort table in CSV or Parquet"},
    "--import-cdm": {"action": "store_true", "help": "read the CDM's own cohort table"},
    "--source-id": {"type": "int", "metavar": "ID", "help": "the cohort to take from the rows; default: ID"},
    "--name": {"metavar": "TEXT", "help": "its name in the view cohort_definition"},
    "-f --file": {"metavar": "FILE", "help": "read the SQL from a file"},
    "--param": {},
    "--no-encode": {"dest": "encode", "action": "store_false", "help": "load no model: refresh encodes the entries"},
    "--model": {"help": "the model or imported vectors that the query searches; default: the served model"},
}


def cohort(
    site: SiteLike,
    cohort_id: int,
    query: str | None = None,
    parameters: Parameters | None = None,
    *,
    file: str | Path | None = None,
    template: str | None = None,
    import_file: str | Path | None = None,
    import_cdm: bool = False,
    source_id: int | None = None,
    name: str | None = None,
    encode: bool = True,
    model: str | None = None,
) -> StoredCohort:
    """Replace one cohort, with the served model's vectors at its entries, and leave the others alone.

    Its rows come from one of: `query`, an SQL `file`, a `template`, a CSV or Parquet `import_file`, or the CDM's own
    cohort table. Of rows that carry a cohort_definition_id, those of `source_id` are taken, by default `cohort_id`.
    Without `encode` no model is loaded, and the entries get their vectors with the next `embed` or `refresh`.
    """
    if [query, file, template, import_file, import_cdm or None].count(None) != 4:
        raise SettingsError("Give exactly one of a query, --file, --template, --import and --import-cdm.")
    definition, context = CohortDefinition.of(cohort_id, name, query, file, template, parameters), Context(site)
    site = context.site
    with (
        context.publishing("cohort") as job,
        QuerySession(shown := showing(job.warehouse, site.mlflow, model), site.spark, job.db) as session,
    ):
        definition = replace(definition, model_id=shown.manifest.served_model)
        if definition.script:
            rows = offered.from_script(job, session, definition.script)
        else:
            from phevec.etl.sources.reader import open_cohort_table

            with open_cohort_table(job.spark, site.cdm, import_file) as imported:
                rows = offered.from_spark(job, imported)
        stored = stage_cohort(job, definition, rows, source_id)
        balance = balance_of(session, definition, site.min_cell_size)
        vectors = stage_vectors_at_entry(job, site.mlflow, cohort_id, may_encode=encode)
        job.publish()
        balance = replace_page(job, definition, balance)
    return replace(stored, vectors=vectors, balance=balance, external=shown.shown_external)
