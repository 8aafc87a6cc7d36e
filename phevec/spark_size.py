"""Fit an embedded Spark to its machine. Its one heap serves every task, so a fixed size fails on many cores."""

import os
import re
import sys

import joblib
import psutil

from phevec.limits import memory_limit
from phevec.settings import SparkSettings

_DRIVER_MB = 3072
_BASE_HEAP_MB, _TASK_HEAP_MB = 1536, 384
# Left for the driver's Python and Java; and what a task takes, with its share of the heap and its Python worker.
_RESERVED_GB, _TASK_GB = 4, 1
_BESIDE_HEAP_MB, _LEAST_HEAP_MB = 2048, 512


def size_conf(settings: SparkSettings) -> dict[str, str]:
    """The master, the heap, and on one machine what follows from its number of tasks."""
    cores, limit = joblib.cpu_count(), memory_limit()
    memory_mb = (limit.size if limit else psutil.virtual_memory().total) // 2**20
    affordable = (memory_mb // 1024 - _RESERVED_GB) // _TASK_GB
    largest_heap = max(memory_mb - _BESIDE_HEAP_MB, memory_mb // 2, _LEAST_HEAP_MB)
    master = settings.master or f"local[{max(min(cores, affordable), 1)}]"
    local = re.fullmatch(r"local(?:\[(\d+|\*)(?:\s*,\s*\d+)?\])?", master)
    if local is None:
        return {"spark.master": master, "spark.driver.memory": settings.memory or f"{min(_DRIVER_MB, largest_heap)}m"}
    tasks = cores if local[1] == "*" else int(local[1] or 1)
    has_our_workers = os.environ.get("PYSPARK_PYTHON", sys.executable) == sys.executable
    has_our_workers &= "spark.pyspark.python" not in settings.conf
    # Spark's and Delta's defaults suit a cluster, and cost seconds per table on one machine.
    return {
        "spark.master": master,
        "spark.driver.memory": settings.memory or f"{min(_BASE_HEAP_MB + tasks * _TASK_HEAP_MB, largest_heap)}m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.maxResultSize": "2g",
        "spark.sql.shuffle.partitions": str(4 * tasks),
        "spark.sql.autoBroadcastJoinThreshold": "32m",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(tasks),
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.sql.artifact.isolation.enabled": "false",
        **({"spark.python.daemon.module": "phevec.spark_daemon"} if has_our_workers else {}),
    }
