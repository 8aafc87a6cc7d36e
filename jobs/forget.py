"""`phevec forget`: erase people, and keep them out of later builds."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from phevec.errors import SetupError
from phevec.etl.build.staging import restage_aggregates
from phevec.etl.results.erase import ResultsErased, erase_from_results
from phevec.etl.sources.person_ids import read_person_ids
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike, load_site
from phevec.query.catalog import keep_registered
from phevec.warehouse.erasure import count_in_build, erase, require_no_leftovers, share_forgotten
from phevec.warehouse.reviews import remove_reviews

ARGUMENTS: dict[str, dict] = {
    "person_ids": {"nargs": "*", "metavar": "PERSON_ID"},
    "--file": {"metavar": "FILE", "help": "one id per line, which keeps them out of the shell's history"},
}


@dataclass(frozen=True)
class Erased:
    named: int
    found: int
    """Of those named, the ones who were in the published build."""
    pushed: ResultsErased | None = None
    reviews: int = 0
    """The chart reviews that named any of them, and were deleted."""

    def __str__(self) -> str:
        return (
            f"People named: {self.named:,}. Found in the build and erased: {self.found:,}. "
            "Later builds leave out everyone named.\n"
            + (f"{self.pushed}\n" if self.pushed else "")
            + (f"Chart reviews that named them, and were deleted: {self.reviews:,}.\n" if self.reviews else "")
            + "The reports were deleted. Trained models are unchanged: retrain to remove these people's influence."
        )


def forget(site: SiteLike, person_ids: Iterable[int | str] = (), *, file: str | Path | None = None) -> Erased:
    """Erase the people named in `person_ids` and in `file`, which has one id per line. It is safe to repeat."""
    ids = frozenset(read_person_ids(person_ids, file, "Nobody was erased."))
    # A catalog that is down must not hold the erasure back, so it follows afterwards.
    site = load_site(site)
    context = Context(site, {"spark.catalog_database": None}, needs_build=False)
    with context.publishing("forget") as job:
        # First, so that after a kill not even the next build brings them back.
        forgotten = share_forgotten(site, job.warehouse, ids)
        reviews = remove_reviews(job.warehouse, lambda people: list(filter(forgotten.has, people)))
        found = count_in_build(job, ids)
        erase(job, forgotten, restage_aggregates)
        try:
            pushed = erase_from_results(site.results, forgotten) if site.results.jdbc_url else None
        finally:
            if site.spark.catalog_database:
                keep_registered(job.spark, job.warehouse, site.spark.catalog_database)
        require_no_leftovers(job)
        if pushed and pushed.not_ours:
            raise SetupError(f"The warehouse is erased. {pushed}")
    return Erased(len(ids), found, pushed, reviews)
