"""A CDM as files: for each table one file, numbered files or a folder of shards, in CSV, Parquet or Delta."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from phevec.errors import InputError
from phevec.etl.cdm.files import HEAD_BYTES, PARQUET_MAGIC, Entry, Files
from phevec.etl.cdm.source import Part, named_part
from phevec.etl.cdm.tables import CdmTable
from phevec.etl.cdm.text import read_text
from phevec.etl.layout import Layout, decode, find_layout

log = logging.getLogger(__name__)

_SHARD_NUMBER = r"(?:[._-](?:part[._-]?)?\d+)*"
_READABLE = re.compile(r"[^.]*|.*\.(csv|tsv|txt|parquet|pq|\d+)(\.gz|\.bz2)?|[^.]*\.gz", re.IGNORECASE)
_OTHER_DATA = re.compile(r".*\.(xlsx?|zip|zst|xz|orc|avro|jsonl?|sas7bdat|rds|feather)", re.IGNORECASE)


class FolderSource:
    def __init__(self, spark: SparkSession, place: str, setting: str, *, multiline: bool) -> None:
        self.place = place
        self._spark = spark
        self._multiline = multiline
        self._files = Files(spark, place, setting)
        self._entries = self._files.children(self._files.root)

    def read(self, table: CdmTable) -> list[Part]:
        named = re.compile(rf"{table.name}{_SHARD_NUMBER}(\..*)?", re.IGNORECASE)
        matches = [(entry, found[1] or "") for entry in self._entries if (found := named.fullmatch(entry.name))]
        # Notes and scripts, such as person.sql, may lie beside a table. Data in another format is refused below.
        readable = [(entry, ending) for entry, ending in matches if entry.is_folder or _READABLE.fullmatch(entry.name)]
        forms = {(entry.is_folder, re.sub(r"\.\d+", "", ending.lower())) for entry, ending in readable}
        entries = [entry for entry, _ in readable] or [e for e, _ in matches if _OTHER_DATA.fullmatch(e.name)]
        if len(forms) > 1 or len({entry.name.lower() for entry in entries}) < len(entries):
            raise InputError(
                f"{self.place} holds {table.name} more than once: {', '.join(entry.name for entry in entries[:5])}. "
                "Keep one."
            )
        self._report_near_misses(table, entries)
        return self._read(entries, table)

    def read_whole(self, table: CdmTable) -> list[Part]:
        """The file or folder itself, as one table."""
        return self._read([self._files.root], table)

    def _report_near_misses(self, table: CdmTable, read: list[Entry]) -> None:
        alike = re.compile(
            rf"(.*[\W_])?{table.name}(?!_period|_definition)([\W_].*)?\.(csv|tsv|parquet)(\.\w+)?", re.IGNORECASE
        )
        missed = [entry.name for entry in self._entries if alike.fullmatch(entry.name) and entry not in read]
        if missed and not table.is_vocabulary:
            log.warning(
                "Not read: %s. If that is part of %s, put it in a folder of that name.",
                ", ".join(missed[:5]),
                table.name,
            )

    def _read(self, entries: Sequence[Entry], table: CdmTable) -> list[Part]:
        parts = self._read_files([entry for entry in entries if not entry.is_folder], table, None)
        for folder in (entry for entry in entries if entry.is_folder):
            if any(child.name == "_delta_log" for child in self._files.children(folder)):
                parts.append(named_part(self._spark.read.format("delta").load(folder.url), table, folder.place))
            else:
                parts += self._read_files(self._shards(folder), table, folder)
        return parts

    def _shards(self, folder: Entry) -> list[Entry]:
        visible = [child for child in self._files.children(folder) if not child.name.startswith(("_", "."))]
        return [shard for child in visible for shard in (self._shards(child) if child.is_folder else [child])]

    def _read_files(self, files: Sequence[Entry], table: CdmTable, folder: Entry | None) -> list[Part]:
        parquet: dict[pa.Schema, list[Entry]] = defaultdict(list)
        text: dict[Layout, list[Entry]] = defaultdict(list)
        heads: dict[Layout, list[list[str]]] = {}
        for file in files:
            if not _READABLE.fullmatch(file.name):
                raise InputError(f"{_place(file)} is not CSV, gzipped CSV or Parquet. Convert it, or move it away.")
            if not file.size:
                continue
            head = PARQUET_MAGIC if file.name.endswith(".parquet") else self._files.head(file)
            if head.startswith(PARQUET_MAGIC):
                parquet[self._files.parquet_schema(file).remove_metadata()].append(file)
            elif decode(head).strip():
                layout, rows = text_head(head, table, _place(file))
                text[layout].append(file)
                heads[layout] = heads.get(layout) or rows
        return [
            *(self._parquet(group, schema, table, folder) for schema, group in parquet.items()),
            *(self._text(group, layout, heads[layout], table) for layout, group in text.items()),
        ]

    def _parquet(self, files: list[Entry], schema: pa.Schema, table: CdmTable, folder: Entry | None) -> Part:
        reader = self._spark.read
        if folder and "=" in files[0].url.removeprefix(folder.url):
            reader = reader.option("basePath", folder.url)
        frame = reader.parquet(*(file.pattern for file in files))
        integers = {name for name, kind in frame.dtypes if kind == "bigint"}
        for column in schema:
            # Spark has no nanoseconds, pandas' default unit, and is told to read them as integers.
            if pa.types.is_timestamp(column.type) and column.name in integers:
                frame = frame.withColumn(column.name, F.expr(f"timestamp_micros(`{column.name}` DIV 1000)"))
        return named_part(frame, table, _place(files[0]))

    def _text(self, files: list[Entry], layout: Layout, rows: list[list[str]], table: CdmTable) -> Part:
        place = _place(files[0]) + (" or a shard like it" if len(files) > 1 else "")
        # A concept is always one line, so a stray quotation mark in a name can never reach the next.
        multiline = self._multiline and not table.is_vocabulary
        frame = read_text(self._spark, [file.pattern for file in files], layout, place, multiline=multiline)
        head = {name: [row[n] for row in rows if n < len(row)] for n, name in enumerate(layout.columns)}
        return Part(place, frame, head)


def text_head(head: bytes, table: CdmTable, place: str) -> tuple[Layout, list[list[str]]]:
    """The layout of a file that starts with `head`, and its first whole rows."""
    text = decode(head)
    layout = find_layout(text, table.columns, place, athena=table.is_vocabulary)
    rows = [cells for _, cells in layout.rows(text, place)]
    if len(head) == HEAD_BYTES:
        rows = rows[:-1]
    width = len(layout.columns)
    if rows and all(row[width:] == [""] for row in rows):
        # Each row ends in a separator, and the header does not.
        layout = replace(layout, columns=(*layout.columns, f"column {width + 1}"))
    return layout, rows


def _place(file: Entry) -> str:
    """A partition's folder is named after a value in its rows, which no message may show."""
    return re.sub(r"=[^/]*/", "=*/", file.place)
