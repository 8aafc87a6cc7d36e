"""Check a table's declaration against its rows, with Great Expectations."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from phevec.histories import run_starts
from phevec.warehouse.table import Rule, Table

_UNIQUE = "_key_count"
_BUCKET_BITS = 10
_BATCHES_AT_ONCE = 200


@dataclass(frozen=True)
class Outcome:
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


def validate(table: Table, frame: DataFrame, extra: Sequence[Rule] = (), *, is_large: bool = False) -> list[Outcome]:
    """Great Expectations sees only one flag per row and rule, so no row's value can reach its results."""
    gx = _library()
    rules = [*rules_of(table), *extra]
    is_unique = is_large and _hashes_differ(frame, table.key)
    copies = F.lit(1) if is_unique else F.count("*").over(Window.partitionBy(*table.key))
    flags = frame.withColumn(_UNIQUE, copies).selectExpr(
        *(f"IF(NOT ({rule.condition}), 1, 0) AS rule_{number}" for number, rule in enumerate(rules))
    )
    # A sum is an aggregate, and Great Expectations computes all of a suite's aggregates in one pass.
    expectations = [
        gx.expectations.ExpectColumnSumToBeBetween(column=column, min_value=0, max_value=0) for column in flags.columns
    ]
    expectations.append(gx.expectations.ExpectTableRowCountToBeBetween(min_value=0 if table.may_be_empty else 1))
    results = {
        result.expectation_config.kwargs.get("column"): result for result in _run(table.name, flags, expectations)
    }
    counted = results[None]
    n_rows = int(counted.result["observed_value"])
    outcomes = [
        Outcome(
            table.name,
            rule.statement,
            results[column].expectation_config.type,
            bool(results[column].success),
            n_rows,
            int(results[column].result["observed_value"]),
        )
        for rule, column in zip(rules, flags.columns, strict=True)
        if n_rows  # the sum of no rows is undefined
    ]
    size = "the rows can be counted" if table.may_be_empty else "there is at least one row"
    return [*outcomes, Outcome(table.name, size, counted.expectation_config.type, bool(counted.success), n_rows, 0)]


def _hashes_differ(frame: DataFrame, key: Sequence[str]) -> bool:
    """Proves the keys distinct by shuffling eight bytes a row. A repeated hash leaves it to the keys themselves."""

    def repeats(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        hashes = np.sort(np.concatenate([np.empty(0, np.int64), *(batch[0].flatten().to_numpy() for batch in batches)]))
        yield pa.record_batch({"n": [int((hashes[1:] == hashes[:-1]).sum())]})

    def by_bucket(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        source = (batch[0].to_numpy() for batch in batches)
        while parts := list(islice(source, _BATCHES_AT_ONCE)):
            hashes = np.sort(np.concatenate(parts))
            bucket = hashes >> (64 - _BUCKET_BITS)
            starts = np.flatnonzero(run_starts(bucket))
            lists = pa.ListArray.from_arrays(np.append(starts, len(hashes)).astype(np.int32), hashes)
            yield pa.record_batch({"bucket": bucket[starts], "hashes": lists})

    # Spark pays for each row that it shuffles, so the hashes travel in lists.
    lists = frame.select(F.xxhash64(*key)).mapInArrow(by_bucket, "bucket bigint, hashes array<bigint>")
    counted = lists.repartition("bucket").select("hashes").mapInArrow(repeats, "n bigint")
    return not any(row.n for row in counted.collect())


def _run(name: str, flags: DataFrame, expectations: list[Any]) -> list[Any]:
    gx = _library()
    with warnings.catch_warnings(action="ignore"):
        context = gx.get_context(mode="ephemeral")
        context.variables.progress_bars = {"globally": False}
        asset = context.data_sources.add_spark("warehouse", persist=False).add_dataframe_asset(name)
        batch = asset.add_batch_definition_whole_dataframe("staged").get_batch({"dataframe": flags})
        results = batch.validate(gx.ExpectationSuite(name, expectations)).results
    if any("observed_value" not in result.result for result in results):
        # The library swallows Spark's error. Repeating the read raises it.
        flags.groupBy().sum().collect()
        raise RuntimeError(f"Great Expectations could not check {name}")
    return results


@cache
def _library() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    # Its modules set their own levels, so only cutting the route to the root logger keeps them quiet.
    logging.getLogger("great_expectations").addHandler(logging.NullHandler())
    logging.getLogger("great_expectations").propagate = False
    with warnings.catch_warnings(action="ignore"):
        import great_expectations

    return great_expectations
