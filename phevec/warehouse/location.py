"""A folder on a disk or on S3, reached through one filesystem interface."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from uuid import uuid4

import pyarrow as pa
from pyarrow import fs

from phevec import s3
from phevec.errors import SettingsError

# Spark reads these in a path as a pattern or a separator, and delta-rs reads % as an escape.
_UNSAFE = "[]{}*?\\%`#:"
_ROWS_PER_GROUP = 100_000
_BYTES_AT_ONCE = 2**27
_DISK = fs.LocalFileSystem()


@dataclass(frozen=True)
class Location:
    path: str
    is_local: bool = True

    @classmethod
    def of(cls, place: str | Path) -> Self:
        on_s3 = is_s3(str(place))
        if ("://" in str(place) or str(place).startswith("dbfs:")) and not on_s3:
            raise SettingsError("The warehouse must be a folder on a local or mounted disk, or an s3:// URL.")
        if on_s3 and "@" in str(place):
            raise SettingsError(
                "The warehouse URL holds a key. Use AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        path = str(place).split("://")[1].rstrip("/") if on_s3 else str(Path(place).resolve())
        if found := [character for character in _UNSAFE if character in path]:
            raise SettingsError(
                f"The warehouse path {path} contains {' '.join(found)}, which Spark or Delta readers misread. "
                "Choose another folder in the setting warehouse."
            )
        return cls(path, not on_s3)

    @classmethod
    def plain(cls, path: str | Path) -> Self:
        """A file or folder that only Python opens, so that any path will do."""
        return cls.of(path) if is_s3(str(path)) else cls(str(Path(path).resolve()))

    @property
    def filesystem(self) -> fs.FileSystem:
        return _DISK if self.is_local else s3.filesystem()

    @property
    def url(self) -> str:
        """The name that Spark knows it by, whatever the cluster's default filesystem."""
        if not self.is_local:
            return f"s3a://{self.path}"
        # Databricks mounts these for Python, and closes the mounts to Spark.
        if self.path.startswith(("/Volumes/", "/dbfs/")) and "DATABRICKS_RUNTIME_VERSION" in os.environ:
            return f"dbfs:{self.path.removeprefix('/dbfs')}"
        return f"file:{self.path}"

    def __str__(self) -> str:
        return self.path if self.is_local else f"s3://{self.path}"

    @property
    def for_user(self) -> Path | str:
        """A path, or a URL in an object store."""
        return Path(self.path) if self.is_local else str(self)

    @property
    def name(self) -> str:
        return self.path.rsplit("/", 1)[-1]

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}")

    def exists(self) -> bool:
        return self.filesystem.get_file_info(self.path).type != fs.FileType.NotFound

    def children(self) -> list[Self]:
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(entry.base_name for entry in entries)]

    def read(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write(self, content: bytes) -> None:
        """Replace the file in one step: a reader sees the old content or the new."""
        if not self.is_local:
            with self.filesystem.open_output_stream(self.path, compression=None) as stream:
                stream.write(content)
            return
        draft = Path(f"{self.path}.tmp")
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path)

    def modified(self) -> float:
        """Seconds since 1970, by the store's clock. Zero if the file is gone."""
        return (self.filesystem.get_file_info(self.path).mtime_ns or 0) / 1e9

    def size(self) -> int:
        """Bytes in the folder and below."""
        return sum(file.size for file in self.files())

    def files(self) -> list[fs.FileInfo]:
        """In the folder and below."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        return [entry for entry in entries if entry.is_file]

    def parquet_files(self) -> list[Self]:
        """In the folder and below."""
        paths = sorted(file.path for file in self.files() if file.base_name.endswith(".parquet"))
        return [replace(self, path=path) for path in paths]

    def write_parquet(self, rows: pa.RecordBatchReader, partition: Sequence[str] = ()) -> None:
        """Add files that have names of their own, laid out as Spark would."""
        from pyarrow.dataset import write_dataset

        # Given a stream, the library reads all of it ahead of its writer.
        for number, part in enumerate(_bounded_parts(rows)):
            write_dataset(
                part,
                self.path,
                filesystem=self.filesystem,
                format="parquet",
                basename_template=f"part-{number:05d}-{{i}}-{uuid4()}.parquet",
                partitioning=list(partition) or None,
                partitioning_flavor="hive" if partition else None,
                min_rows_per_group=_ROWS_PER_GROUP,
                existing_data_behavior="overwrite_or_ignore",
                create_dir=self.is_local,
            )

    def move(self, target: Self) -> None:
        if self.is_local:
            Path(target.path).parent.mkdir(parents=True, exist_ok=True)
        self.filesystem.move(self.path, target.path)

    def remove(self) -> None:
        """Delete the file, or the folder and all in it, if it exists."""
        kind = self.filesystem.get_file_info(self.path).type
        with suppress(FileNotFoundError):
            if kind == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            elif kind == fs.FileType.File:
                self.filesystem.delete_file(self.path)


def _bounded_parts(rows: pa.RecordBatchReader) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in rows:
        if size >= _BYTES_AT_ONCE:
            yield pa.Table.from_batches(held)
            held, size = [], 0
        held.append(batch)
        size += batch.nbytes
    yield pa.Table.from_batches(held, rows.schema)


def is_s3(place: str) -> bool:
    return place.startswith(("s3://", "s3a://"))
