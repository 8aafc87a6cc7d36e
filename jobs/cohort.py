"""`phevec cohort`: store a query's result, a template's or an ATLAS table as an OHDSI cohort."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.cohorts.intervals import count_unobserved, leave_out_strangers, rows_of_cohort, valid_cohort
from phevec.analytics.cohorts.templates import template_script
from phevec.errors import InputError, SettingsError
from phevec.etl.sources import tables as cdm_tables
from phevec.etl.sources.reader import open_table
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike
from phevec.jobs.sql import Parameters, Queries, Script, explained
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import cohort_subjects
from phevec.warehouse.tables.build import OBSERVATION_PERIOD, PERSON
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION
from phevec.warehouse.tables.evaluation import PREDICTION
from phevec.warehouse.tables.subtypes import SUBTYPE_ASSIGNMENT

ARGUMENTS = {
    "cohort_id": {"type": "int", "metavar": "ID", "help": "its cohort_definition_id"},
    "query": {
        "nargs": "?",
        "metavar": "QUERY",
        "help": "gives subject_id, cohort_start_date and maybe cohort_end_date",
    },
    "--template": {
        "metavar": "NAME",
        "help": "such as phecode_cases; with no --param, lists its parameters",
    },
    "--import": {"dest": "import_file", "metavar": "FILE", "help": "a cohort table in CSV or Parquet"},
    "--import-cdm": {"action": "store_true", "help": "read the CDM's own cohort table"},
    "--source-id": {"type": "int", "metavar": "ID", "help": "the cohort to take from the rows; default: ID"},
    "--name": {"metavar": "TEXT", "help": "its name in the view cohort_definition"},
    "-f --file": {"metavar": "FILE", "help": "read the SQL from a file"},
    "--param": {},
}


@dataclass(frozen=True)
class StoredCohort:
    cohort_id: int
    people: int
    intervals: int
    tallies: dict[str, int]
    """Counts that go with it, such as the cases left unmatched for each reason."""

    def __str__(self) -> str:
        stored = f"Cohort {self.cohort_id} now has {self.people:,} people in {self.intervals:,} intervals."
        return "\n".join([stored, *(f"  {count:,} {text}" for text, count in self.tallies.items())])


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
) -> StoredCohort:
    """Replace one cohort, and leave the others alone.

    Its rows come from one of: `query`, an SQL `file`, a `template`, a CSV or Parquet `import_file`, or the CDM's own
    cohort table. Of rows that carry a cohort_definition_id, those of `source_id` are taken, by default `cohort_id`.
    """
    if not 0 <= cohort_id < 2**31:
        raise SettingsError(f"A cohort's id must lie between 0 and {2**31 - 1}, as ATLAS requires.")
    if [query, file, template, import_file, import_cdm or None].count(None) != 4:
        raise SettingsError("Give exactly one of a query, --file, --template, --import and --import-cdm.")
    if template is not None:
        script, origin = template_script(template, parameters), f"template {template}"
    elif import_file is None and not import_cdm:
        script, origin = Script.of(query, file, parameters), "query"
    elif parameters:
        raise SettingsError("An import takes no --param.")
    else:
        script, origin = None, "import"
    context = Context(site)
    site, warehouse = context.site, context.warehouse
    with context.publishing("cohort") as job:
        people = warehouse.read(job.spark, PERSON)
        with explained(), _rows(job, site, script, import_file) as offered:
            rows = rows_of_cohort(offered, cohort_id if source_id is None else source_id)
            made = valid_cohort(rows if script else leave_out_strangers(rows, people), people, job.scratch)
        this_cohort = {"cohort_definition_id": [str(cohort_id)]}
        staged = job.stage(
            COHORT, made.intervals.withColumn("cohort_definition_id", F.lit(cohort_id)), replace=this_cohort
        )
        n_people, n_intervals = staged.agg(F.count_distinct("subject_id"), F.count("*")).collect()[0]
        tallies = dict(made.tallies)
        if unobserved := count_unobserved(staged, warehouse.read(job.spark, OBSERVATION_PERIOD)):
            tallies["intervals start outside an observation period, and OHDSI's tools may drop them"] = unobserved
        phecode = _phecode_of_cases(template, parameters)
        job.stage(COHORT_DEFINITION, _definition(job, cohort_id, name, origin, phecode), replace=this_cohort)
        _outdate_dependants(job, cohort_id, staged)
        job.publish()
    return StoredCohort(cohort_id, n_people, n_intervals, tallies)


def _outdate_dependants(job: Publication, cohort_id: int, staged: DataFrame) -> None:
    """Risks of entering the cohort, and subtypes of its members, hold only while it has the same rows."""
    if not job.warehouse.has(COHORT):
        return
    before = job.read(COHORT).where(F.col("cohort_definition_id") == cohort_id)
    if before.isEmpty() or before.exceptAll(staged).union(staged.exceptAll(before)).isEmpty():
        return
    names, results = cohort_subjects(cohort_id), []
    for result in job.manifest.results:
        for part in result.only(names):
            job.drop(PREDICTION if part.kind == "risks" else SUBTYPE_ASSIGNMENT, part.scope)
            results.append(part.emptied())
        results += result.without(names) if result.subjects else [result]
    job.manifest = job.manifest.with_results(results).changed(cohorts=job.manifest.cohorts | {cohort_id: job.job_id})


@contextmanager
def _rows(job: Publication, site: Site, script: Script | None, import_file: str | Path | None) -> Iterator[DataFrame]:
    if script:
        yield Queries(job.spark, job.warehouse).last_result(script)
        return
    with open_table(job.spark, site.cdm, cdm_tables.COHORT, _place(import_file)) as rows:
        yield rows


def _place(file: str | Path | None) -> str | None:
    if file is None:
        return None
    if "://" in str(file):
        return str(file)
    if not (path := Path(file).expanduser().resolve()).exists():
        raise InputError(f"There is no file {path} to import.")
    return str(path)


def _phecode_of_cases(template: str | None, parameters: Parameters | None) -> str | None:
    is_of_cases = template is not None and template.lower().replace("-", "_") == "phecode_cases"
    return str(parameters["phecode"]) if is_of_cases and parameters else None


def _definition(job: Publication, cohort_id: int, name: str | None, origin: str, phecode: str | None) -> pa.Table:
    row = {
        "cohort_definition_id": cohort_id,
        "cohort_definition_name": name or f"Cohort {cohort_id}",
        "origin": origin,
        "created_at": job.started,
        "build_id": job.warehouse.build.build_id,
        "served_model_id": pa.scalar(job.warehouse.manifest.served_model, pa.string()),
        "phecode": pa.scalar(phecode, pa.string()),
        "n_removed": 0,
    }
    return pa.table({column: [value] for column, value in row.items()})
