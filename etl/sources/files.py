"""List and peek into files through Hadoop, so that any URL that Spark can read will do."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from phevec.errors import InputError, SetupError
from phevec.etl.sources.file_names import FileEntry
from phevec.etl.sources.refusal import unreadable

HEAD_BYTES = 64 * 1024
PARQUET_MAGIC = b"PAR1"


class HadoopFiles:
    def __init__(self, spark: SparkSession, place: str, setting: str) -> None:
        jvm: Any = spark._jvm
        self._path = jvm.org.apache.hadoop.fs.Path
        conf = spark._jsparkSession.sessionState().newHadoopConf()
        self._codecs = jvm.org.apache.hadoop.io.compress.CompressionCodecFactory(conf)
        try:
            root = self._path(f"file:{place}" if place.startswith("/") else place)
            self._filesystem = root.getFileSystem(conf)
            self.root = _entry(self._filesystem.getFileStatus(root))
        except Py4JJavaError as error:
            cause = error.java_exception.getClass().getSimpleName()
            if cause == "FileNotFoundException":
                raise InputError(f"{place} does not exist. Correct the setting {setting}.") from None
            raise SetupError(
                f"Spark cannot reach {place} ({cause}). Check the setting {setting}, and that spark.packages and "
                "spark.conf give the connector and credentials of its filesystem."
            ) from None

    def children(self, folder: FileEntry) -> list[FileEntry]:
        try:
            entries = [_entry(status) for status in self._filesystem.listStatus(self._path(folder.url))]
        except Py4JJavaError:
            raise InputError(unreadable(folder.place)) from None
        return sorted(entries, key=lambda entry: entry.url)

    def head(self, file: FileEntry) -> bytes:
        """The first bytes, decompressed."""
        return self._read(file, 0, HEAD_BYTES)

    def tail(self, file: FileEntry) -> bytes | None:
        """The last bytes. None if the file is compressed, and so can only be read from its start."""
        if self._codecs.getCodec(self._path(file.url)):
            return None
        return self._read(file, max(file.size - HEAD_BYTES, 0), HEAD_BYTES)

    def parquet_schema(self, file: FileEntry) -> pa.Schema:
        length = int.from_bytes(self._read(file, file.size - 8, 4), "little")
        try:
            footer = self._read(file, file.size - 8 - length, length + 8) if length < file.size else b""
            return pq.read_schema(pa.BufferReader(PARQUET_MAGIC + footer))
        except (pa.ArrowException, OSError):
            raise InputError(unreadable(file.place)) from None

    def _read(self, file: FileEntry, start: int, length: int) -> bytes:
        path = self._path(file.url)
        try:
            stream = self._filesystem.open(path)
            try:
                stream.seek(start)
                if codec := self._codecs.getCodec(path):
                    stream = codec.createInputStream(stream)
                return bytes(stream.readNBytes(length))
            finally:
                stream.close()
        except Py4JJavaError:
            raise InputError(unreadable(file.place)) from None


def _entry(status: Any) -> FileEntry:
    return FileEntry(status.getPath().toString(), status.isDirectory(), status.getLen())
