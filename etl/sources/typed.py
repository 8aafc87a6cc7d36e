"""Give a table's columns the types that the build expects, whatever they were stored as."""

import re
from collections.abc import Mapping, Sequence

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from phevec.errors import InputError
from phevec.etl.codes.forms import UNPADDED
from phevec.etl.settings import DateOrder
from phevec.etl.sources import dates
from phevec.etl.sources.source import MALFORMED, TablePart
from phevec.etl.sources.tables import CdmTable, Kind
from phevec.warehouse.table import literal

_SQL_TYPES = {"integer": "bigint", "date": "date", "text": "string", "code": "string", "number": "double"}
NULLS = ("", "NULL", "NA", "N/A", "NAN", "NONE", "\\N", "#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!")
_CALENDAR_TYPES = (T.DateType, T.TimestampType, T.TimestampNTZType)
_HEAD_ROWS = 1000
# R writes 100000 as 1e+05, where that is shorter than all its digits, and Java writes 1.0E7 without a plus. Both lose
# nothing. A spreadsheet's 1.23457E+11 and printf's 1.23457e+06 are rounded, and may name another person.
_EXACT_SCIENTIFIC = (
    r"^-?\d(?:(?:\.0+)?e\+\d\d|E\+0\d|(?:\.\d+)?[eE](?:[5-9]|1\d)"
    r"|\.\de\+0[6-9]|\.\d\de\+0[7-9]|\.\d{3}e\+0[89]|\.\d{4}e\+09|\.\d{1,4}e\+1\d)$"
)


def typed(part: TablePart, table: CdmTable, declared_order: DateOrder | None) -> DataFrame:
    """One column for each of the table's fields, null where it is absent or unreadable, and `MALFORMED`."""
    stored = {column.name: column.dataType for column in part.frame.schema}
    table.require_columns([name for name in stored if name != MALFORMED], part.place)
    text_dates = [
        [column for column in field.columns if column in stored and not isinstance(stored[column], _CALENDAR_TYPES)]
        for field in table.fields
        if field.kind == "date"
    ]
    order = _date_order(part, text_dates, declared_order) if any(text_dates) else None

    def read(column: str, kind: Kind) -> str:
        if kind != "date":
            return {"integer": _integer, "text": _text, "code": _code, "number": _number}[kind](column, stored[column])
        if isinstance(stored[column], _CALENDAR_TYPES):
            return f"CAST({column} AS date)"
        text = _date_text(column, stored[column])
        return dates.text_to_date(text, order, part.place, declared=declared_order is not None)

    expressions = []
    for field in table.fields:
        choices = [read(column, field.kind) for column in field.columns if column in stored]
        expressions.append(f"coalesce({', '.join([*choices, f'CAST(NULL AS {_SQL_TYPES[field.kind]})'])}) {field.name}")
    return part.frame.selectExpr(*expressions, f"{MALFORMED if MALFORMED in stored else 'false'} AS {MALFORMED}")


def no_rows(table: CdmTable) -> str:
    """SQL with the columns of `typed`, for a table that the CDM lacks."""
    columns = ", ".join(f"CAST(NULL AS {_SQL_TYPES[field.kind]}) AS {field.name}" for field in table.fields)
    return f"SELECT {columns}, false AS {MALFORMED} WHERE false"


def _trimmed(column: str) -> str:
    return f"btrim(CAST({column} AS string), ' \\t\\r\\n\\u00a0')"


def _integer(column: str, stored: T.DataType) -> str:
    if isinstance(stored, T.IntegralType):
        return f"CAST({column} AS bigint)"
    if isinstance(stored, T.DoubleType | T.FloatType):
        # From here on a float cannot tell neighbouring ids apart, so it may name the wrong person.
        exact = 2**53 if isinstance(stored, T.DoubleType) else 2**24
        return f"IF(abs({column}) < {exact} AND {column} % 1 = 0, try_cast({column} AS bigint), NULL)"
    text = _trimmed(column)
    return rf"""coalesce(
        try_cast(CAST({column} AS string) AS bigint),
        try_cast(regexp_replace({text}, r'\.0*$', '') AS bigint),
        try_cast(try_cast(regexp_extract({text}, r'{_EXACT_SCIENTIFIC}', 0) AS decimal(15, 0)) AS bigint))"""


def _number(column: str, stored: T.DataType) -> str:
    # 5,4 has a decimal comma. 1,200 could be either, and is left unread.
    text = rf"regexp_replace({_trimmed(column)}, r'^(-?\d+),(\d{{1,2}}|\d{{4,}})$|^(-?0),(\d+)$', '$1$3.$2$4')"
    number = f"try_cast({column if isinstance(stored, T.NumericType) else text} AS double)"
    return f"IF(abs({number}) < 1e300, {number}, NULL)"


def _text(column: str, stored: T.DataType) -> str:
    return f"IF(upper({_trimmed(column)}) IN ({', '.join(map(literal, NULLS))}), NULL, {_trimmed(column)})"


def _code(column: str, stored: T.DataType) -> str:
    if isinstance(stored, T.NumericType):
        # Stored as a number, 00845 and 845 are the same. Only five digits or a dot show that no zero was lost.
        whole = f"concat(IF({column} < 10000, '{UNPADDED}', ''), {_integer(column, stored)})"
        return rf"IF({column} % 1 = 0, {whole}, regexp_replace(CAST({column} AS string), r'0+$', ''))"
    # The rest of the cleaning is done once for each distinct value, not for each row.
    return f"trim(CAST({column} AS string))"


def _date_text(column: str, stored: T.DataType) -> str:
    return _trimmed(_integer(column, stored) if isinstance(stored, T.NumericType) else column)


def _date_order(part: TablePart, fields: list[list[str]], declared: DateOrder | None) -> DateOrder | None:
    """`fields` holds, for each date, the columns that may have it as text."""
    texts = [f"{_date_text(column, part.frame.schema[column].dataType)} AS {column}" for f in fields for column in f]
    values = part.frame.selectExpr(*texts)
    head = part.head if part.head is not None else values.limit(_HEAD_ROWS).toArrow().to_pydict()
    columns = _columns_in_use(head, fields)
    for column in columns:
        dates.require_calendar_dates(filter(None, head[column]), f"column {column} of {part.place}")
    if declared:
        return declared
    numbers = dates.leading_numbers(value for column in columns for value in head[column] if value)
    if numbers and not dates.shown_order(numbers, part.place):
        # A file sorted by date can start with nothing but days up to 12.
        every = values.selectExpr(f"explode(array({', '.join(columns)})) AS text")
        pairs = every.where(f"text RLIKE r'{dates.YEAR_LAST}'").selectExpr(
            f"regexp_replace(text, r'{dates.YEAR_LAST}', '$1/$2/2000')"
        )
        numbers = dates.leading_numbers(row[0] for row in pairs.distinct().collect())
    order = dates.shown_order(numbers, part.place)
    if order is None and any(first != second for first, second in numbers):
        raise InputError(dates.ambiguous_order(part.place))
    return order


def _columns_in_use(head: Mapping[str, Sequence[str | None]], fields: list[list[str]]) -> list[str]:
    """A datetime that a spreadsheet has mangled does no harm beside a sound date."""
    filled = {column for column, values in head.items() if any(re.search(r"\d", str(value)) for value in values)}
    return [column for field in fields for column in [column for column in field if column in filled][:1]]
