"""A CDM as files: for each table one file, numbered files or a folder of shards, in CSV, Parquet or Delta."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from phevec.errors import InputError
from phevec.etl.settings import CdmSettings
from phevec.etl.sources.file_names import DATED, HEAD_BYTES, READABLE, FileEntry, entries_of, locate
from phevec.etl.sources.files import Files, files_at
from phevec.etl.sources.source import TablePart, named_part
from phevec.etl.sources.tables import CdmTable
from phevec.etl.sources.text import read_text
from phevec.etl.sources.text_table import TextLayout, cut_short, decode, find_layout

log = logging.getLogger(__name__)

PARQUET_MAGIC = b"PAR1"


class FolderSource:
    """With `beside`, the tables are those of the folder, at or below `place`, that holds that table."""

    def __init__(
        self, spark: SparkSession, place: str, setting: str, settings: CdmSettings, beside: CdmTable | None = None
    ) -> None:
        self._spark = spark
        self._settings = settings
        self._files = files_at(spark, place, setting)
        root = self._files.root
        folder, self._entries, self._prefix = (
            locate(beside, root, self._files.children, setting) if beside else (root, [], "")
        )
        self.place = place if folder is root else folder.place

    def read(self, table: CdmTable) -> list[TablePart]:
        entries = entries_of(table, self._entries, self._prefix, self.place)
        self._report_near_misses(table, entries)
        return self._read(entries, table)

    def read_whole(self, table: CdmTable) -> list[TablePart]:
        """The file or folder itself, as one table."""
        return self._read([self._files.root], table)

    def read_entries(self, entries: Sequence[FileEntry], table: CdmTable) -> list[TablePart]:
        """These of `files`, as one table."""
        return self._read(entries, table)

    @property
    def files(self) -> Files:
        return self._files

    def _report_near_misses(self, table: CdmTable, read: list[FileEntry]) -> None:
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

    def _read(self, entries: Sequence[FileEntry], table: CdmTable) -> list[TablePart]:
        files = [entry for entry in entries if not entry.is_folder]
        parts = self._read_files(files, table, None)
        for folder in (entry for entry in entries if entry.is_folder):
            if self._files.is_delta(folder):
                parts.append(named_part(self._spark.read.format("delta").load(folder.url), table, folder.place))
            else:
                files += (shards := self._shards(folder))
                parts += self._read_files(shards, table, folder)
        below_root = [_place(file).removeprefix(self._files.root.place) for file in files]
        if len(files) > 1 and any(DATED.search(name) for name in below_root):
            _require_one_export(parts, table)
        return parts

    def _shards(self, folder: FileEntry) -> list[FileEntry]:
        visible = [child for child in self._files.children(folder) if not child.name.startswith(("_", "."))]
        return [shard for child in visible for shard in (self._shards(child) if child.is_folder else [child])]

    def _read_files(self, files: Sequence[FileEntry], table: CdmTable, folder: FileEntry | None) -> list[TablePart]:
        parquet: dict[pa.Schema, list[FileEntry]] = defaultdict(list)
        text: dict[tuple[TextLayout, bool], list[FileEntry]] = defaultdict(list)
        heads: dict[TextLayout, list[list[str]]] = {}
        for file in files:
            if not READABLE.fullmatch(file.name):
                raise InputError(f"{_place(file)} is not CSV, gzipped CSV or Parquet. Convert it, or move it away.")
            is_parquet = file.name.endswith(".parquet")
            head = b"" if not file.size else PARQUET_MAGIC if is_parquet else self._files.head(file)
            if head.startswith(PARQUET_MAGIC):
                parquet[self._files.parquet_schema(file).remove_metadata()].append(file)
                continue
            layout, rows = text_head(head, table, _place(file), self._settings.encoding)
            tail = head if len(head) < HEAD_BYTES else self._files.tail(file)
            above = rows[:-1] if tail is head else rows
            if (
                tail
                and layout.is_cut_short(decode(tail, self._settings.encoding), above)
                and (rows or tail is not head)
            ):
                raise InputError(cut_short(_place(file)))
            # The end of a compressed file is seen only by Spark, which cannot tell the last row from the others.
            text[layout, tail is None and all(len(row) >= len(layout.columns) for row in rows)].append(file)
            heads[layout] = heads.get(layout) or rows
        return [
            *(self._parquet(group, schema, table, folder) for schema, group in parquet.items()),
            *(self._text(group, layout, heads[layout], table, whole) for (layout, whole), group in text.items()),
        ]

    def _parquet(
        self, files: list[FileEntry], schema: pa.Schema, table: CdmTable, folder: FileEntry | None
    ) -> TablePart:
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

    def _text(
        self, files: list[FileEntry], layout: TextLayout, rows: list[list[str]], table: CdmTable, whole: bool
    ) -> TablePart:
        place = _place(files[0]) + (" or a shard like it" if len(files) > 1 else "")
        # A concept is always one line, so a stray quotation mark in a name can never reach the next.
        multiline = self._settings.multiline and not table.is_vocabulary
        urls, encoding = [file.pattern for file in files], self._settings.encoding
        frame = read_text(self._spark, urls, layout, place, encoding=encoding, multiline=multiline, whole_rows=whole)
        head = {name: [row[n] for row in rows if n < len(row)] for n, name in enumerate(layout.columns)}
        return TablePart(place, frame, head)


def text_head(head: bytes, table: CdmTable, place: str, encoding: str = "utf-8") -> tuple[TextLayout, list[list[str]]]:
    """The layout of a file that starts with `head`, and its first whole rows."""
    text = decode(head, encoding)
    if not text.strip():
        raise InputError(
            f"{place} is empty, without even a header. Copy or export it again, or remove it if it has no rows."
        )
    saved_as = f"text in the encoding that cdm.encoding names ({encoding})"
    layout = find_layout(text, table.headers, place, athena=table.is_vocabulary, encoding=saved_as)
    rows = [cells for _, cells in layout.rows(text, place)]
    if len(head) == HEAD_BYTES:
        rows = rows[:-1]
    width = len(layout.columns)
    if rows and all(row[width:] == [""] for row in rows):
        # Each row ends in a separator, and the header does not.
        layout = replace(layout, columns=(*layout.columns, f"column {width + 1}"))
    codes = [
        n for field in table.fields if field.kind == "code" for n, c in enumerate(layout.columns) if c in field.columns
    ]
    if any("\ufffd" in row[n] for row in rows for n in codes if n < len(row)) and "\ufffd".encode() not in head:
        raise InputError(
            f'{place} is not {encoding} text. Name its encoding in the setting cdm.encoding, such as "cp1252".'
        )
    return layout, rows


def _require_one_export(parts: Sequence[TablePart], table: CdmTable) -> None:
    """Two exports of a table, read as its shards, would bring back the rows that were deleted between them."""
    columns = (rf"regexp_replace(string({table.row_id}), r'\.0*$', '') AS id", "_metadata.file_path AS file")
    ids = [part.frame.selectExpr(*columns) for part in parts if table.row_id in part.frame.columns]
    if not ids:
        return
    files = reduce(DataFrame.union, ids).where("id RLIKE '[1-9]'").groupBy("id").agg(F.min("file"), F.max("file"))
    if shared := files.toDF("id", "one", "other").where("one != other").drop("id").sort("one", "other").first():
        one, other = (_place(FileEntry(unquote(urlsplit(url).path), False, 0)) for url in shared)
        raise InputError(
            f"{one} and {other} share values of {table.row_id}, so they are two exports of {table.name}, "
            "and not parts of one. Keep the newer."
        )


def _place(file: FileEntry) -> str:
    """A partition's folder is named after a value in its rows, which no message may show."""
    return re.sub(r"=[^/]*/", "=*/", file.place)
