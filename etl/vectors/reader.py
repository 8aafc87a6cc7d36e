"""Stream the rows of a file of vectors, of a folder of such files, or of a table in memory."""

import codecs
import io
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from phevec.errors import InputError
from phevec.etl.sources.person_ids import id_of
from phevec.etl.sources.text_table import TextLayout, cut_short, find_layout
from phevec.etl.vectors import numbers
from phevec.etl.vectors.columns import ColumnChoice, Columns

Source: TypeAlias = str | Path | pd.DataFrame | pa.Table

MAX_ROWS = 100_000_000
ROWS = pa.schema(
    {"person_id": pa.int64(), "written": pa.string(), "embedding": pa.list_(pa.float32()), "is_malformed": pa.bool_()}
)
"""`written` is the date as text, since only all of a file can tell the order of day and month."""

_ROWS_PER_BATCH, _CELLS_PER_BATCH = 2048, 500_000
_HEAD_LINES = 50
_PARQUET = b"PAR1"
_OTHER_FORMATS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x93NUMPY", b"\x89HDF", b"\x80\x04", b"\x80\x05", b"ARROW1")
_TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}


class VectorReader:
    """Iterating gives batches of `ROWS`. What cannot be read is null."""

    def __init__(self, source: Source, choice: ColumnChoice) -> None:
        self._source, self._choice = source, choice
        self.place = str(Path(source).expanduser()) if isinstance(source, str | Path) else "the table"
        self.n_rows: int | None = None
        """Where that is known before they are read."""
        self.columns = ""
        """In words, those that were read."""

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        count = 0
        try:
            for batch in self._batches():
                self._require_few_rows(count := count + len(batch))
                yield batch
        except (OSError, pa.ArrowException):
            raise InputError(
                f"{self.place} cannot be read. Give a whole Parquet, CSV or TSV file, or a folder of files that have "
                "the same columns, with a person, a date and a list of numbers in each row."
            ) from None

    def _batches(self) -> Iterator[pa.RecordBatch]:
        if isinstance(self._source, pd.DataFrame):
            return self._typed(ds.dataset(_table_of(self._source)))
        if isinstance(self._source, pa.Table):
            return self._typed(ds.dataset(self._source))
        if not isinstance(self._source, str | Path):
            raise InputError("Give the vectors as a file or a folder, a pandas frame or an Arrow table.")
        if not (path := Path(self.place)).exists():
            raise InputError(f"There is no file or folder {path}.")
        if (path / "_delta_log").is_dir():
            from deltalake import DeltaTable

            # Its folder also holds the files of earlier versions.
            return self._typed(DeltaTable(path).to_pyarrow_dataset())
        files = [path] if path.is_file() else _visible_files(path)
        if parquet := [
            str(file) for file in files if _start_of(file).startswith(_PARQUET) or file.suffix == ".parquet"
        ]:
            base = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
            found = ds.dataset(parquet, format="parquet", **base)
            if len({tuple(sorted(part.physical_schema.names)) for part in found.get_fragments()}) > 1:
                raise InputError(f"The Parquet files in {path} have different columns. Keep only the vectors there.")
            return self._typed(found)
        files = [file for file in files if file == path or _TEXT_SUFFIXES & set(map(str.lower, file.suffixes))]
        if not files:
            raise InputError(f"{path} holds no Parquet, CSV or TSV file.")
        return chain.from_iterable(map(self._text, files))

    def _typed(self, dataset: ds.Dataset) -> Iterator[pa.RecordBatch]:
        self._require_few_rows(n_rows := dataset.count_rows())
        self.n_rows, header = n_rows, dataset.schema.names
        lists = [number for number, field in enumerate(dataset.schema) if numbers.is_list(field.type)]
        columns = self._find(header, self.place, lists)
        names = [header[number] for number in (columns.person, columns.date, *columns.vector)]
        scan = {"batch_size": _ROWS_PER_BATCH, "batch_readahead": 1, "fragment_readahead": 1}
        for batch in filter(len, dataset.to_batches(columns=names, **scan)):
            people, dates, *vector = batch.columns
            if len(vector) > 1:
                embedding = numbers.from_columns(vector, self.place)
            else:
                embedding = numbers.from_cells(vector[0], self.place)
            yield pa.record_batch([_ids(people), dates.cast(pa.string()), embedding, np.zeros(len(batch), bool)], ROWS)

    def _text(self, file: Path) -> Iterator[pa.RecordBatch]:
        place, start = str(file), _start_of(file)
        if not start:
            return
        if start.startswith(_OTHER_FORMATS):
            raise InputError(f"{place} is a workbook, an archive or a binary array. Save it as Parquet or CSV.")
        encoding = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        with io.TextIOWrapper(pa.input_stream(place), encoding, errors="replace") as stream:
            head, last = list(islice(stream, _HEAD_LINES)), deque[str](maxlen=_HEAD_LINES)
            layout = find_layout("".join(head), self._choice.known, place)
            columns = self._find(layout.preamble[-1], place)
            rows = (row for _, row in layout.rows(_remembered(chain(head, stream), last), place))
            size, above = min(_ROWS_PER_BATCH, _CELLS_PER_BATCH // len(layout.columns) + 1), list[list[str]]()
            while some := list(islice(rows, size)):
                above = above or some[:-1][:100]
                yield _from_text(some, layout, columns, place)
        if layout.is_cut_short("".join(last), above):
            raise InputError(cut_short(place))

    def _find(self, header: Iterable[str], place: str, lists: Iterable[int] = ()) -> Columns:
        columns = self._choice.find(names := [name.strip() for name in header], place, list(lists))
        vector = " to ".join(dict.fromkeys(names[columns.vector[end]] for end in (0, -1)))
        self.columns = f"{names[columns.person]}, {names[columns.date]} and {vector}"
        return columns

    def _require_few_rows(self, count: int) -> None:
        if count > MAX_ROWS:
            raise InputError(
                f"{self.place} has more than {MAX_ROWS:,} rows, the most that can be imported. "
                "Keep only the dates that you will ask about."
            )


def _table_of(frame: pd.DataFrame) -> pa.Table:
    try:
        return pa.Table.from_pandas(frame, preserve_index=any(frame.index.names))
    except (TypeError, ValueError):
        raise InputError(
            "The frame cannot be read. Give each column a name of its own and values of one type, none of them "
            "sparse, and each vector as a flat list or NumPy array."
        ) from None


def _from_text(rows: list[list[str]], layout: TextLayout, columns: Columns, place: str) -> pa.RecordBatch:
    width = len(layout.columns)
    if columns.vector == [width - 1]:
        # A list in the last column that nobody quoted.
        rows = [[*row[: width - 1], " ".join(row[width - 1 :])] for row in rows]
    # A cell beyond the header means a stray separator, which shifts the cells after it.
    is_malformed = [any(row[width:]) for row in rows]
    rows = [row + [""] * (width - len(row)) if len(row) < width else row for row in rows]
    cells = [row[number] for row in rows for number in columns.vector]
    if len(columns.vector) > 1:
        embedding = numbers.from_rows(cells, len(columns.vector), place, decimal_commas=layout.separator != ",")
    else:
        embedding = numbers.from_cells(pa.array(cells, pa.string()), place)
    people, dates = ([row[number] for row in rows] for number in (columns.person, columns.date))
    return pa.record_batch([_ids(pa.array(people)), dates, embedding, is_malformed], ROWS)


def _ids(column: pa.Array) -> pa.Array:
    if pa.types.is_signed_integer(column.type):
        return column.cast(pa.int64())
    # A float32 id must stay one, so that its lost digits are noticed.
    values = column.to_numpy(False) if pa.types.is_floating(column.type) else column.to_pylist()
    return pa.array(map(id_of, values), pa.int64())


def _visible_files(folder: Path) -> list[Path]:
    found = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return [file for file in found if not any(part.startswith(("_", ".")) for part in file.relative_to(folder).parts)]


def _start_of(file: Path) -> bytes:
    with pa.input_stream(str(file)) as stream:
        return stream.read(8)


def _remembered(lines: Iterable[str], last: deque[str]) -> Iterator[str]:
    for line in lines:
        last.append(line)
        yield line
