"""Run a command and kill it, JVM included, at its Nth write: `python kill_at.py N COMMAND...`."""

import itertools
import os
import signal
import sys

from pyspark.sql import DataFrameWriter, SparkSession

from phevec.etl.results import push
from phevec.etl.results.schema import ResultsSchema
from phevec.jobs.cli import main
from phevec.modeling.serving.registry import Registry
from phevec.warehouse.delta import DeltaLog
from phevec.warehouse.location import Location

WRITES = {
    DataFrameWriter: ("parquet",),
    SparkSession: ("sql",),
    DeltaLog: ("commit", "restore"),
    Location: ("write", "write_parquet", "remove", "move"),
    Registry: ("register", "set_alias", "remove_alias", "attach"),
    push: ("load",),
    ResultsSchema: ("provide",),
}


def watch(assign, at_each_point):
    """Call `at_each_point` just before and just after each write."""

    def watched(original):
        def write(*arguments, **options):
            at_each_point()
            result = original(*arguments, **options)
            at_each_point()
            return result

        return write

    for owner, names in WRITES.items():
        for name in names:
            assign(owner, name, watched(getattr(owner, name)))


if __name__ == "__main__":
    points = itertools.count(1)
    watch(setattr, lambda: next(points) == int(sys.argv[1]) and os.killpg(0, signal.SIGKILL))
    sys.exit(main(sys.argv[2:]))
