"""`phevec.attach`: give a Spark session the views and functions."""

from pyspark.sql import SparkSession

from phevec.jobs.site import SiteLike, load_site
from phevec.query import library
from phevec.query.on_spark import create_temporary
from phevec.query.session import queryable
from phevec.spark import session


def attach(spark: SparkSession, site: SiteLike = "site.toml") -> None:
    """Give a session every view and function, as published now. A view whose job has not run yet is empty."""
    site = load_site(site)
    warehouse = queryable(site.warehouse)
    with session(site.spark):
        create_temporary(spark, warehouse, library.every_name())
