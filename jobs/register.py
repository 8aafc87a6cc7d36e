"""`phevec register`: rewrite the script for spark-sql, and the views and functions in the site's catalog."""

from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.query.attach_script import SCRIPT, Registered, write_script
from phevec.query.session import queryable
from phevec.warehouse.lock import writer_lock


def register(site: SiteLike = "site.toml") -> Registered:
    """Every publish does this. Run it after naming a catalog database, moving the warehouse or upgrading phevec."""
    context = Context(site, needs_build=False)
    warehouse, database = queryable(context.site.warehouse), context.site.spark.catalog_database
    with writer_lock(warehouse.location):
        warehouse.manifest = warehouse.read_manifest()
        write_script(warehouse)
        if database:
            from phevec.query.catalog import keep_registered, warn_if_in_memory

            with context.spark() as spark:
                keep_registered(spark, warehouse, database)
                warn_if_in_memory(spark, database)
    return Registered(str(warehouse.location / SCRIPT), database)
