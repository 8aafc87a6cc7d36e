"""A query's result as rows of text, which are the same from either engine."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from phevec.query.translation import values
from phevec.query.translation.queries import Translated
from phevec.query.translation.text import as_json_object, as_text

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_ROWS_PER_BATCH = 2048
_BATCHES_HELD = 10
_KEEP_NULLS = {"ignoreNullFields": "false"}


class Heading(NamedTuple):
    name: str
    is_number: bool
    is_text: bool


class PrintedRows(NamedTuple):
    headings: list[Heading]
    rows: Iterator[Sequence[str | None]]
    """With `as_json`, each has one cell, which is an object."""


def from_duckdb(result: Translated, *, as_json: bool = False, limit: int | None = None) -> PrintedRows:
    """Any error of the query is raised before the first row is given, so that Spark can still take over."""
    columns = result.columns
    relation = result.relation(*([as_json_object(columns)] if as_json else map(as_text, columns)))
    relation = relation if limit is None else relation.limit(limit)
    stream = relation.to_arrow_reader(_ROWS_PER_BATCH)
    batches = list(islice(stream, _BATCHES_HELD))
    if len(batches) == _BATCHES_HELD:
        # Too long to hold: run it to its end, and then again for the reader.
        for _ in stream:
            pass
        batches = relation.to_arrow_reader(_ROWS_PER_BATCH)
    rows = (zip(*(column.to_pylist() for column in batch.columns), strict=True) for batch in batches)
    headings = [Heading(column.name, column.type in values.NUMBERS, column.type == values.STRING) for column in columns]
    return PrintedRows(headings, chain.from_iterable(rows))


def from_spark(result: "DataFrame", *, as_json: bool = False, limit: int | None = None) -> PrintedRows:
    from pyspark.sql import functions as F
    from pyspark.sql import types as T

    # Two columns may have one name.
    numbered = result.toDF(*(f"column_{place}" for place in range(len(result.columns))))
    cells, headings = [], []
    for column, field in zip(map(F.col, numbered.columns), result.schema, strict=True):
        kind = field.dataType
        headings.append(Heading(field.name, isinstance(kind, T.NumericType), isinstance(kind, T.StringType)))
        if as_json:
            cells.append(column.alias(field.name))
        elif isinstance(kind, T.ArrayType | T.MapType | T.StructType):
            cells.append(F.to_json(column, _KEEP_NULLS))
        else:
            cells.append(F.hex(column) if isinstance(kind, T.BinaryType) else column.cast("string"))

    def rows() -> Iterator[Sequence[str | None]]:
        texts = numbered.select(*([F.to_json(F.struct(*cells), _KEEP_NULLS)] if as_json else cells))
        yield from texts.toLocalIterator() if limit is None else texts.limit(limit).collect()

    return PrintedRows(headings, rows())
