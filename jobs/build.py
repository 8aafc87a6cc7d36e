"""`phevec build`: turn the CDM into validated Delta tables."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date

from phevec.dates import DateLike, as_date
from phevec.etl.build.built import Built
from phevec.etl.build.staging import groupings_of, preload, stage_build
from phevec.etl.sources.reader import open_cdm
from phevec.etl.sources.stamp import build_inputs, source_bytes
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike, load_site

ARGUMENTS: dict[str, dict] = {"--as-of": {}}
_SMALL_CDM_BYTES = 150_000_000
"""Some ten million events in Parquet. A shorter job spends more on Java's optimising compiler than it saves."""


def build(site: SiteLike = "site.toml", *, as_of: DateLike | None = None) -> Built:
    """Read the CDM and publish the build's tables. With `as_of`, nothing dated later is used."""
    as_of = as_date(as_of, "as_of")
    context = Context(site, needs_build=False)
    site, warehouse = context.site, context.warehouse
    # A bad map or CDM is found before the warehouse is touched.
    before, groupings = warehouse.manifest.build, groupings_of(site, warehouse)
    inputs = build_inputs(site, as_of)
    with ExitStack() as stack:
        # Python would only wait while Java starts. With Spark Connect both threads would import its circular modules.
        with ThreadPoolExecutor(1) as meanwhile:
            if not (site.spark.remote or "SPARK_REMOTE" in os.environ):
                meanwhile.submit(preload)
            spark = stack.enter_context(context.spark())
        cdm, job = stack.enter_context(open_cdm(spark, site.cdm)), stack.enter_context(context.publishing("build"))
        # The edition of the map follows the build, which recovery or another job may have moved on.
        groupings = groupings if warehouse.manifest.build == before else groupings_of(site, warehouse)
        built = stage_build(job, site, cdm, groupings, as_of, inputs)
        job.publish()
    return built.as_published(warehouse)


def command_line(site: Site, as_of: date | None = None) -> Built:
    # Only here does Spark end with the build. A Python session may go on to long jobs.
    is_small = site.spark.small_data is None and source_bytes(site.cdm) < _SMALL_CDM_BYTES
    return build(load_site(site, {"spark.small_data": True} if is_small else None), as_of=as_of)
