"""All that a build derives from coded rows, after one shuffle by person and in one pass over each person's.

Codes travel as numbers, and the work is done by the `Histories` that models read, so the two cannot disagree.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from phevec.etl.build.derivation_pass import SCHEMA, WEEKS, CodeBook, derive_partition
from phevec.histories import offsets_of

Materializer = Callable[[DataFrame], DataFrame]
"""Computes a frame once and returns it for reuse."""

_CODE = ["vocabulary_id", "code"]
_DETAILS = ["value", "unit", "on_admission"]


@dataclass(frozen=True)
class DerivedTables:
    _rows: DataFrame
    _codes: pd.DataFrame
    _numbered: DataFrame
    _book: CodeBook
    _phecodes: list[str]

    @classmethod
    def of(
        cls,
        coded: DataFrame,
        codes: Iterable[tuple[str, str]],
        people: DataFrame,
        links: pa.Table | None,
        keep: Materializer,
    ) -> Self:
        """`coded` has the columns of code_event, with repeats, and each row's `source`, a small number.

        `codes` has at least its codes, once each, and `links` are the rows of phecode_map.
        """
        known = pd.DataFrame(list(codes), columns=_CODE, dtype=object)
        known = known.assign(name=known["vocabulary_id"] + ":" + known["code"]).sort_values("name", ignore_index=True)
        known["number"] = np.arange(len(known), dtype=np.int32)
        numbered = _from_driver(coded, known, "vocabulary_id string, code string, number int")
        linked = pd.DataFrame({"number": np.empty(0, int), "phecode": []})
        if links is not None:
            linked = links.select([*_CODE, "phecode"]).to_pandas().merge(known).sort_values("number")
        phecode, phecodes = pd.factorize(linked["phecode"], sort=True)
        offsets = offsets_of(np.bincount(linked["number"], minlength=len(known)))
        tests = pd.factorize(known["name"].str.replace(r"\..*", "", regex=True))[0]
        book = CodeBook(pa.array(known["name"], pa.string()), offsets, phecode, tests)
        by_person = (
            coded.join(numbered, _CODE)
            .select("person_id", "event_date", "number", "source", *_DETAILS)
            .repartition("person_id")
            .join(people.select("person_id", "birth_date"), "person_id")
            .sortWithinPartitions("person_id")
        )
        rows = keep(by_person.mapInArrow(partial(derive_partition, book), from_arrow_schema(SCHEMA)))
        return cls(rows, known, numbered, book, list(phecodes))

    @property
    def events(self) -> DataFrame:
        """The rows of code_event."""
        events = self._rows.select("person_id", F.inline("events"))
        return events.join(self._numbered, "number").select("person_id", "event_date", *_CODE, *_DETAILS)

    @property
    def person_phecodes(self) -> DataFrame:
        """One row per person and phecode. Two codes on one day count once."""
        names = pd.DataFrame({"number": np.arange(len(self._phecodes)), "phecode": self._phecodes})
        held = self._rows.select("person_id", F.inline("phecodes"))
        return held.join(_from_driver(held, names, "number int, phecode string"), "number").drop("number")

    @property
    def year_sequences(self) -> DataFrame:
        return self._rows.select("person_id", F.inline("years"))

    @property
    def code_weeks(self) -> DataFrame:
        cells = self._rows.select(F.inline("weeks")).groupBy("key").agg(F.sum("n").alias("n"))
        weeks = cells.selectExpr(f"int(key DIV {WEEKS}) AS number", f"int(key % {WEEKS}) AS age_week", "n")
        return weeks.join(self._numbered, "number").drop("number")

    @cached_property
    def codes(self) -> pd.DataFrame:
        """Each code that has an event, with its n_events and n_people, and whether it is `mapped` to a phecode."""
        counts = {
            name: self._codes["number"].map(self.tally(name)).fillna(0).astype(int) for name in ("n_events", "n_people")
        }
        return self._codes[_CODE].assign(**counts, mapped=np.diff(self._book.offsets) > 0).query("n_events > 0")

    def tally(self, name: str) -> dict[int, int]:
        """Events by `source` or by `year`; or by code, `n_events` or `n_people`."""
        rows = self._tallies[self._tallies["name"] == name].sort_values("key")
        return dict(zip(rows["key"].tolist(), rows["n"].tolist(), strict=True))

    @cached_property
    def _tallies(self) -> pd.DataFrame:
        tallies = self._rows.select(F.col("tally").alias("name"), F.inline("counts"))
        return tallies.groupBy("name", "key").agg(F.sum("n").alias("n")).toArrow().to_pandas()


def _from_driver(beside: DataFrame, rows: pd.DataFrame, schema: str) -> DataFrame:
    names = [field.split()[0] for field in schema.split(", ")]
    spark = beside.sparkSession
    made = spark.createDataFrame(pa.Table.from_pandas(rows[names], preserve_index=False) if len(rows) else [], schema)
    return F.broadcast(made.coalesce(1))
