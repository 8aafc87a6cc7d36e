"""`phevec check`: look at the CDM before a long build, and say what to fix."""

from phevec.etl.build.sample_check import Checked, check_sample
from phevec.etl.build.staging import groupings_of
from phevec.etl.sources.reader import open_cdm
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike, load_site

IS_RECORDED = False


def check(site: SiteLike = "site.toml") -> Checked:
    """Run a build's own reading on a sample. A table or column that is missing is an error, as it is in a build."""
    context = Context(site, needs_build=False)
    groupings = groupings_of(context.site, context.warehouse)
    with context.spark() as spark, open_cdm(spark, context.site.cdm, is_sample=True) as cdm:
        return check_sample(cdm, context.site, *groupings)


def command_line(site: Site) -> Checked:
    # check reads a sample, and its Spark ends with this process.
    is_chosen = site.spark.small_data is not None
    return check(load_site(site, None if is_chosen else {"spark.small_data": True}))
