"""`phevec refresh`: rebuild, and bring vectors, risks and subtypes up to date."""

from dataclasses import dataclass

from phevec.analytics.renewal import Renewal
from phevec.dates import DateLike, as_date
from phevec.etl.build.built import Built
from phevec.etl.sources.stamp import build_inputs
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.champions import Champions, ModelRefresh
from phevec.warehouse.out_of_date import describe
from phevec.warehouse.results import Result

ARGUMENTS: dict[str, dict] = {"--as-of": {}}
_UNCHANGED = "The source files and settings are those of the published build, which stays."


@dataclass(frozen=True)
class Refreshed:
    built: Built | None
    """None if nothing that a build reads has changed."""
    models: tuple[ModelRefresh, ...]
    renewed: tuple[Result, ...]
    """The risks and subtypes that were made again."""

    def __str__(self) -> str:
        renewed = (f"Renewed: {describe(result)}." for result in self.renewed)
        return "\n".join([str(self.built or _UNCHANGED), "", *map(str, self.models), *renewed])


def refresh(site: SiteLike = "site.toml", *, as_of: DateLike | None = None) -> Refreshed:
    """Publish a new build together with every embedded champion's vectors, and the stored risks and subtypes."""
    as_of = as_date(as_of, "as_of")
    context, built = Context(site), None
    site, warehouse = context.site, context.warehouse
    with context.publishing("refresh") as job:
        champions, inputs = Champions(job, site, context.registry), build_inputs(site, as_of)
        if not warehouse.was_built_from(inputs):
            from phevec.etl.build.staging import groupings_of, stage_build
            from phevec.etl.sources.reader import open_cdm

            with open_cdm(job.spark, site.cdm) as cdm:
                built = stage_build(job, site, cdm, groupings_of(site, warehouse), as_of, inputs)
        models = champions.stage(is_rebuilt=built is not None)
        renewal = Renewal(job, site, context.registry)
        if built or renewal.is_owed:
            renewal.stage()
        job.publish()
        renewal.write_pages()
    renewed = (result for result in warehouse.manifest.results if result.job_id == job.job_id and result.subjects)
    return Refreshed(built and built.as_published(warehouse), models, tuple(renewed))
