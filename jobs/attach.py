"""`phevec.attach`: give a Spark session the views and functions."""

from pyspark.sql import SparkSession

from phevec.jobs.site import SiteLike, load_site
from phevec.modeling.serving.site_registry import showing
from phevec.query import library
from phevec.query.on_spark import create_temporary
from phevec.query.session import queryable
from phevec.spark import session


def attach(spark: SparkSession, site: SiteLike = "site.toml", *, model: str | None = None) -> None:
    """Give a session every view and function, as published now. A view whose job has not run yet is empty.

    With `model`, which may be imported vectors, the embedding views and searches show that one.
    """
    site = load_site(site)
    warehouse = showing(queryable(site.warehouse), site.mlflow, model)
    with session(site.spark, spark):
        create_temporary(spark, warehouse, library.every_name())
