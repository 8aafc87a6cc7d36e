"""One writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.sql import SparkSession

from phevec.errors import LockHeld
from phevec.warehouse.location import Location

# The operating system drops a process's lock when it closes any handle on the file, so none is opened twice.
_held: set[str] = set()


@contextmanager
def writer_lock(spark: SparkSession, warehouse: Location) -> Iterator[None]:
    """The JVM holds the lock, because it outlives a killed Python driver and can still commit."""
    refusal = LockHeld(f"Another phevec job is writing to {warehouse.path}. Run this one when it has finished.")
    path = (warehouse / "lock").path
    if path in _held:
        raise refusal
    warehouse.make()
    jvm: Any = spark._jvm
    file = jvm.java.io.RandomAccessFile(path, "rw")
    _held.add(path)
    try:
        lock = file.getChannel().tryLock()
        if lock is None:
            raise refusal
        yield
    finally:
        _held.discard(path)
        file.close()
