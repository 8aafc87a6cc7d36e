"""`phevec build`: turn the CDM into validated Delta tables."""

from datetime import date

from phevec.etl.build.built import Built
from phevec.etl.build.staging import groupings_of, stage_build
from phevec.etl.sources.reader import open_cdm
from phevec.etl.sources.stamp import build_inputs
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike

ARGUMENTS: dict[str, dict] = {"--as-of": {}}


def build(site: SiteLike = "site.toml", *, as_of: date | None = None) -> Built:
    """Read the CDM and publish the build's tables. With `as_of`, nothing dated later is used."""
    context = Context(site, needs_build=False)
    site, warehouse = context.site, context.warehouse
    # A bad map or CDM is found before the warehouse is touched.
    before, groupings = warehouse.manifest.build, groupings_of(site, warehouse)
    inputs = build_inputs(site, as_of)
    with context.spark() as spark, open_cdm(spark, site.cdm) as cdm, context.publishing("build") as job:
        # The edition of the map follows the build, which recovery or another job may have moved on.
        groupings = groupings if warehouse.manifest.build == before else groupings_of(site, warehouse)
        built = stage_build(job, site, cdm, groupings, as_of, inputs)
        job.publish()
    return built.as_published(warehouse)
