"""Read delimited text files that share a layout."""

import re
from collections.abc import Sequence

from pyspark.sql import DataFrame, SparkSession

from phevec.etl.sources.refusal import refuse
from phevec.etl.sources.source import MALFORMED
from phevec.etl.sources.text_table import TextLayout, cut_short, unclosed_quote
from phevec.warehouse.table import literal


def read_text(
    spark: SparkSession,
    urls: Sequence[str],
    layout: TextLayout,
    place: str,
    *,
    encoding: str,
    multiline: bool,
    whole_rows: bool,
) -> DataFrame:
    """Every row but titles, headers and empty ones. Columns are taken by position, so no shard's values can swap.

    With `whole_rows`, a row that lacks cells is refused.
    """
    names = [f"`{name}`" for name in layout.columns]
    # Spark splits a file into lines before it decodes them, which only works where a line end is one byte.
    multiline = (multiline and layout.quoted) or encoding.startswith(("utf-16", "utf-32"))
    reader = spark.read.options(
        sep=layout.separator,
        header=True,
        encoding=re.sub(r"-([bl]e)$", r"\1", encoding),
        quote='"' if layout.quoted else "",
        escape='"',
        multiLine=multiline,
        columnPruning=False,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        mode="PERMISSIVE",
        columnNameOfCorruptRecord="_irregular",
    )
    if multiline:
        # Left to itself Spark takes the first line's ending for all, and joins the rows that end otherwise.
        reader = reader.option("lineSep", layout.line_end)
    rows = reader.csv(list(urls), schema=", ".join(f"{name} string" for name in [*names, "_irregular"]))
    whole_row = f"concat_ws('', {', '.join(names)})"
    separator = f"r'{re.escape(layout.separator)}'"
    unquoted = """regexp_replace(_irregular, '"[^"]*"', '')""" if layout.quoted else "_irregular"
    # A short row only lacks its last cells. A long one holds a stray separator, which shifts the cells after it.
    malformed = f"coalesce(regexp_count({unquoted}, {separator}) >= {len(names)}, false)"
    if multiline:
        # A note may well have line breaks and commas, but not a line that starts like a row of this table.
        holds_a_row = f"contains({whole_row}, '\\n') AND regexp_count({whole_row}, {separator}) >= {len(names) - 1}"
        starts_like_one = rf"{whole_row} RLIKE r'\n-?[\d.]+{re.escape(layout.separator)}'"
        swallowed = f"{holds_a_row} AND (_irregular IS NOT NULL OR {starts_like_one})"
        rows = rows.where(f"IF({swallowed}, {refuse(unclosed_quote(place))}, true)")
    is_data = f"{whole_row} NOT IN ({', '.join(map(literal, _not_data(layout)))})"
    if whole_rows:
        is_short = f"regexp_count({unquoted}, {separator}) BETWEEN 1 AND {len(names) - 2}"
        is_data = f"IF({is_data}, IF({is_short}, {refuse(cut_short(place))}, true), false)"
    return rows.where(is_data).selectExpr(*names, f"{malformed} AS {MALFORMED}")


def _not_data(layout: TextLayout) -> list[str]:
    """Spark cannot skip lines by number, so those above the data are known by their text."""
    lines = [cells[: len(layout.columns)] for cells in layout.preamble]
    return sorted({"", *("".join(cells) for cells in lines), *("".join(map(str.strip, cells)) for cells in lines)})
