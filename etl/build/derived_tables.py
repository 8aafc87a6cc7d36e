"""All that a build derives from coded rows, in one pass over each person's.

Codes travel as numbers, and the work is done by the `Histories` that models read, so the two cannot disagree.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.etl.build.chunks import Chunks, Materializer, Tables, by_bucket, map_batches
from phevec.etl.build.derivation_pass import COUNTS, FILES, OUTPUT, ChunkRows, CodeBook, derive_partition, sum_weeks
from phevec.etl.build.packing import PACKS
from phevec.histories import offsets_of
from phevec.warehouse.database import arrow_schema
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import CODE_WEEK

_CODE = ["vocabulary_id", "code"]
_Code = TypeVar("_Code", bound=tuple[str, str])


def numbered(codes: Iterable[_Code]) -> dict[_Code, int]:
    """In the order of their names."""
    return {code: number for number, code in enumerate(sorted(set(codes), key=":".join))}


@dataclass(frozen=True)
class DerivedTables:
    files: DataFrame
    """Among its rows are the `FILES` of the tables."""
    _codes: pd.DataFrame
    _book: CodeBook

    @classmethod
    def of(
        cls,
        chunks: Chunks,
        read: Callable[[Tables], ChunkRows],
        codes: Iterable[tuple[str, str]],
        links: pa.Table | None,
        tables: Sequence[Table],
        keep: Materializer,
    ) -> Self:
        """`read` runs on the executors. `codes` are `numbered`, and `links` are the rows of phecode_map."""
        known = pd.DataFrame(list(codes), columns=_CODE, dtype=object)
        known = known.assign(name=known["vocabulary_id"] + ":" + known["code"], number=np.arange(len(known)))
        linked = pd.DataFrame({"number": np.empty(0, int), "phecode": []})
        if links is not None:
            linked = links.select([*_CODE, "phecode"]).to_pandas().merge(known).sort_values("number")
        phecode, phecodes = pd.factorize(linked["phecode"], sort=True)
        book = CodeBook(
            codes=pa.table({name: pa.array(known[name], pa.string()) for name in _CODE}),
            names=pa.array(known["name"], pa.string()),
            phecodes=pa.array(list(phecodes), pa.string()),
            offsets=offsets_of(np.bincount(linked["number"], minlength=len(known))),
            phecode=phecode,
            test=pd.factorize(known["name"].str.replace(r"\..*", "", regex=True))[0],
        )
        schemas = {table.name: arrow_schema(table) for table in tables}
        return cls(
            keep(chunks.map(partial(derive_partition, book, schemas, chunks.n_buckets, read), OUTPUT)), known, book
        )

    @property
    def code_week_files(self) -> DataFrame:
        packs = by_bucket(self.files.where("bucket IS NOT NULL").select(*PACKS.names))
        return map_batches(packs, partial(sum_weeks, self._book.codes, arrow_schema(CODE_WEEK)), FILES)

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

    @property
    def outcomes(self) -> Counter[tuple[str, str]]:
        """The sums of `ChunkRows.outcomes`."""
        rows = self._tallies.dropna(subset="outcome")
        return Counter({(row.name, row.outcome): int(row.n) for row in rows.itertuples()})

    @cached_property
    def _tallies(self) -> pd.DataFrame:
        summed = self.files.where("n IS NOT NULL").groupBy(*COUNTS.names[:-1]).agg(F.sum("n").alias("n"))
        return summed.toArrow().to_pandas(integer_object_nulls=True)
