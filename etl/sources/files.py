"""List and peek into a CDM's files: directly on a disk or S3, and through Spark wherever only Spark can read."""

import bz2
import gzip
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql import SparkSession

from phevec import s3
from phevec.errors import InputError, SetupError
from phevec.etl.sources.file_names import HEAD_BYTES, FileEntry
from phevec.etl.sources.refusal import unreadable
from phevec.etl.sources.spark_files import SparkFiles
from phevec.spark_conf import property_of
from phevec.warehouse.location import Location, is_s3

_DECOMPRESSORS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "bz2": bz2.open}


class Files(Protocol):
    root: FileEntry

    def children(self, folder: FileEntry) -> list[FileEntry]: ...

    def is_delta(self, folder: FileEntry) -> bool: ...

    def head(self, file: FileEntry) -> bytes:
        """The first bytes, decompressed."""
        ...

    def tail(self, file: FileEntry) -> bytes | None:
        """The last bytes. None if the file can only be read from its start."""
        ...

    def parquet_schema(self, file: FileEntry) -> pa.Schema: ...


def files_at(spark: SparkSession, place: str, setting: str) -> Files:
    """Spark takes a job to look into each file, so it is asked only for what this process does not find."""
    path = re.sub("^file:(//)?", "", place)
    if path.startswith("/"):
        with suppress(FileNotFoundError, PermissionError):
            return DirectFiles(Location(str(Path(path))))
        place = Location(path).url
    elif is_s3(place):
        bucket, _, key = place.split("://", 1)[1].rstrip("/").partition("/")
        with suppress(OSError, SetupError):
            # With an endpoint of its own, Spark reads another store.
            if _endpoint_of(spark, bucket) in (None, s3.endpoint()):
                return DirectFiles(Location(f"{bucket}/{key}".rstrip("/"), is_local=False))
    return SparkFiles(spark, place, setting)


def _endpoint_of(spark: SparkSession, bucket: str) -> str | None:
    scopes = (f"spark.hadoop.fs.s3a.bucket.{bucket}", "fs.s3a", "spark.hadoop.fs.s3a")
    return next(filter(None, (property_of(spark, f"{scope}.endpoint") for scope in scopes)), None)


class DirectFiles:
    def __init__(self, root: Location) -> None:
        self._place = root
        info = root.filesystem.get_file_info(root.path)
        if info.type == fs.FileType.NotFound:
            raise FileNotFoundError
        self.root = self._entry(info)

    def children(self, folder: FileEntry) -> list[FileEntry]:
        try:
            listed = self._place.filesystem.get_file_info(fs.FileSelector(self._path(folder)))
        except OSError:
            raise InputError(unreadable(folder.place)) from None
        return sorted(map(self._entry, listed), key=lambda entry: entry.url)

    def is_delta(self, folder: FileEntry) -> bool:
        return any(child.name == "_delta_log" for child in self.children(folder))

    def head(self, file: FileEntry) -> bytes:
        decompressor = _DECOMPRESSORS.get(file.compression)
        try:
            with self._open(file) as stream:
                return (decompressor(stream) if decompressor else stream).read(HEAD_BYTES)
        except (OSError, EOFError, zlib.error):
            raise InputError(unreadable(file.place)) from None

    def tail(self, file: FileEntry) -> bytes | None:
        if file.compression:
            return None
        with self._open(file) as stream:
            return stream.read_at(HEAD_BYTES, max(file.size - HEAD_BYTES, 0))

    def parquet_schema(self, file: FileEntry) -> pa.Schema:
        try:
            with self._open(file) as stream:
                return pq.read_schema(stream)
        except (pa.ArrowException, OSError):
            raise InputError(unreadable(file.place)) from None

    def _open(self, file: FileEntry) -> pa.NativeFile:
        return self._place.filesystem.open_input_file(self._path(file))

    def _entry(self, info: fs.FileInfo) -> FileEntry:
        url = Location(info.path, self._place.is_local).url
        return FileEntry(url, info.type == fs.FileType.Directory, info.size or 0)

    def _path(self, entry: FileEntry) -> str:
        return self._place.path + entry.url.removeprefix(self.root.url)
