"""Frames of a few large binary values, kept in a job's staging folder no longer than they are needed."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import pyarrow.parquet as pq

from phevec.warehouse.location import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# The values are compressed already. By default Parquet would buffer a hundred rows before it looked at their size.
_LARGE_VALUES = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.column.statistics.enabled": "false",
    "parquet.page.write-checksum.enabled": "false",
    "parquet.block.size": str(16 * 2**20),
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
}


class Scratch:
    def __init__(self, folder: Location) -> None:
        self._folder, self._numbers = folder, itertools.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # What cannot be deleted now goes with the staging folder.
        with suppress(OSError):
            self._folder.remove()

    def keep(self, rows: "DataFrame") -> "DataFrame":
        """Compute `rows` once, for Spark to read."""
        place = (self._folder / str(next(self._numbers))).url
        rows.write.options(**_LARGE_VALUES).parquet(place)
        return rows.sparkSession.read.schema(rows.schema).parquet(place)

    def drained(self, *columns: str) -> Iterator[tuple]:
        """Stream the rows that have all these columns to this process, and delete each file once it is read."""
        for file in self._folder.parquet_files():
            with pq.ParquetFile(file.path, filesystem=file.filesystem) as stored:
                for group in range(stored.num_row_groups):
                    rows = stored.read_row_group(group, columns).drop_null()
                    yield from zip(*rows.to_pydict().values(), strict=True)
            file.remove()
