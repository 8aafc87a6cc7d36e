"""The executors' part of `DerivedTables`: from each chunk's rows to the Parquet files of the tables, and counts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from phevec.etl.build.packing import PACKS, chunks_of, packed, unpacked
from phevec.histories import Histories, event_order, offsets_of, run_starts, spans
from phevec.matrix_bounds import LAST_AGE_WEEK

WEEKS = LAST_AGE_WEEK + 1
SOURCES = 8

FILES = pa.schema({"name": pa.string(), "file": pa.binary()})
COUNTS = pa.schema({"name": pa.string(), "outcome": pa.string(), "key": pa.int64(), "n": pa.int64()})
OUTPUT = pa.unify_schemas([FILES, COUNTS, PACKS])
"""A row is a file of the table `name`, or a count, or a pack of partial sums of the code matrix."""

_BYTES_PER_FILE = 32 * 2**20


class ChunkRows(NamedTuple):
    people: pa.Table
    """In order of person_id."""
    coded: pa.Table
    """Theirs: person_id, event_date, the code's `number`, source, value, unit and on_admission. An event may repeat."""
    visits: pa.Table | None = None
    periods: pa.Table | None = None
    """None where they are to follow from the events."""
    outcomes: pa.Table | None = None
    """Some columns of `COUNTS`."""


class CodeBook(NamedTuple):
    """Code `i` has the phecodes `phecodes[phecode[offsets[i]:offsets[i + 1]]]`."""

    codes: pa.Table
    """vocabulary_id and code."""
    names: pa.StringArray
    """`VOCABULARY:CODE`, in order."""
    phecodes: pa.StringArray
    offsets: np.ndarray
    phecode: np.ndarray
    test: np.ndarray
    """Equal for the levels of one test."""


def derive_partition(
    book: CodeBook,
    schemas: Mapping[str, pa.Schema],
    n_buckets: int,
    read: Callable[[Any], ChunkRows],
    chunks: Iterable[Any],
) -> Iterator[pa.RecordBatch]:
    """Rows of `OUTPUT`, with the files of the tables that have a schema."""
    files, counts = _Files(schemas), [COUNTS.empty_table()]
    for chunk in chunks:
        rows = read(chunk)
        tables, keys = derive(book, rows)
        yield from map(_as_output, files.add(tables))
        counts += [] if rows.outcomes is None else [rows.outcomes]
        for name, values in keys.items():
            counted = pa.table(np.unique(values.astype(np.int64), return_counts=True), names=["key", "n"])
            if name == "weeks":
                yield from map(_as_output, packed(name, n_buckets, counted.to_batches()))
            else:
                counts.append(counted.append_column("name", pa.repeat(name, len(counted))))
    yield from map(_as_output, files.closed())
    yield from map(_as_output, _summed(pa.concat_tables(counts, promote_options="default")).to_batches())


def sum_weeks(codes: pa.Table, schema: pa.Schema, packs: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The `FILES` of code_week, from the packs of `derive_partition` in order of bucket."""
    files = _Files({"code_week": schema})
    for chunk in chunks_of(packs):
        cells = _summed(unpacked(pack.content for pack in chunk))
        order = np.argsort(cells["key"].to_numpy())
        number, week = np.divmod(cells["key"].to_numpy()[order], WEEKS)
        yield from files.add({"code_week": _table(codes.take(number), age_week=week, n=cells["n"].take(order))})
    yield from files.closed()


def derive(book: CodeBook, rows: ChunkRows) -> tuple[dict[str, pa.Table | None], dict[str, np.ndarray]]:
    """A chunk's rows of each table, and for each tally the keys that it counts."""
    tables = {"person": rows.people, "visit": rows.visits, "observation_period": rows.periods}
    if not len(rows.coded):
        return tables, {}
    histories, source, event = _distinct(rows, book.names)
    ids, token = histories.person_id, histories.token.astype(np.int64)
    value, unit = _numbers(rows.coded, event, histories, book)
    tables["code_event"] = _table(
        book.codes.take(token),
        person_id=ids[histories.person],
        event_date=histories.day,
        value=value,
        unit=unit,
        on_admission=np.bincount(event[rows.coded["on_admission"].to_numpy()], minlength=len(source)) > 0,
    )
    person, phecode, first, n_dates = _phecodes(histories, book)
    tables["person_phecode"] = pa.table(
        {"person_id": ids[person], "phecode": book.phecodes.take(phecode), "first_date": first, "n_dates": n_dates}
    )
    sets = histories.year_sets()
    codes = pa.ListArray.from_arrays(sets.offsets.astype(np.int32), histories.names.take(sets.token))
    tables["person_year_sequence"] = pa.table(
        {"person_id": ids[sets.years.person], "year": sets.years.year, "codes": codes, "n_cut": sets.n_cut}
    )
    if rows.periods is None:
        tables["observation_period"] = _periods_from_events(histories)
    held = np.sort(histories.person * len(book.names) + token)
    return tables, {
        "weeks": token * WEEKS + histories.age_week,
        "source": source,
        "year": np.repeat(sets.years.year, sets.years.stop - sets.years.start),
        "n_events": token,
        "n_people": held[run_starts(held)] % len(book.names),
    }


def _distinct(rows: ChunkRows, names: pa.StringArray) -> tuple[Histories, np.ndarray, np.ndarray]:
    """Also each event's source, which is the first of those that hold it, and each row's event."""
    ids, birth = rows.people["person_id"].to_numpy(), rows.people["birth_date"].cast(pa.int32()).to_numpy()
    day, token, source = (rows.coded[name].cast(pa.int32()).to_numpy() for name in ("event_date", "number", "source"))
    person = pc.index_in(rows.coded["person_id"], rows.people["person_id"]).to_numpy().astype(np.int64)
    order = event_order(person, day, token.astype(np.int64) * SOURCES + source)
    is_first, event = run_starts(person[order], day[order], token[order]), np.empty_like(order)
    event[order] = np.cumsum(is_first) - 1
    order = order[is_first]
    offsets = offsets_of(np.bincount(person[order], minlength=len(ids)))
    return Histories(ids, birth, {}, offsets, day[order], token[order], names), source[order], event


def _numbers(rows: pa.Table, event: np.ndarray, histories: Histories, book: CodeBook) -> tuple[pa.Array, pa.Array]:
    """Each event's value and unit.

    Of a test's numbers on one day and in one unit, the lower median stays, with the event of its own level.
    An event that several units reach keeps the first by name.
    """
    numbered = np.flatnonzero(rows["value"].is_valid().to_numpy())
    values, units = (rows[name].take(numbered).combine_chunks() for name in ("value", "unit"))
    own, unit = event[numbered], pc.rank(units, tiebreaker="dense").to_numpy()
    keys = histories.person[own], histories.day[own], book.test[histories.token[own]], unit
    order = np.lexsort((own, values.to_numpy(), *reversed(keys)))
    first = np.flatnonzero(run_starts(*(key[order] for key in keys)))
    medians = order[first + (np.diff(first, append=len(order)) - 1) // 2]
    events, kept = np.unique(own[medians], return_index=True)
    chosen = np.full(len(histories.day), -1)
    chosen[events] = medians[kept]
    positions = pa.array(chosen, mask=chosen < 0)
    return values.take(positions), units.take(positions)


def _phecodes(histories: Histories, book: CodeBook) -> tuple[np.ndarray, ...]:
    """For each person and phecode: both, the first day, and the number of days."""
    starts = book.offsets[histories.token]
    counts = book.offsets[histories.token + 1] - starts
    earliest = histories.day.min()
    n_phecodes, n_days = int(book.phecode.max(initial=0)) + 1, int(histories.day.max() - earliest) + 1
    pair = np.repeat(histories.person, counts) * n_phecodes + book.phecode[spans(starts, counts)]
    dated = np.sort(pair * n_days + np.repeat(histories.day - earliest, counts))
    pair, day = np.divmod(dated[run_starts(dated)], n_days)
    first = np.flatnonzero(run_starts(pair))
    return (
        *np.divmod(pair[first], n_phecodes),
        (day[first] + earliest).astype(np.int32),
        np.diff(first, append=len(pair)),
    )


def _periods_from_events(histories: Histories) -> pa.Table:
    with_events = histories.take(np.flatnonzero(histories.lengths))
    return pa.table(
        {
            "person_id": with_events.person_id,
            "start_date": with_events.day[with_events.offsets[:-1]],
            "end_date": with_events.last_day,
            "derived": np.ones(len(with_events), bool),
        }
    )


class _Files:
    """Parquet files in the making, in memory. They leave as rows of `FILES`, so that only Spark writes anywhere."""

    def __init__(self, schemas: Mapping[str, pa.Schema]) -> None:
        self._schemas = schemas
        self._open: dict[str, tuple[pa.BufferOutputStream, pq.ParquetWriter]] = {}

    def add(self, tables: Mapping[str, pa.Table | None]) -> Iterator[pa.RecordBatch]:
        for name, schema in self._schemas.items():
            if rows := tables.get(name):
                if name not in self._open:
                    content = pa.BufferOutputStream()
                    self._open[name] = content, pq.ParquetWriter(content, schema, store_schema=False)
                content, writer = self._open[name]
                writer.write_table(rows.select(schema.names).cast(schema))
                if content.tell() >= _BYTES_PER_FILE:
                    yield self._close(name)

    def closed(self) -> Iterator[pa.RecordBatch]:
        return map(self._close, list(self._open))

    def _close(self, name: str) -> pa.RecordBatch:
        content, writer = self._open.pop(name)
        writer.close()
        return pa.record_batch([[name], [content.getvalue().to_pybytes()]], schema=FILES)


def _summed(counts: pa.Table) -> pa.Table:
    keys = [name for name in counts.column_names if name != "n"]
    return counts.group_by(keys, use_threads=False).aggregate([("n", "sum")]).rename_columns({"n_sum": "n"})


def _table(rows: pa.Table, **more: Any) -> pa.Table:
    return pa.table({**dict(zip(rows.column_names, rows.columns, strict=True)), **more})


def _as_output(rows: pa.RecordBatch) -> pa.RecordBatch:
    given = rows.column_names
    columns = [rows[field.name] if field.name in given else pa.nulls(len(rows), field.type) for field in OUTPUT]
    return pa.record_batch(columns, schema=OUTPUT)
