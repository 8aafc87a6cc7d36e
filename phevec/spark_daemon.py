"""The parent of an embedded Spark's Python workers: Spark's own daemon, less the work that each would repeat."""

import sys
from importlib.machinery import PathFinder

if __name__ == "__main__":
    # Spark puts its archives first. They hold no bytecode, and every task would read their indexes again.
    folders = [place for place in sys.path if not place.endswith(("pyspark.zip", "-src.zip", ".jar"))]
    if all(PathFinder.find_spec(name, folders) for name in ("pyspark", "py4j")):
        for archive in set(sys.path) - set(folders):
            sys.path_importer_cache.pop(archive, None)
        sys.path[:] = folders

    import gc

    import pandas  # noqa: F401 (pyarrow imports it in every worker)
    from pyspark.daemon import manager

    # Spark collects garbage after every task.
    gc.freeze()
    manager()
