"""People's dated codes as flat arrays, and the yearly sets and week bins that derive from them.

The published tables, training and encoding all go through this module, so they cannot disagree.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from phevec.matrix_bounds import LAST_AGE_WEEK, MAX_YEAR_CODES

PEOPLE_PER_GROUP = 2048
"""Training reads this many at a time: one row group of its snapshot."""
TRAITS = ("sex", "race", "ethnicity", "deprivation")
UNKNOWN_TRAIT = "unknown"
_NO_DAY = np.iinfo(np.int32).min


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Boundaries of consecutive groups with these lengths."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start .. start + length`, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def run_starts(*keys: np.ndarray) -> np.ndarray:
    """True at each position where any of the sorted `keys` changes."""
    starts = np.zeros(len(keys[0]), dtype=bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of keys that are not negative. Sorting each with its position is several times as fast."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    return np.sort(keys.astype(np.int64) << bits | np.arange(len(keys))) & (1 << bits) - 1


def event_order(person: np.ndarray, day: np.ndarray, token: np.ndarray) -> np.ndarray:
    """The order by person, then day, then token."""
    within = (day.astype(np.int64) - day.min(initial=0)) * (int(token.max(initial=0)) + 1) + token
    span = int(within.max(initial=0)) + 1
    if span * (int(person.max(initial=0)) + 1) >= 2**63:
        return np.lexsort((within, person))
    # One key sorts several times faster than two, and fastest when events come nearly in order, as most do.
    return np.argsort(person * span + within, kind="stable")


def year_of(days: np.ndarray) -> np.ndarray:
    """Calendar year of days counted from 1970-01-01."""
    return (days.astype("datetime64[D]").astype("datetime64[Y]").astype(np.int64) + 1970).astype(np.int32)


@dataclass(frozen=True)
class Years:
    """The calendar years in which people have events, ordered by person and year."""

    person: np.ndarray
    """Position of the year's person in the histories."""
    year: np.ndarray
    start: np.ndarray
    """Position of the year's first event."""
    stop: np.ndarray
    """Position after the year's last event."""

    def __len__(self) -> int:
        return len(self.year)


@dataclass(frozen=True)
class YearSets:
    """The distinct tokens of each of `years`, in order of first date. Set `i` is `token[offsets[i]:offsets[i + 1]]`."""

    years: Years
    offsets: np.ndarray
    token: np.ndarray
    n_cut: np.ndarray


class FollowUp(NamedTuple):
    """When people were observed, and died. Only training sees it, to tell no event from no record."""

    death_day: np.ndarray
    """Infinite where there is no death."""
    start: np.ndarray
    """People by observation periods, filled up with periods that hold no day."""
    end: np.ndarray
    diagnoses_end: np.ndarray
    """The last day on which a diagnosis would have been recorded, whatever the periods say. Infinite if unknown."""
    deaths_end: np.ndarray

    @classmethod
    def from_arrow(cls, rows: pa.Table) -> Self:
        counts = pc.list_value_length(rows["periods"]).fill_null(0).to_numpy()
        is_real, periods = np.arange(max(counts.max(initial=0), 1)) < counts[:, None], pc.list_flatten(rows["periods"])
        start, end = np.ones(is_real.shape, np.int32), np.zeros(is_real.shape, np.int32)
        for days, name in ((start, "start_date"), (end, "end_date")):
            days[is_real] = pc.struct_field(periods, name).cast(pa.int32()).to_numpy()
        death_day, diagnoses_end, deaths_end = (
            rows[name].cast(pa.int32()).cast(pa.float64()).fill_null(np.inf).to_numpy()
            for name in ("death_date", "diagnoses_end", "deaths_end")
        )
        return cls(death_day, start, end, diagnoses_end, deaths_end)

    def observed_until(self, day: np.ndarray) -> np.ndarray:
        """The end of the period that holds each person's `day`, or else that day."""
        holds = (self.start <= day[:, None]) & (day[:, None] <= self.end)
        return np.where(holds, self.end, day[:, None]).max(axis=1)


class TestResults(NamedTuple):
    """The numbers of tests, in order of event. Tests that became one token on one day share an event."""

    event: np.ndarray
    """Position of the event that has the number."""
    test: np.ndarray
    """Index into `names`."""
    value: np.ndarray
    names: pa.StringArray
    """Each is a test without its level, a last `|`, and any unit: `LAB:3004410|8840`. A local test may hold a `|`."""

    @classmethod
    def from_arrow(cls, rows: pa.Table, codes: pa.DictionaryArray) -> Self:
        """`codes` are those of all events, in the order of the rows."""
        values = pc.list_flatten(rows["values"]).cast(pa.float32()).to_numpy()
        event = np.flatnonzero(np.isfinite(values))
        units = pc.list_flatten(rows["units"]).cast(pa.string()).take(event).fill_null("")
        units = units.combine_chunks().dictionary_encode()
        pairs = codes.indices.to_numpy()[event] * np.int64(len(units.dictionary)) + units.indices.to_numpy()
        distinct, pair = np.unique(pairs, return_inverse=True)
        code, unit = np.divmod(distinct, max(len(units.dictionary), 1))
        tests = pc.replace_substring_regex(codes.dictionary.take(code), r"\..*", "")
        named = pc.binary_join_element_wise(tests, units.dictionary.take(unit), "|")
        names = named.unique().sort()
        return cls(event, pc.index_in(named, names).to_numpy()[pair], values[event], names)

    def at(self, rows: np.ndarray, event: np.ndarray) -> Self:
        """These of the results, which now belong to these events."""
        return self._replace(event=event, test=self.test[rows], value=self.value[rows])


NO_RESULTS = TestResults(
    np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32), pa.nulls(0, pa.string())
)


@dataclass(frozen=True)
class Histories:
    """A batch of people. Person `i` has events `offsets[i]:offsets[i + 1]`, distinct and sorted by day and token.

    Days count from 1970-01-01. `token` indexes `names`, which are `VOCABULARY:CODE`.
    """

    person_id: np.ndarray
    birth_day: np.ndarray
    traits: dict[str, np.ndarray]
    """One array of strings for each of `TRAITS`."""
    offsets: np.ndarray
    day: np.ndarray
    token: np.ndarray
    names: pa.StringArray
    follow_up: FollowUp | None = None
    results: TestResults = NO_RESULTS
    index_day: np.ndarray | None = None
    """The day up to which each history is known. Read it through `now`."""

    @classmethod
    def from_arrow(cls, rows: pa.Table | pa.RecordBatch) -> Self:
        """From one row per person: person_id, birth_date, the traits, and the equally long lists dates and codes.

        A row may also have an index_date, and the lists values and units, which are null where a code has none.
        """
        rows = pa.table(rows)
        given = rows.column_names
        coded = pc.list_flatten(rows["codes"]).cast(pa.string()).combine_chunks().dictionary_encode()
        alphabetical = pc.sort_indices(coded.dictionary).to_numpy()
        unordered = cls(
            person_id=rows["person_id"].to_numpy(),
            birth_day=rows["birth_date"].cast(pa.int32()).to_numpy(),
            traits={name: rows[name].to_numpy() for name in TRAITS},
            offsets=offsets_of(pc.list_value_length(rows["codes"]).to_numpy()),
            day=pc.list_flatten(rows["dates"]).cast(pa.int32()).to_numpy(),
            token=np.argsort(alphabetical)[coded.indices.to_numpy()],
            names=coded.dictionary.take(alphabetical),
            follow_up=FollowUp.from_arrow(rows) if "periods" in given else None,
            results=TestResults.from_arrow(rows, coded) if "values" in given else NO_RESULTS,
            index_day=rows["index_date"].cast(pa.int32()).fill_null(_NO_DAY).to_numpy()
            if "index_date" in given
            else None,
        )
        events = unordered.person, unordered.day, unordered.token
        return unordered.with_events(*events, unordered.names, moved_to=np.arange(len(unordered.day)))

    def __len__(self) -> int:
        return len(self.person_id)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Events per person."""
        return np.diff(self.offsets)

    @cached_property
    def person(self) -> np.ndarray:
        """For each event, the position of its person."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def last_day(self) -> np.ndarray:
        """Each person's last event. Everyone must have one."""
        return self.day[self.offsets[1:] - 1]

    @property
    def now(self) -> np.ndarray:
        """The day from which each person is seen: their index date, or else their last event."""
        return self.last_day if self.index_day is None else np.maximum(self.index_day, self.last_day)

    @property
    def age_days(self) -> np.ndarray:
        """Age at each event. An event before an imputed birthday is at age zero."""
        return np.maximum(self.day - self.birth_day[self.person], 0)

    @property
    def age_week(self) -> np.ndarray:
        """Each event's bin of the code matrix."""
        return np.minimum(self.age_days // 7, LAST_AGE_WEEK)

    def with_events(
        self,
        person: np.ndarray,
        day: np.ndarray,
        token: np.ndarray,
        names: pa.StringArray,
        moved_to: np.ndarray | None = None,
    ) -> Self:
        """The same people with these events instead, given in any order.

        `moved_to` says which of them takes the place of each present event. Without it, the results are dropped.
        """
        order = event_order(person, day, token)
        is_first, results = run_starts(person[order], day[order], token[order]), NO_RESULTS
        if moved_to is not None and len(self.results.event):
            position = np.empty(len(order), np.int64)
            position[order] = np.cumsum(is_first) - 1
            event = position[moved_to[self.results.event]]
            rows = np.lexsort((self.results.value, event * len(self.results.names) + self.results.test))
            results = self.results.at(rows, event[rows])
        order = order[is_first]
        return replace(
            self,
            results=results,
            offsets=offsets_of(np.bincount(person[order], minlength=len(self))),
            day=day[order].astype(np.int32),
            token=token[order].astype(np.int32),
            names=names,
        )

    def take(self, people: np.ndarray, start: np.ndarray | None = None, stop: np.ndarray | None = None) -> Self:
        """The people at these positions, each with the events from position `start` to before `stop`, or all.

        A history that loses its end loses its index date too.
        """
        start = self.offsets[people] if start is None else start
        stop = self.offsets[people + 1] if stop is None else stop
        events, offsets = spans(start, stop - start), offsets_of(stop - start)
        results, index_day = self.results, self.index_day
        if len(results.event):
            first, end = np.searchsorted(results.event, start), np.searchsorted(results.event, stop)
            rows = spans(first, end - first)
            results = results.at(rows, results.event[rows] + np.repeat(offsets[:-1] - start, end - first))
        if index_day is not None:
            index_day = np.where(stop == self.offsets[people + 1], index_day[people], _NO_DAY)
        return replace(
            self,
            person_id=self.person_id[people],
            birth_day=self.birth_day[people],
            traits={name: values[people] for name, values in self.traits.items()},
            offsets=offsets,
            day=self.day[events],
            token=self.token[events],
            follow_up=self.follow_up and FollowUp(*(values[people] for values in self.follow_up)),
            results=results,
            index_day=index_day,
        )

    def only(self, kept: np.ndarray) -> Self:
        """The same people, with the events at which `kept` is true."""
        offsets = offsets_of(np.bincount(self.person[kept], minlength=len(self)))
        results = self.results
        if len(results.event):
            rows = np.flatnonzero(kept[results.event])
            results = results.at(rows, np.cumsum(kept)[results.event[rows]] - 1)
        return replace(self, offsets=offsets, day=self.day[kept], token=self.token[kept], results=results)

    @cached_property
    def years(self) -> Years:
        year = year_of(self.day)
        start = np.flatnonzero(run_starts(self.person, year))
        return Years(self.person[start], year[start], start, np.append(start, len(year))[1:])

    def year_sets(self, limit: int = MAX_YEAR_CODES) -> YearSets:
        """A longer year keeps its first `limit` tokens, so that a later event never displaces an earlier one."""
        years = self.years
        row = np.repeat(np.arange(len(years)), years.stop - years.start)
        first = np.sort(np.unique(row * len(self.names) + self.token, return_index=True)[1])
        distinct = np.bincount(row[first], minlength=len(years))
        kept = np.minimum(distinct, limit)
        token = self.token[first[spans(offsets_of(distinct)[:-1], kept)]]
        return YearSets(years, offsets_of(kept), token, distinct - kept)

    def through_each_year(self, events_per_batch: int = 2_000_000) -> Iterator[Self]:
        """For each of `years` in order, the person's history up to that year's end, in batches of bounded size."""
        years = self.years
        first = self.offsets[years.person]
        batch = np.cumsum(years.stop - first) // events_per_batch
        for rows in np.split(np.arange(len(years)), np.flatnonzero(run_starts(batch))[1:]):
            yield self.take(years.person[rows], stop=years.stop[rows])
