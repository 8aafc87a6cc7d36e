"""From histories to the Parquet files of the vector tables, on Spark's executors or on this process's threads."""

from collections.abc import Iterable, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from phevec.modeling.model import Model
from phevec.modeling.serving.embedding_tables import person_rows, tables_of
from phevec.modeling.serving.history_hash import hashed_batch
from phevec.warehouse.table import Table

VectorFile = tuple[str, bytes]
"""A table's name, and one of its files."""
EARLIER_HASH = "earlier_hash"
"""The `history_hash` of a person's stored vector, if they have one."""

_ROWS_PER_FILE = 131_072
_ROWS_PER_GROUP = 32_768


def encoded_files(model: Model, build_id: str, histories: Iterable[pa.RecordBatch]) -> Iterator[VectorFile]:
    """The vectors of everyone whose history does not have their `EARLIER_HASH`."""
    by_person, by_year = tables_of(model)
    held: dict[Table, list[pa.RecordBatch]] = {by_person: [], by_year: []}
    for rows in person_rows(model, {"build_id": build_id}, map(_changed, histories)):
        held[by_person if rows["year"].null_count else by_year].append(rows)
        if sum(map(len, held[by_year])) >= _ROWS_PER_FILE:
            yield from _emptied(held)
    yield from _emptied(held)


def vector_file(table: Table, *batches: pa.RecordBatch) -> VectorFile:
    """Trying a dictionary on a vector's numbers takes longer than writing them. Half of `timeline`'s are zero."""
    rows = pa.Table.from_batches(batches).select([name for name in table.names if name not in table.partition])
    plain, content = (
        [field.name for field in rows.schema if not pa.types.is_nested(field.type)],
        pa.BufferOutputStream(),
    )
    pq.write_table(
        rows,
        content,
        row_group_size=_ROWS_PER_GROUP,
        compression="zstd",
        use_dictionary=[*plain, "features.key_value.key"],
        write_statistics=plain,
    )
    return table.name, content.getvalue().to_pybytes()


def _changed(histories: pa.RecordBatch) -> pa.RecordBatch:
    hashed = hashed_batch(histories)
    if EARLIER_HASH not in hashed.schema.names:
        return hashed
    return hashed.filter(pc.not_equal(hashed["history_hash"], hashed[EARLIER_HASH]).fill_null(True))


def _emptied(held: Mapping[Table, list[pa.RecordBatch]]) -> Iterator[VectorFile]:
    for table, batches in held.items():
        if batches:
            yield vector_file(table, *batches)
            batches.clear()
