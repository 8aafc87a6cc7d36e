"""What `phevec status` knows, and how it prints."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tabulate import tabulate

from phevec.jobs.cli.job_log import JobRecord
from phevec.modeling.serving.registry import ModelVersion
from phevec.warehouse.external import caveat
from phevec.warehouse.manifest import Manifest
from phevec.warehouse.out_of_date import OutOfDate, describe, stale_listing

_BUILDS_SHOWN = 10


@dataclass(frozen=True)
class Status:
    manifest: Manifest
    build_age_hours: float | None
    models: tuple[ModelVersion, ...]
    registry_fault: str | None
    jobs: tuple[JobRecord, ...]
    """The latest, oldest first."""
    last_failure: JobRecord | None
    stale: tuple[OutOfDate, ...]
    notes: tuple[str, ...]
    index: Path | str | None
    """The page that links all of the site's reports, once a job has written it."""

    def __str__(self) -> str:
        jobs = [(_time(job.started), job.command, job.outcome) for job in reversed(self.jobs)]
        parts = [
            self._builds(),
            self.registry_fault or self._models(),
            self._external(),
            self._current(),
            stale_listing(self.stale),
            *self.notes,
            tabulate(jobs, ("Started", "Job", "Outcome")) if jobs else "",
            self._failure(),
            f"All of this site's reports: {self.index}" if self.index else "",
        ]
        return "\n\n".join(filter(None, parts))

    def _external(self) -> str:
        stored = self.manifest.stored_external
        rows = [
            (one.model_id, one.dimension, _time(datetime.fromisoformat(one.job_id.split("-")[0]))) for one in stored
        ]
        table = tabulate(rows, ("Imported vectors", "Dimension", "Imported"))
        return f"{table}\n{caveat(one.model_id for one in stored)} No build or refresh renews them." if rows else ""

    def _current(self) -> str:
        results = [result for result in self.manifest.results if result.subjects and self.manifest.is_current(result)]
        return "\n".join(["Served:", *(f"  {describe(result)}" for result in results)]) if results else ""

    def _failure(self) -> str:
        job = self.last_failure
        if job is None:
            return "No job on record has failed."
        return f"Last failure: {job.command} at {_time(job.started)}, {job.outcome}.\n{job.message}".strip()

    def _builds(self) -> str:
        build = self.manifest.build
        if build is None:
            return "No build yet. Run `phevec build`."
        as_of = f", as of {build.as_of}" if build.as_of else ""
        before = self.manifest.earlier_builds[:_BUILDS_SHOWN]
        earlier = f"\nEarlier builds: {', '.join(before)}" if before else ""
        return (
            f"Build {build.build_id}: {self.build_age_hours:,.1f} hours old, phecodes {build.phecodes}{as_of}.{earlier}"
        )

    def _models(self) -> str:
        served = self.manifest.served_model
        rows = [
            (model.model_id, ", ".join(model.aliases), self._freshness(model), "yes" * (model.model_id == served))
            for model in self.models
        ]
        return (
            tabulate(rows, ("Model", "Aliases", "Vectors", "Served")) if rows else "No model yet. Run `phevec train`."
        )

    def _freshness(self, model: ModelVersion) -> str:
        vectors = self.manifest.vectors_of(model.model_id)
        if vectors is None:
            return "none"
        return "current" if self.manifest.is_current(vectors) else f"stale, from build {vectors.build_id}"


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
