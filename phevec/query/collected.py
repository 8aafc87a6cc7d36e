"""A query's whole result in memory, from either engine."""

from typing import TYPE_CHECKING

from phevec.errors import require_at_most
from phevec.query.session import QuerySession
from phevec.query.statements import Script
from phevec.query.translation.queries import Translated

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from pyspark.sql import DataFrame

MAX_ROWS = 10_000_000


def to_pandas(session: QuerySession, script: Script) -> "pd.DataFrame":
    """The last statement's rows, in the query's order."""
    for statement in script.statements:
        with session.explaining():
            rows = session.answer(statement, script.parameters, _from_duckdb, _from_spark)
    require_at_most(rows.num_rows, MAX_ROWS, "rows", "Ask for fewer, or stream them with `phevec sql --format csv`.")
    return rows.to_pandas()


def _from_duckdb(result: Translated) -> "pa.Table":
    rows = result.relation().limit(MAX_ROWS + 1).to_arrow_table()
    return rows.rename_columns([column.name for column in result.columns])


def _from_spark(result: "DataFrame") -> "pa.Table":
    return result.limit(MAX_ROWS + 1).toArrow()
