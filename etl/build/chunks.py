"""The CDM after its one shuffle: chunks of some thousand people, each with all their rows of every table."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

from phevec.driver import shuffle_tasks
from phevec.etl.build.packing import PACKS, chunk_rows, packed, tables_of
from phevec.spark_conf import NARROW_ROWS, properties

Materializer = Callable[[DataFrame], DataFrame]
"""Computes a frame once and returns it for reuse."""
Tables = Mapping[str, pa.Table]
"""One chunk."""

_BUCKETS_PER_TASK = 8


@dataclass(frozen=True)
class Chunks:
    _rows: DataFrame
    _schemas: dict[str, pa.Schema]
    n_buckets: int

    @classmethod
    def of(cls, frames: Mapping[str, DataFrame], keep: Materializer, empty: Collection[str] = ()) -> Self:
        """Each frame starts with person_id, and the first lists the people. Those named in `empty` are not run."""
        people = next(iter(frames))
        n_buckets = _BUCKETS_PER_TASK * shuffle_tasks(frames[people])
        packs = (
            map_batches(rows, partial(packed, name, n_buckets), PACKS)
            for name, rows in frames.items()
            if name not in empty
        )
        with properties(frames[people].sparkSession, NARROW_ROWS):
            kept = keep(reduce(DataFrame.union, packs))
        schema = pa.schema(dict.fromkeys(frames, pa.list_(pa.binary())))
        rows = map_batches(by_bucket(kept), partial(chunk_rows, schema, people), schema)
        return cls(keep(rows), {name: to_arrow_schema(rows.schema) for name, rows in frames.items()}, n_buckets)

    def map(self, work: Callable[[Iterable[Tables]], Iterator[pa.RecordBatch]], schema: pa.Schema) -> DataFrame:
        """`work` runs on the executors, once for each task's chunks."""
        schemas = self._schemas
        return map_batches(self._rows, lambda batches: work(tables_of(schemas, batches)), schema)

    def counted(self, count: Callable[[Tables], pa.Table], schema: pa.Schema) -> DataFrame:
        """Sum `n`, the last column of what `count` gives for each chunk, by the others."""

        def counts(chunks: Iterable[Tables]) -> Iterator[pa.RecordBatch]:
            for tables in chunks:
                yield from count(tables).cast(schema).to_batches()

        return self.map(counts, schema).groupBy(*schema.names[:-1]).agg(F.sum("n").alias("n"))


def by_bucket(packs: DataFrame) -> DataFrame:
    return packs.repartition("bucket").sortWithinPartitions("bucket")


def map_batches(
    rows: DataFrame, work: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    return rows.mapInArrow(work, from_arrow_schema(schema))
