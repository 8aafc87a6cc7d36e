"""The executors' part of `DerivedTables`: from a partition's coded rows, in order of person, to every derived row."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phevec.histories import Histories, event_order, offsets_of, run_starts, spans, year_of
from phevec.matrix_bounds import LAST_AGE_WEEK

WEEKS = LAST_AGE_WEEK + 1
SOURCES = 8

_ROWS_AT_ONCE = 100_000
_KEYS_HELD = 4_000_000
_COUNTS = pa.list_(pa.struct({"key": pa.int64(), "n": pa.int64()}))
_EVENT = pa.struct(
    {
        "event_date": pa.date32(),
        "number": pa.int32(),
        "value": pa.float64(),
        "unit": pa.string(),
        "on_admission": pa.bool_(),
    }
)
# A row is a person's, or else holds some of the partition's counts. Lists keep the rows few, and so cheap for Spark.
SCHEMA = pa.schema(
    {
        "person_id": pa.int64(),
        "events": pa.list_(_EVENT),
        "phecodes": pa.list_(pa.struct({"number": pa.int32(), "first_date": pa.date32(), "n_dates": pa.int32()})),
        "years": pa.list_(pa.struct({"year": pa.int32(), "codes": pa.list_(pa.string()), "n_cut": pa.int32()})),
        "weeks": _COUNTS,
        "tally": pa.string(),
        "counts": _COUNTS,
    }
)


class CodeBook(NamedTuple):
    """Code `i` is `names[i]`, and has the phecodes `phecode[offsets[i]:offsets[i + 1]]`. Names are in order."""

    names: pa.StringArray
    offsets: np.ndarray
    phecode: np.ndarray
    test: np.ndarray
    """Equal for the levels of one test."""


def derive_partition(book: CodeBook, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    keys: dict[str, list[np.ndarray]] = defaultdict(list)
    for rows in _whole_people(batches):
        histories, source, event = _distinct(rows, book.names)
        on_admission = np.bincount(event[rows["on_admission"].to_numpy()], minlength=len(source)) > 0
        yield _person_rows(histories, book, *_numbers(rows, event, histories, book), on_admission)
        token = histories.token.astype(np.int64)
        held = np.sort(histories.person * len(book.names) + token)
        found = {
            "weeks": token * WEEKS + histories.age_week,
            "source": source,
            "year": year_of(histories.day),
            "n_events": token,
            "n_people": held[run_starts(held)] % len(book.names),
        }
        for name, values in found.items():
            keys[name].append(values)
        if sum(map(len, keys["weeks"])) > _KEYS_HELD:
            yield from _counted(keys)
    yield from _counted(keys)


def _whole_people(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """A person's rows may run over many batches."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        person = batch["person_id"].to_numpy()
        complete = int(np.searchsorted(person, person[-1])) if len(person) else 0
        size += len(person)
        if size >= _ROWS_AT_ONCE and complete:
            yield pa.Table.from_batches([*held, batch.slice(0, complete)])
            held, size = [batch.slice(complete)], len(person) - complete
        else:
            held.append(batch)
    if size:
        yield pa.Table.from_batches(held)


def _distinct(rows: pa.Table, names: pa.StringArray) -> tuple[Histories, np.ndarray, np.ndarray]:
    """Also each event's source, which is the first of those that hold it, and each row's event."""
    person_id = rows["person_id"].to_numpy()
    birth, day, token, source = (
        rows[name].cast(pa.int32()).to_numpy() for name in ("birth_date", "event_date", "number", "source")
    )
    starts = run_starts(person_id)
    person = np.cumsum(starts) - 1
    order = event_order(person, day, token.astype(np.int64) * SOURCES + source)
    is_first, event = run_starts(person[order], day[order], token[order]), np.empty_like(order)
    event[order] = np.cumsum(is_first) - 1
    order = order[is_first]
    offsets = offsets_of(np.bincount(person[order]))
    histories = Histories(person_id[starts], birth[starts], {}, offsets, day[order], token[order], names)
    return histories, source[order], event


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


def _person_rows(histories: Histories, book: CodeBook, *details: np.ndarray | pa.Array) -> pa.RecordBatch:
    sets = histories.year_sets()
    codes = pa.ListArray.from_arrays(sets.offsets.astype(np.int32), histories.names.take(sets.token))
    person, *phecodes = _phecodes(histories, book)
    return _batch(
        person_id=pa.array(histories.person_id),
        events=_lists("events", histories.lengths, histories.day, histories.token, *details),
        phecodes=_lists("phecodes", np.bincount(person, minlength=len(histories)), *phecodes),
        years=_lists("years", np.bincount(sets.years.person), sets.years.year, codes, sets.n_cut),
    )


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


def _counted(keys: dict[str, list[np.ndarray]]) -> Iterator[pa.RecordBatch]:
    """Empties `keys`."""
    while keys:
        name, parts = keys.popitem()
        key, n = np.unique(np.concatenate(parts), return_counts=True)
        lengths = np.diff([*range(0, len(key), _ROWS_AT_ONCE), len(key)])
        counts = _lists("counts", lengths, key, n)
        yield _batch(weeks=counts) if name == "weeks" else _batch(counts=counts, tally=pa.array([name] * len(counts)))


def _lists(column: str, lengths: np.ndarray, *values: np.ndarray | pa.Array) -> pa.ListArray:
    fields = list(SCHEMA.field(column).type.value_type)
    arrays = [pa.array(value).cast(field.type) for value, field in zip(values, fields, strict=True)]
    return pa.ListArray.from_arrays(
        offsets_of(lengths).astype(np.int32), pa.StructArray.from_arrays(arrays, fields=fields)
    )


def _batch(**columns: pa.Array) -> pa.RecordBatch:
    length = len(next(iter(columns.values())))
    return pa.record_batch([columns.get(field.name, pa.nulls(length, field.type)) for field in SCHEMA], schema=SCHEMA)
