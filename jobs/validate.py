"""`phevec validate`: measure a kit on this site's people, and write what may be sent back."""

from collections.abc import Sequence
from pathlib import Path

import phevec
from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.kits.studies import Pairs
from phevec.analytics.multisite.results import files
from phevec.analytics.multisite.validation.run import Validated, plan_for, validate_kit
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.dates import DateLike, as_date
from phevec.etl.build.code_names import name_of
from phevec.etl.phecodes.kit_map import require_kit_map
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike, load_site

ARGUMENTS: dict[str, dict] = {
    "kit": {"metavar": "KIT"},
    "--name": {"metavar": "NAME", "help": "this site's name in the results; default: its folder's"},
    "--out": {"required": True, "metavar": "DIR", "help": "the folder for the results"},
    "--task": {"dest": "tasks", "action": "append", "metavar": "TASK", "help": "a task or a study; default: all"},
    "--index-date": {},
    "--cohort": {
        "dest": "cohorts",
        "action": "append",
        "type": "pair",
        "metavar": "THEIRS=OURS",
        "help": "the local cohort that stands for one of a study's, such as 1=7",
    },
}


def validate(
    site: SiteLike = "site.toml",
    kit: str | Path = "kit.zip",
    *,
    out: str | Path,
    name: str | None = None,
    tasks: Sequence[str] = (),
    index_date: DateLike | None = None,
    cohorts: Pairs = (),
) -> Validated:
    """Validate a kit on the published build, or a new one if there is none. `name` is this site's, in the results.

    A study runs only if `cohorts` maps the id of each of its cohorts to that of a local one.
    """
    index_date = as_date(index_date, "index_date")
    site = load_site(site, None if name is None else {"multisite.site_name": name})
    opened, folder = Kit.open(kit), files.result_folder(out)
    plan = plan_for(opened, tasks, index_date, opened.local_cohorts(cohorts))
    if unbuilt := require_kit_map(site, opened.description.phecodes, opened.description.phecode_map_hash):
        opened.require_events(site.cdm, ())
        phevec.build(unbuilt)
    with Context(site).publishing("validate") as job:
        result = validate_kit(opened, ValidationSite.of(job, site, site.cdm), plan)
        files.write(result, folder, name_of)
        (job.warehouse.reports / f"validation-{job.job_id}.html").write((folder / files.LISTING).read_bytes())
    return Validated(folder, result)
