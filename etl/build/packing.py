"""The executors' part of `Chunks`. Spark pays for each row that it moves, so rows travel packed as Arrow streams."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from math import ceil
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PACKS = pa.schema({"bucket": pa.int32(), "name": pa.string(), "n_rows": pa.int64(), "content": pa.binary()})

_ROWS_PER_CHUNK = 700_000
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


class Pack(NamedTuple):
    """Rows of the table `name` whose keys fall in one bucket."""

    bucket: int
    name: str
    n_rows: int
    content: bytes


def packed(name: str, n_buckets: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Rows of `PACKS`. A table's key is its first column, a 64-bit integer."""
    for rows in _gathered(batches):
        yield pa.record_batch(list(zip(*_cut(name, rows, rows[0], n_buckets), strict=True)), schema=PACKS)


def chunks_of(batches: Iterable[pa.RecordBatch], owners: str | None = None) -> Iterator[list[Pack]]:
    """From rows of `PACKS` in order of bucket: chunks of even size, each with all the rows of its keys.

    Rows whose key is not in the table `owners` may go to any chunk.
    """
    packs = (Pack(**row) for batch in batches for row in batch.to_pylist())
    chunk: list[Pack] = []
    for _, bucket in groupby(packs, lambda pack: pack.bucket):
        for part in _parts(list(bucket), owners):
            if chunk and _size(chunk) + _size(part) > 1.5 * _ROWS_PER_CHUNK:
                yield chunk
                chunk = []
            chunk += part
    if chunk:
        yield chunk


def chunk_rows(schema: pa.Schema, owners: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """One row for each chunk, with a list of contents for each table."""
    for chunk in chunks_of(batches, owners):
        contents = [[[pack.content for pack in chunk if pack.name == name]] for name in schema.names]
        yield pa.record_batch(contents, schema=schema)


def tables_of(schemas: Mapping[str, pa.Schema], batches: Iterable[pa.RecordBatch]) -> Iterator[dict[str, pa.Table]]:
    """The tables of each of `chunk_rows`."""
    for batch in batches:
        for row in range(len(batch)):
            yield {name: unpacked(batch[name][row].as_py()) or schema.empty_table() for name, schema in schemas.items()}


def unpacked(contents: Iterable[bytes]) -> pa.Table | None:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    parts = [pa.ipc.open_stream(content, options=options).read_all() for content in contents]
    return pa.concat_tables(parts).combine_chunks() if parts else None


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + len(batch)) >= _ROWS_PER_CHUNK:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if size:
        yield pa.Table.from_batches(held)


def _parts(bucket: list[Pack], owners: str | None) -> Iterable[list[Pack]]:
    """A bucket that is too large for one chunk is cut again, and stays compressed meanwhile."""
    if _size(bucket) <= 1.5 * _ROWS_PER_CHUNK:
        return [bucket]
    n_parts, parts = ceil(_size(bucket) / _ROWS_PER_CHUNK), defaultdict(list)
    owned = unpacked(pack.content for pack in bucket if pack.name == owners)
    for name in dict.fromkeys(pack.name for pack in bucket):
        streams = (pa.ipc.open_stream(pack.content) for pack in bucket if pack.name == name)
        for rows in _gathered(batch for stream in streams for batch in stream):
            keys = rows[0]
            if owners:
                # An export may give millions of rows one id that is nobody's, such as 0.
                keys = pc.if_else(pc.is_in(keys, owned[0] if owned else keys[:0]), keys, None)
            for pack in _cut(name, rows, keys, n_parts, salt=1):
                parts[pack.bucket].append(pack)
    return parts.values()


def _cut(name: str, rows: pa.Table, keys: pa.ChunkedArray, n_buckets: int, salt: int = 0) -> Iterator[Pack]:
    """Rows without a key are dealt out evenly."""
    known = pc.coalesce(keys, np.arange(len(keys))) if keys.null_count else keys
    buckets = (_mixed(known.to_numpy().view(np.uint64), salt) % n_buckets).astype(np.min_scalar_type(n_buckets))
    ordered, sizes = rows.take(np.argsort(buckets, kind="stable")).combine_chunks(), np.bincount(buckets)
    for bucket, end in zip(np.flatnonzero(sizes), np.cumsum(sizes[sizes > 0]), strict=True):
        content = pa.BufferOutputStream()
        with pa.ipc.new_stream(content, rows.schema, options=_COMPRESSED) as stream:
            stream.write(ordered[end - sizes[bucket] : end])
        yield Pack(int(bucket), name, int(sizes[bucket]), content.getvalue().to_pybytes())


def _mixed(keys: np.ndarray, salt: int) -> np.ndarray:
    """A multiplicative hash. Ids often share their low or their high digits."""
    mixed = (keys + np.uint64(salt)) * np.uint64(0x9E3779B97F4A7C15)
    return (((mixed ^ (mixed >> 32)) * np.uint64(0xD6E8FEB86659FD93)) >> 32).astype(np.uint32)


def _size(packs: list[Pack]) -> int:
    return sum(pack.n_rows for pack in packs)
