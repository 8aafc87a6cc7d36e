"""`phevec review`: write a page for each person of a cohort or a list, and a worklist. It is patient data."""

from collections.abc import Iterable
from pathlib import Path

from phevec.analytics.review.run import ChartReview, Reviewed
from phevec.analytics.review.selection import Request
from phevec.errors import SettingsError
from phevec.etl.build.code_names import name_of
from phevec.etl.sources.person_ids import read_person_ids
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike

ARGUMENTS: dict[str, dict] = {
    "person_ids": {"nargs": "*", "metavar": "PERSON_ID"},
    "--cohort": {"type": "int", "metavar": "ID", "help": "the members of a stored cohort"},
    "--file": {"metavar": "FILE", "help": "one id per line, or a table with a column person_id"},
    "--sample": {"type": "int", "metavar": "N", "help": "only so many of them, at random; a review holds up to 1000"},
}


def review(
    site: SiteLike = "site.toml",
    person_ids: Iterable[int | str] | int | str = (),
    *,
    cohort: int | None = None,
    file: str | Path | None = None,
    sample: int | None = None,
) -> Reviewed:
    """Review a `cohort`, or the people in `person_ids` and in `file`. The pages go under the warehouse's `reviews/`."""
    given = list(person_ids) if isinstance(person_ids, Iterable) and not isinstance(person_ids, str) else [person_ids]
    if (cohort is None) == (not given and file is None):
        raise SettingsError("Name either a --cohort, or people: by their ids, or in a --file.")
    ids = read_person_ids(given, file, "Nobody was reviewed.") if cohort is None else []
    request = Request(ids, cohort, sample)
    # No table changes, so the catalog, which would start Java, has nothing to follow.
    context = Context(site, {"spark.catalog_database": None})
    # The lock keeps an erasure from passing between reading a person and writing their page.
    with context.publishing("review") as job:
        return ChartReview(job, request, context.site.mlflow, name_of).write(context.site.min_cell_size)
