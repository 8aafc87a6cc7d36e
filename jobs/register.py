"""`phevec register`: rewrite the script for spark-sql, and the views and functions in the site's catalog."""

import logging
from dataclasses import dataclass

from phevec.jobs.site import SiteLike, load_site
from phevec.jobs.sql import queryable
from phevec.query.attach_script import SCRIPT, write_script
from phevec.query.catalog import keep_registered
from phevec.spark import session
from phevec.warehouse.lock import writer_lock

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Registered:
    script: str
    database: str | None

    def __str__(self) -> str:
        catalog = (
            f"The views and functions are in the catalog's database {self.database}."
            if self.database
            else "To register them in a catalog too, name a database in the setting spark.catalog_database."
        )
        return f"`spark-sql -i {self.script}` loads the views and functions.\n{catalog}"


def register(site: SiteLike = "site.toml") -> Registered:
    """Every publish does this. Run it after naming a catalog database, moving the warehouse or upgrading phevec."""
    site = load_site(site)
    warehouse = queryable(site)
    database = site.spark.catalog_database
    with session(site.spark) as spark, writer_lock(warehouse.location):
        warehouse.manifest = warehouse.read_manifest()
        write_script(warehouse)
        keep_registered(spark, warehouse)
        in_memory = spark.conf.get("spark.sql.catalogImplementation") == "in-memory"
        if database and in_memory and spark.catalog.currentCatalog() == "spark_catalog":
            log.warning("This session's catalog is in memory and ends with it. Name a metastore under [spark.conf].")
    return Registered(str(warehouse.location / SCRIPT), database)
