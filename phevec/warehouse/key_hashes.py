"""Prove on Spark that a large table's keys are distinct, by shuffling eight bytes a row."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.histories import run_starts
from phevec.spark_conf import NARROW_ROWS, properties

_BUCKET_BITS = 10
_BATCHES_AT_ONCE = 100


def hashes_differ(frame: DataFrame, key: Sequence[str]) -> bool:
    """Whether no two rows have the same 64-bit hash of `key`."""

    def repeats(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows = (row for batch in batches for row in zip(batch[0].to_pylist(), batch[1], strict=True))
        for _, bucket in groupby(rows, lambda row: row[0]):
            hashes = np.sort(np.concatenate([part.values.to_numpy() for _, part in bucket]))
            if (hashes[1:] == hashes[:-1]).any():
                yield pa.record_batch({"repeats": [True]})

    def by_bucket(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        source = (batch[0].to_numpy() for batch in batches)
        while parts := list(islice(source, _BATCHES_AT_ONCE)):
            hashes = np.sort(np.concatenate(parts))
            bucket = hashes >> (64 - _BUCKET_BITS)
            starts = np.flatnonzero(run_starts(bucket))
            lists = pa.ListArray.from_arrays(np.append(starts, len(hashes)).astype(np.int32), hashes)
            yield pa.record_batch({"bucket": bucket[starts], "hashes": lists})

    # Spark pays for each row that it shuffles, so the hashes travel in lists.
    lists = frame.select(F.xxhash64(*key)).mapInArrow(by_bucket, "bucket bigint, hashes array<bigint>")
    ordered = lists.repartition("bucket").sortWithinPartitions("bucket")
    with properties(frame.sparkSession, NARROW_ROWS):
        return not ordered.mapInArrow(repeats, "repeats boolean").collect()
