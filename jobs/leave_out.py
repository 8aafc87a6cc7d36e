"""`phevec leave-out`: train without each care site in turn, and validate there."""

from collections.abc import Sequence
from pathlib import Path

from phevec.analytics.multisite.pooling.run import Pooling, pool_folders, report_file
from phevec.analytics.multisite.results import files
from phevec.analytics.multisite.validation.leave_out import care_sites_to_leave_out, leave_out_plan, validate_left_out
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.analytics.subtypes.selection import Request, select
from phevec.dates import DateLike, as_date
from phevec.etl.build.code_names import name_of
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.progress import tracked

ARGUMENTS: dict[str, dict] = {
    "care_sites": {"nargs": "*", "metavar": "CARE_SITE_ID", "help": "default: each that is large enough"},
    "--method": {"metavar": "METHOD", "help": "default: the site's method"},
    "--subtypes": {"dest": "phecodes", "action": "append", "metavar": "PHECODE", "help": "also replicate its subtypes"},
    "--preset": {},
    "--out": {"required": True, "metavar": "DIR", "help": "the folder for the results"},
    "--task": {"dest": "tasks", "action": "append", "metavar": "TASK", "help": "a task or a study; default: all tasks"},
    "--index-date": {},
}


def leave_out(
    site: SiteLike = "site.toml",
    care_sites: Sequence[str | int] = (),
    *,
    out: str | Path,
    method: str | None = None,
    preset: str | None = None,
    tasks: Sequence[str] = (),
    phecodes: Sequence[str] = (),
    index_date: DateLike | None = None,
) -> Pooling:
    """For each care site: fit a model, its probes and the subtypes of `phecodes` on the others, and validate there.

    Each site's results and the pooled page go into `out`. The models are not kept.
    """
    index_date = as_date(index_date, "index_date")
    context = Context(site, {name: value for name, value in {"method": method, "preset": preset}.items() if value})
    report = report_file(Path(out, "pooled.html"))
    with context.publishing("leave-out") as job:
        whole = ValidationSite.of(job, context.site, context.site.cdm)
        chosen = care_sites_to_leave_out(whole, list(map(str, care_sites)))
        folders = {name: files.result_folder(Path(out, f"care-site-{name}")) for name in chosen}
        diseases = list(select(job.db, Request(phecodes), 0).diseases) if phecodes else []
        plan = leave_out_plan(job, context.registry, whole, tasks, index_date)._replace(phecodes=diseases)
        for name, folder in tracked(folders.items(), "Leaving out", "care sites"):
            files.write(validate_left_out(job, whole, name, plan), folder, name_of)
        pooled = pool_folders(list(folders.values()), report, files.parse_unedited)
        (job.warehouse.reports / f"leave-out-{job.job_id}.html").write(report.read_bytes())
    return pooled
