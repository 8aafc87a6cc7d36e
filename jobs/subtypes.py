"""`phevec subtypes`: find and describe subtypes of a disease."""

from collections.abc import Sequence
from pathlib import Path

from phevec.analytics.subtypes.explorer.page import write_explorer
from phevec.analytics.subtypes.explorer.section import figure_folder
from phevec.analytics.subtypes.run import SubtypeRun
from phevec.analytics.subtypes.selection import Request
from phevec.analytics.subtypes.summary import Subtyped
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.external import model_or_external
from phevec.modeling.serving.model_table import stage_models

ARGUMENTS: dict[str, dict] = {
    "phecodes": {"nargs": "*", "metavar": "PHECODE", "help": "a phecode or its name"},
    "--model": {},
    "--cohort": {"type": "int", "metavar": "ID", "help": "use an OHDSI cohort instead of a phecode"},
    "--all": {"dest": "every", "action": "store_true", "help": "every phecode with enough cases"},
    "--assign": {"action": "store_true", "help": "use the stored subtypes instead of fitting new ones"},
    "--outcome": {
        "dest": "outcomes",
        "action": "append",
        "help": "also compare the groups on phecode:PHECODE, cohort:ID, emergency-visit or emergency-admission",
    },
    "--figures": {"metavar": "DIR", "help": "also save each figure there as SVG and PNG"},
}


def subtypes(
    site: SiteLike = "site.toml",
    phecodes: Sequence[str] = (),
    *,
    model: str | None = None,
    cohort: int | None = None,
    every: bool = False,
    assign: bool = False,
    outcomes: Sequence[str] = (),
    figures: str | Path | None = None,
) -> Subtyped:
    """Analyse `phecodes`, given by code or name, a cohort, or `every` phecode with enough cases.

    `assign` gives today's cases the subtypes stored with the model. The groups are compared on death, and on
    `outcomes`, written as for `study`. `figures` is a folder for SVG and PNG files.
    """
    named, compared = ([given] if isinstance(given, str) else list(map(str, given)) for given in (phecodes, outcomes))
    request = Request(named, cohort, every, assign, outcomes=compared)
    context = Context(site)
    folder = None if figures is None else figure_folder(figures)
    with context.publishing("subtypes") as job:
        loaded = model_or_external(job, context.registry, model or context.site.method)
        stage_models(job, context.registry, {loaded.version: loaded.model})
        run = SubtypeRun(job, context.site, context.registry, loaded, folder)
        run.stage(request)
        job.publish()
        if not assign:
            # After publishing, so that a job that fails validation replaces no stored mixture.
            run.stored.keep_as_latest(run.subtypes.values())
        page = write_explorer(job, loaded.model_id, context.site.min_cell_size, first=next(iter(run.findings)))
    return Subtyped(
        loaded.model_id, run.findings, page, folder, job.build.synthetic, job.manifest.is_external(loaded.model_id)
    )
