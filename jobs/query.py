"""`phevec sql`: query the views."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from phevec.errors import InputError, NotReady
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.spark import session
from phevec.warehouse.store import Warehouse
from phevec.warehouse.views import SERVED_MODEL, create_views, unfilled_tables, view_names, views_used

log = logging.getLogger(__name__)


def sql(site: SiteLike, query: str, parameters: Mapping[str, Any] | None = None) -> DataFrame:
    """Run Spark SQL over the published state. `parameters` are bound to `:name` markers."""
    site = load_site(site)
    warehouse = queryable(site)
    with session(site.spark) as spark:
        return run_query(spark, warehouse, query, parameters)


def attach(spark: SparkSession, site: SiteLike = "site.toml") -> None:
    """Give a session every view, as published now. A view whose job has not run yet is empty."""
    create_views(spark, queryable(load_site(site)), view_names())


def queryable(site: Site) -> Warehouse:
    """A first build that failed leaves no build, but its expectation results can be queried."""
    warehouse = Warehouse(site.warehouse)
    if not warehouse.manifest.versions:
        warehouse.require_build()
    return warehouse


def run_query(
    spark: SparkSession, warehouse: Warehouse, query: str, parameters: Mapping[str, Any] | None = None
) -> DataFrame:
    names = view_names() if re.match(r"\s*show\s", query, re.IGNORECASE) else views_used(query)
    unfilled = {name: tables[0] for name in names if (tables := unfilled_tables(warehouse, name))}
    for name in unfilled:
        spark.catalog.dropTempView(name)
    create_views(spark, warehouse, [name for name in names if name not in unfilled])
    try:
        result = spark.sql(query, args=dict(parameters or {}))
    except AnalysisException as error:
        if error.getCondition() != "TABLE_OR_VIEW_NOT_FOUND":
            # What follows the first paragraph is Spark's plan.
            raise InputError(re.split(r";\n|\n\n", str(error).strip())[0]) from None
        name = (error.getMessageParameters() or {}).get("relationName", "").strip("`").lower()
        if name in unfilled:
            raise NotReady(f"The view {name} has no rows yet. Run `phevec {unfilled[name].job}` first.") from None
        raise InputError(f"There is no view {name}. The views are {', '.join(view_names())}.") from None
    if SERVED_MODEL in names and warehouse.manifest.served_model is None:
        log.warning("No model is served, so the embedding views are empty. `phevec embed` serves the champion.")
    return result
