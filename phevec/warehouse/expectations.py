"""Check a table's declaration against its rows, with Great Expectations.

The library sees only one flag per row and rule, so no row's value can reach its results.
"""

import logging
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from phevec.warehouse.database import Database, Relation, from_spark_sql
from phevec.warehouse.table import Rule, Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_UNIQUE = "_key_count"


@dataclass(frozen=True)
class ExpectationResult:
    table_name: str
    expectation: str
    expectation_type: str
    success: bool
    n_rows: int
    n_unexpected: int


def rules_of(table: Table) -> list[Rule]:
    """Everything that the declaration says of each row."""
    rules = [
        Rule(f"{column.name} is not null", f"`{column.name}` IS NOT NULL")
        for column in table.columns
        if not column.nullable
    ]
    for column in table.columns:
        if column.values:
            listed = ", ".join(f"'{value}'" for value in column.values)
            rules.append(Rule(f"{column.name} is one of {', '.join(column.values)}", f"`{column.name}` IN ({listed})"))
    return [*rules, Rule(f"({', '.join(table.key)}) is unique", f"{_UNIQUE} = 1"), *table.rules]


def validate(db: Database, table: Table, rows: Relation, extra: Sequence[Rule] = ()) -> list[ExpectationResult]:
    """On pandas, where the library walks every value in Python. So rows with equal flags are first summed into one."""
    rules, key = [*rules_of(table), *extra], ", ".join(f'"{name}"' for name in table.key)
    hashes_differ = rows.aggregate(f"count(*) = count(DISTINCT hash({key}))").fetchall()[0][0]
    flags = rows.select(f"*, {from_spark_sql(_copies(table, hashes_differ))}")
    flags = flags.select(", ".join(map(from_spark_sql, _flags(rules))))
    frame = db.sql("SELECT count(*) AS n, * FROM {flags} GROUP BY ALL", flags=flags).to_arrow_table().to_pandas()
    counts = frame.pop("n")
    return _judge(table, rules, "pandas", frame.mul(counts, axis=0), int(counts.sum()))


def validate_on_spark(table: Table, frame: "DataFrame", extra: Sequence[Rule] = ()) -> list[ExpectationResult]:
    """For a table that is too large for one process."""
    from phevec.warehouse.key_hashes import hashes_differ

    rules = [*rules_of(table), *extra]
    flags = frame.selectExpr("*", _copies(table, hashes_differ(frame, table.key))).selectExpr(*_flags(rules))
    return _judge(table, rules, "spark", flags)


def _copies(table: Table, hashes_differ: bool) -> str:
    """Distinct hashes prove the keys distinct. A repeated one leaves it to the keys themselves."""
    key = ", ".join(f"`{name}`" for name in table.key)
    return f"{1 if hashes_differ else f'count(*) OVER (PARTITION BY {key})'} AS {_UNIQUE}"


def _flags(rules: Sequence[Rule]) -> list[str]:
    return [f"IF(NOT ({rule.condition}), 1Y, 0Y) AS rule_{number}" for number, rule in enumerate(rules)]


def _judge(
    table: Table, rules: Sequence[Rule], engine: str, flags: Any, n_rows: int | None = None
) -> list[ExpectationResult]:
    gx = great_expectations()
    # A sum is an aggregate, and Great Expectations computes all of a suite's aggregates in one pass.
    sums = {
        f"rule_{number}": gx.expectations.ExpectColumnSumToBeBetween(column=f"rule_{number}", min_value=0, max_value=0)
        for number in range(len(rules))
    }
    size = gx.expectations.ExpectTableRowCountToBeBetween(min_value=0 if table.may_be_empty else 1)
    with warnings.catch_warnings(action="ignore"):
        batch = _batch_definition(engine).get_batch({"dataframe": flags})
        results = batch.validate(gx.ExpectationSuite(table.name, [*sums.values(), size])).results
    if any("observed_value" not in result.result for result in results):
        # The library swallows the engine's error. Repeating the read raises it.
        if engine == "spark":
            flags.groupBy().sum().collect()
        raise RuntimeError(f"Great Expectations could not check {table.name}")
    by_column = {result.expectation_config.kwargs.get("column"): result for result in results}
    observed = {column: int(result.result["observed_value"] or 0) for column, result in by_column.items()}
    failed = {column for column, result in by_column.items() if not result.success}
    n_rows = observed[None] if n_rows is None else n_rows
    outcomes = [
        ExpectationResult(
            table.name, rule.statement, summed.expectation_type, column not in failed, n_rows, observed[column]
        )
        for rule, (column, summed) in zip(rules, sums.items(), strict=True)
        if n_rows  # the sum of no rows is undefined
    ]
    statement = "the rows can be counted" if table.may_be_empty else "there is at least one row"
    return [*outcomes, ExpectationResult(table.name, statement, size.expectation_type, None not in failed, n_rows, 0)]


def _batch_definition(engine: str) -> Any:
    context = great_expectations().get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    sources = context.data_sources
    source = sources.add_spark("warehouse", persist=False) if engine == "spark" else sources.add_pandas("warehouse")
    return source.add_dataframe_asset("flags").add_batch_definition_whole_dataframe("staged")


@cache
def great_expectations() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    # Its modules set their own levels, so only cutting the route to the root logger keeps them quiet.
    logging.getLogger("great_expectations").addHandler(logging.NullHandler())
    logging.getLogger("great_expectations").propagate = False
    with warnings.catch_warnings(action="ignore"):
        import great_expectations as gx

    return gx
