"""One chunk's tables on DuckDB, and the pieces of SQL that several of them share."""

from collections.abc import Mapping
from datetime import date

import duckdb
import pyarrow as pa

from phevec.etl.build import row_outcomes

_CONFIG: dict = {
    # Spark runs a task on each core, and no row may spill outside the warehouse.
    "threads": 1,
    "temp_directory": "",
    # Arrow's tables have no statistics to plan by, so each join is written with its smaller side on the right.
    "disabled_optimizers": "join_order,build_side_probe_side,join_filter_pushdown,compressed_materialization",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}


class Chunk:
    def __init__(self, tables: Mapping[str, pa.Table]) -> None:
        self._connection = duckdb.connect(config=_CONFIG)
        self._connection.execute("SET enable_progress_bar = false")
        self.add(**tables)

    def add(self, **tables: pa.Table) -> None:
        for name, rows in tables.items():
            self._connection.register(name, rows)

    def keep(self, name: str, query: str) -> None:
        """Compute `query` once. It may read the table that it replaces."""
        self._connection.execute(f"CREATE OR REPLACE TABLE {name} AS {query}")

    def rows(self, query: str) -> pa.Table:
        return self._connection.sql(query).to_arrow_table()


def first_that_holds(reasons: Mapping[str, str]) -> str:
    return f"CASE {' '.join(f'WHEN {condition} THEN {quoted(reason)}' for reason, condition in reasons.items())} END"


def first_per_person(rows: str, order: str) -> str:
    """Of a person's usable rows, all but the first in this `order` become duplicates."""
    rank = f"row_number() OVER (PARTITION BY person_id, outcome ORDER BY {order})"
    outcome = f"coalesce(outcome, {first_that_holds({row_outcomes.DUPLICATE: f'{rank} > 1'})})"
    return f"SELECT * REPLACE ({outcome} AS outcome) FROM ({rows})"


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def on_day(day: date) -> str:
    return f"DATE '{day.isoformat()}'"


def is_in_calendar(day: str) -> str:
    return f"{day} BETWEEN {on_day(date.min)} AND {on_day(date.max)}"


def is_later(day: str, as_of: date | None) -> str:
    return f"coalesce({day} > {on_day(as_of)}, false)" if as_of else "false"


def clipped(day: str, as_of: date | None) -> str:
    return f"if({is_later(day, as_of)}, {on_day(as_of)}, {day})" if as_of else day
