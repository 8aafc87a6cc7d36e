"""List and peek into files by Spark's readers alone, so that any URL that Spark can read will do."""

import re
from collections import defaultdict
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from py4j.protocol import Py4JError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import to_arrow_schema

from phevec.driver import collect
from phevec.errors import InputError, SetupError
from phevec.etl.sources.file_names import HEAD_BYTES, FileEntry
from phevec.spark import condition_of
from phevec.spark_conf import is_unreachable

_MOST_FILES, _HEAD_LINES = 1_000_000, 8192


class SparkFiles:
    """Spark lists no name that starts with a dot or an underscore, and no empty folder."""

    def __init__(self, spark: SparkSession, place: str, setting: str) -> None:
        self._spark = spark
        named = FileEntry(place.rstrip("/"), True, 0)
        try:
            files = self._list(named, setting)
        except (PySparkException, Py4JError) as error:
            if is_unreachable(error):
                raise
            if "[PATH_NOT_FOUND]" in str(error):
                raise InputError(f"{named.place} does not exist. Correct the setting {setting}.") from None
            raise SetupError(
                f"Spark cannot reach {named.place} ({condition_of(error)}). Check the setting {setting}, and that "
                "Spark has the connector and credentials of its filesystem (settings spark.packages and spark.conf)."
            ) from None
        self.root, self._children = named, defaultdict[str, set[FileEntry]](set)
        for url, size in files.items():
            # Spark may spell the scheme and the host otherwise.
            below = _path(url).removeprefix(_path(named.url))
            entry = FileEntry(named.url + below, False, size)
            if not below:
                self.root = entry
            while entry.url != named.url:
                folder = entry.url.rpartition("/")[0]
                self._children[folder].add(entry)
                entry = FileEntry(folder, True, 0)

    def children(self, folder: FileEntry) -> list[FileEntry]:
        return sorted(self._children[folder.url], key=lambda entry: entry.url)

    def is_delta(self, folder: FileEntry) -> bool:
        try:
            return bool(self._spark.read.format("delta").load(folder.url).columns)
        except AnalysisException as error:
            # Read as plain Parquet, a damaged Delta table would give its deleted rows.
            if re.search(
                r"DELTA_(MISSING_DELTA_TABLE|TABLE_NOT_FOUND|MISSING_TRANSACTION_LOG)|PATH_(DOES_)?NOT_", str(error)
            ):
                return False
            raise

    def head(self, file: FileEntry) -> bytes:
        lines = self._spark.read.text(file.pattern, lineSep="\n").where("_metadata.file_block_start = 0")
        rows = lines.selectExpr(f"substring(binary(value), 1, {HEAD_BYTES})").limit(_HEAD_LINES).collect()
        # The size tells whether the last line has its end.
        return b"".join(row[0] + b"\n" for row in rows)[
            : HEAD_BYTES if file.compression else min(file.size, HEAD_BYTES)
        ]

    def tail(self, file: FileEntry) -> None:
        return None

    def parquet_schema(self, file: FileEntry) -> pa.Schema:
        frame = self._spark.read.parquet(file.pattern)
        if not any(kind == "bigint" and re.search("date(time)?$", name.lower()) for name, kind in frame.dtypes):
            return to_arrow_schema(frame.schema)
        # Only the footer tells nanoseconds from a number, and Spark reads the whole file to get at it.
        length = "int(conv(hex(reverse(substring(content, -8, 4))), 16, 10))"
        [(footer,)] = self._whole(file).selectExpr(f"substring(content, -8 - {length})").collect()
        return pq.read_schema(pa.BufferReader(b"PAR1" + footer))

    def _list(self, root: FileEntry, setting: str) -> dict[str, int]:
        files = self._whole(root)
        remedy = f"Name the CDM's own folder in {setting}."
        listed = collect(files.select("path", "length"), limit=_MOST_FILES, what="files to list", remedy=remedy)
        sizes = dict(zip(map(_decoded, listed["path"].to_pylist()), listed["length"].to_pylist(), strict=True))
        # The rows leave out empty files.
        return dict.fromkeys(map(_decoded, files.inputFiles()), 0) | sizes

    def _whole(self, entry: FileEntry) -> DataFrame:
        return self._spark.read.format("binaryFile").option("recursiveFileLookup", True).load(entry.pattern)


def _decoded(url: str) -> str:
    return _path(unquote(url))


def _path(url: str) -> str:
    return re.sub(r"^\w+:(//[^/]*)?", "", url)
