"""The code matrix and the yearly sequences, in one pass over the histories that models read."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.histories import LAST_AGE_WEEK, Histories

# A row is either a person's year or one batch's count of a code in a week, with the other kind's columns null.
_COLUMNS = {
    "person_id": (pa.int64(), "bigint"),
    "year": (pa.int32(), "int"),
    "codes": (pa.list_(pa.string()), "array<string>"),
    "n_cut": (pa.int32(), "int"),
    "token": (pa.string(), "string"),
    "age_week": (pa.int32(), "int"),
    "n": (pa.int64(), "bigint"),
}


def years_and_weeks(histories: DataFrame) -> DataFrame:
    """From `history_rows`. Compute it once, then take `year_sequences` and `code_weeks` of it."""
    return histories.mapInArrow(_summarise, ", ".join(f"{name} {kind}" for name, (_, kind) in _COLUMNS.items()))


def year_sequences(summary: DataFrame) -> DataFrame:
    return summary.where("token IS NULL").select("person_id", "year", "codes", "n_cut")


def code_weeks(summary: DataFrame) -> DataFrame:
    parts = F.split("token", ":", 2)
    return (
        summary.where("token IS NOT NULL")
        .groupBy("token", "age_week")
        .agg(F.sum("n").alias("n"))
        .select(parts[0].alias("vocabulary_id"), parts[1].alias("code"), "age_week", "n")
    )


def _summarise(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        histories = Histories.from_arrow(batch)
        sets = histories.year_sets()
        yield _batch(
            person_id=histories.person_id[sets.years.person],
            year=sets.years.year,
            codes=pa.ListArray.from_arrays(sets.offsets.astype(np.int32), histories.names.take(sets.token)),
            n_cut=sets.n_cut,
        )
        n_weeks = LAST_AGE_WEEK + 1
        cells, counts = np.unique(histories.token.astype(np.int64) * n_weeks + histories.age_week, return_counts=True)
        yield _batch(token=histories.names.take(cells // n_weeks), age_week=cells % n_weeks, n=counts)


def _batch(**columns: np.ndarray | pa.Array) -> pa.RecordBatch:
    length = len(next(iter(columns.values())))
    return pa.record_batch(
        {
            name: pa.array(columns[name], kind) if name in columns else pa.nulls(length, kind)
            for name, (kind, _) in _COLUMNS.items()
        }
    )
