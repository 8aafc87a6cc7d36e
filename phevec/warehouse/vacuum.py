"""Delete the data files that no published version reads."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from phevec.spark import properties
from phevec.warehouse.publish import Publication

_AT_ONCE = 4
_CONF = {
    "spark.databricks.delta.retentionDurationCheck.enabled": "false",
    # Logging would add a commit, which a full disk has no room for.
    "spark.databricks.delta.vacuum.logging.enabled": "false",
}


def vacuum(job: Publication, names: Iterable[str], keep_hours: int) -> None:
    """Files retired in the last `keep_hours` stay, for readers that are still pinned to an older version.

    Delta keeps only what the latest version reads, so a table is passed over unless that is the published one.
    """
    warehouse = job.warehouse
    safe = [name for name in names if name in warehouse.manifest.versions and not warehouse.unpublished_commits(name)]

    def clean(name: str) -> None:
        job.spark.sql(f"VACUUM delta.`{warehouse.folder(name).url}` RETAIN {keep_hours:d} HOURS").collect()

    with properties(job.spark, _CONF), ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(clean, safe))
