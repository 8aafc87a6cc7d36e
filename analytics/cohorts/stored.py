"""Stage a cohort with its definition, and put out of date what rested on its earlier members."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from phevec.analytics.cohorts.intervals import count_unobserved, rows_of_cohort, valid_cohort
from phevec.analytics.cohorts.templates import file_name, phecode_of_cases, template_script
from phevec.errors import SettingsError
from phevec.query.statements import Parameters, Script
from phevec.warehouse.database import Relation, constant
from phevec.warehouse.external import caveat
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import cohort_subjects
from phevec.warehouse.tables.cohorts import COHORT, COHORT_DEFINITION
from phevec.warehouse.tables.evaluation import PREDICTION
from phevec.warehouse.tables.subtypes import ASSIGNMENTS

if TYPE_CHECKING:
    from phevec.analytics.cohorts.balance import Balance
    from phevec.modeling.serving.entry_vectors import EntryVectors

_SAME_SHARE = 0.8


@dataclass(frozen=True)
class CohortDefinition:
    cohort_id: int
    name: str | None
    origin: str
    script: Script | None = None
    """None for an import."""
    phecode: str | None = None
    is_of_controls: bool = False
    """It comes from the template `matched_controls`."""
    model_id: str | None = None
    """What the embedding views show to its query."""

    @property
    def min_dates(self) -> int | None:
        """Of a `phecode_cases` cohort."""
        given = str(self.script.parameters["min_dates"]).strip() if self.phecode and self.script else ""
        return int(given) if given.isdecimal() and len(given) < 10 else None

    @classmethod
    def of(
        cls,
        cohort_id: int,
        name: str | None,
        query: str | None,
        file: str | Path | None,
        template: str | None,
        parameters: Parameters | None,
    ) -> "CohortDefinition":
        if not 0 <= cohort_id < 2**31:
            raise SettingsError(f"A cohort's id must lie between 0 and {2**31 - 1}, as ATLAS requires.")
        if template is not None:
            script = template_script(template, parameters)
            phecode, is_of_controls = phecode_of_cases(template, parameters), file_name(template) == "matched_controls"
            if is_of_controls and str(script.parameters["cohort"]).strip() == str(cohort_id):
                raise SettingsError(f"The controls would replace their own cases, cohort {cohort_id}. Give another id.")
            return cls(cohort_id, name, f"template {template}", script, phecode, is_of_controls)
        if query is not None or file is not None:
            return cls(cohort_id, name, "query", Script.of(query, file, parameters))
        if parameters:
            raise SettingsError("An import takes no --param.")
        return cls(cohort_id, name, "import")


@dataclass(frozen=True)
class StoredCohort:
    cohort_id: int
    people: int
    intervals: int
    tallies: dict[str, int]
    """Counts that go with it, such as the cases left unmatched for each reason."""
    vectors: "EntryVectors | None" = None
    """None if they could not be made now."""
    balance: "Balance | None" = None
    """Of matched controls against their cases."""
    external: str | None = None
    """The imported vectors that its query searched."""

    def __str__(self) -> str:
        stored = f"Cohort {self.cohort_id} now has {self.people:,} people in {self.intervals:,} intervals."
        tallies = (f"  {count:,} {text}" for text, count in self.tallies.items())
        return "\n".join(
            [
                stored,
                *tallies,
                *map(str, filter(None, [self.vectors, self.balance, self.external and caveat([self.external])])),
            ]
        )


def stage_cohort(
    job: Publication, definition: CohortDefinition, offered: Relation, source_id: int | None
) -> StoredCohort:
    cohort_id = definition.cohort_id
    rows = rows_of_cohort(offered, cohort_id if source_id is None else source_id)
    made = valid_cohort(job.db, rows, is_imported=definition.script is None)
    this_cohort = {"cohort_definition_id": [str(cohort_id)]}
    staged = job.stage(COHORT, made.intervals.select(f"*, {cohort_id:d} AS cohort_definition_id"), replace=this_cohort)
    job.stage(COHORT_DEFINITION, _definition_row(job, definition), replace=this_cohort)
    _outdate_dependants(job, cohort_id, staged)
    tallies = dict(made.tallies)
    if unobserved := count_unobserved(job.db, staged):
        tallies["intervals start outside an observation period, and OHDSI's tools may drop them"] = unobserved
    ((people, intervals),) = staged.aggregate("count(DISTINCT subject_id), count(*)").fetchall()
    return StoredCohort(cohort_id, people, intervals, tallies)


def _definition_row(job: Publication, definition: CohortDefinition) -> Relation:
    row = {
        "cohort_definition_id": definition.cohort_id,
        "cohort_definition_name": definition.name or f"Cohort {definition.cohort_id}",
        "origin": definition.origin,
        "created_at": job.started.isoformat(),
        "build_id": job.build.build_id,
        "served_model_id": definition.model_id,
        "phecode": definition.phecode,
        "min_dates": definition.min_dates,
        "n_removed": 0,
    }
    return job.db.sql(f"SELECT {', '.join(f'{{{name}}} AS {name}' for name in row)}", **row)


def _outdate_dependants(job: Publication, cohort_id: int, staged: Relation) -> None:
    """Risks of entering the cohort, and subtypes of its members, hold only while it has the same rows."""
    if not job.warehouse.has(COHORT):
        return
    before = job.db.read(COHORT).filter(f"cohort_definition_id = {cohort_id:d}")
    if not len(before) or len(before) == len(staged) == len(before.intersect(staged)):
        return
    names, results = cohort_subjects(cohort_id), []
    for result in job.manifest.results:
        studied = result.subjects if cohort_id in result.cohorts else ()
        for part in result.only([*names, *studied]):
            for table in [PREDICTION] if part.kind == "risks" else ASSIGNMENTS:
                job.drop(table, part.scope)
            results.append(part.emptied())
        results += result.without([*names, *studied]) if result.subjects else [result]
    job.manifest = job.manifest.with_results(results).changed(cohorts=job.manifest.cohorts | {cohort_id: job.job_id})
    if not _has_only_grown(before, staged):
        job.manifest = job.manifest.changed(redefined=job.manifest.redefined | {cohort_id: job.job_id})


def _has_only_grown(before: Relation, after: Relation) -> bool:
    """Whether the two mostly have the same entries, up to the last of `before`. Records do change a little."""
    [(last,)] = before.max("cohort_start_date").fetchall()
    old, new = (
        rows.filter(f"cohort_start_date <= {constant(last)}").select("subject_id", "cohort_start_date")
        for rows in (before, after)
    )
    return len(old.intersect(new)) >= _SAME_SHARE * max(len(old), len(new))
