"""A request's rows as the build would have stored them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import pyarrow.compute as pc

from phevec.analytics.serving.package import Package
from phevec.code_spelling import LABS, LOCAL
from phevec.histories import UNKNOWN_TRAIT
from phevec.modeling.lineage import parents
from phevec.modeling.serving.request import Reader, Row
from phevec.modeling.vocabulary import Vocabulary
from phevec.units import unit_name
from phevec.warehouse.tables.build import MEASUREMENT_RANGE, PHECODE_MAP

_NEITHER_SEX = ("unknown", "unk", "un", "u", "other", "o", "x")
_FLAGS = {None: False} | dict.fromkeys(("true", "y", "1"), True) | dict.fromkeys(("false", "n", "0"), False)
_VISIT_KINDS = ("inpatient", "emergency", "emergency-inpatient")
_MOST_LISTED = 10


class Event(NamedTuple):
    day: date
    code: str
    value: float | None
    unit: str | None
    on_admission: bool


@dataclass(frozen=True)
class Patient:
    number: int
    """Their row, which stands in for a person_id."""
    index_date: date
    has_index_date: bool
    birth_date: date | None
    traits: dict[str, str]
    """Those that are given."""
    events: list[Event]
    """Up to the index date, as `code_event` has them."""
    observed_from: date | None
    visits: list[tuple[date, date, str]]
    """The first day, the last, and the kind."""
    has_visit_kinds: bool
    """Whether the request says which of them were emergencies."""
    cohorts: list[tuple[int, date, date]] | None
    """None where the request does not say."""
    notes: list[str]

    def lacks(self, columns: Iterable[str]) -> str | None:
        """Why nothing that reads these columns can be computed, if that is so."""
        given = {*self.traits, *(["birth_date"] if self.birth_date else [])}
        if not (missing := [name for name in columns if name not in given]):
            return None
        hint = f"; write {UNKNOWN_TRAIT} where the record has none" if missing != ["birth_date"] else ""
        return f"needs {' and '.join(missing)}{hint}"


class PatientReader:
    def __init__(self, vocabulary: Vocabulary, package: Package) -> None:
        self._reader, self._vocabulary, self._unbuilt = Reader(vocabulary), vocabulary, package.description.unbuilt
        links = package.tables[PHECODE_MAP.name]
        self._mapped = set(pc.binary_join_element_wise(links["vocabulary_id"], links["code"], ":").unique().to_pylist())
        self._ranges = dict(map(_range, package.tables[MEASUREMENT_RANGE.name].to_pylist()))
        for (test, unit), limits in sorted(self._ranges.items()):
            self._ranges.setdefault((test, unit_name(unit) or ""), limits)

    def read(self, row: Row) -> Patient:
        given, birth_date, observed_from = (row.day(name) for name in ("index_date", "birth_date", "observed_from"))
        index_date, events = given or date.today(), self._events(row)
        if birth_date and any(day.year < birth_date.year for day in (index_date, *(one.day for one in events))):
            raise row.refusal("has a code or an index_date from before the year of its birth_date. Check the dates.")
        traits = self._reader.traits(row)
        if traits.get("sex", "").lower() in _NEITHER_SEX:
            traits["sex"] = UNKNOWN_TRAIT
        elif traits.get("sex", "female") not in ("female", "male"):
            raise row.refusal("has a sex that cannot be read. Write female, male or unknown.")
        read = {at: one for at, one in enumerate(events) if one.code.partition(":")[0] not in self._unbuilt}
        known = {at: one for at, one in read.items() if one.day <= index_date}
        notes = [
            *_note("Left out, since the warehouse has no codes of their kind", set(range(len(events))) - read.keys()),
            *_note("Left out, since they follow the index date", read.keys() - known),
            *self._notes(known, traits),
        ]
        return Patient(
            row.number,
            index_date,
            given is not None,
            birth_date,
            traits,
            _once_a_day(known.values()),
            observed_from,
            _visits(row),
            row.cells.get("visit_kinds") is not None,
            _cohorts(row, index_date),
            notes,
        )

    def _events(self, row: Row) -> list[Event]:
        codes = self._reader.codes(row)
        values, units = self._reader.results(row, codes)
        written = [(unit or "").lower() for unit in row.beside("units")]
        lows, highs = row.numbers("range_lows"), row.numbers("range_highs")
        codes = list(map(self._with_level, codes, values, written, lows, highs))
        flags = [text and text.lower() for text in row.beside("on_admission")]
        if not _FLAGS.keys() >= set(flags):
            raise row.refusal("needs true, false or None for each code in on_admission.")
        return list(map(Event, row.known_days("dates"), codes, values, units, map(_FLAGS.__getitem__, flags)))

    def _with_level(self, code: str, value: float | None, unit: str, low: float | None, high: float | None) -> str:
        """A test that has none gets it as in a build: by its own range, or else by the warehouse's.

        A build keeps a range for each spelling of a unit, so that of the same spelling comes before an equal unit's.
        """
        if value is None or "." in code:
            return code
        if (low is None and high is None) or (low is not None and high is not None and low >= high):
            if not (limits := self._ranges.get((code, unit)) or self._ranges.get((code, unit_name(unit) or ""))):
                return code
            low, high = limits
        is_low, is_high = low is not None and value < low, high is not None and value > high
        return f"{code}.{'LOW' if is_low else 'HIGH' if is_high else 'NORMAL'}"

    def _notes(self, events: dict[int, Event], traits: dict[str, str]) -> list[str]:
        vocabulary = self._vocabulary
        read = {at: one for at, one in events.items() if one.code.partition(":")[0] not in vocabulary.ignored}
        strange = {at: one.code for at, one in read.items() if one.code not in vocabulary.stand_ins}
        unmapped = {at: one.code for at, one in events.items() if one.code not in self._mapped}
        return [
            *_note("Unknown to the model", (at for at in strange if vocabulary.reading(strange[at]) == "unknown")),
            *_note(
                "Without a phecode, though a shorter code has one, so they rule out no risk and make no case",
                (at for at, code in unmapped.items() if self._mapped.intersection(parents(code))),
            ),
            *_note(
                "Tests without a level, since there is no range for their unit. Give range_lows and range_highs",
                (at for at, one in read.items() if one.value is not None and "." not in one.code),
            ),
            *(
                f"The {name} is none that the model knows ({', '.join(vocabulary.levels[name])}), and is read as rare."
                for name, level in traits.items()
                if level not in (UNKNOWN_TRAIT, *vocabulary.levels[name])
                and {*vocabulary.levels[name]} - {UNKNOWN_TRAIT}
            ),
        ]


def _range(row: dict) -> tuple[tuple[str, str], tuple[float, float]]:
    """By test and unit. The table names a test without a concept in its unit, before the last space."""
    test, unit = str(row["concept_id"]), row["unit"]
    if unit.startswith(LOCAL):
        test, _, unit = unit.rpartition(" ") if " " in unit else (unit, "", "")
    return (f"{LABS}:{test.replace('.', '_')}", unit), (row["low"], row["high"])


def _note(text: str, positions: Iterable[int]) -> list[str]:
    found = sorted(positions)
    listed = ", ".join(map(str, found[:_MOST_LISTED])) + (", and more" if len(found) > _MOST_LISTED else "")
    return [f"{text}: the codes at positions {listed}."] if found else []


def _once_a_day(events: Iterable[Event]) -> list[Event]:
    """Of a test's numbers on one day and in one unit the lower median stays, and an event keeps its first unit."""
    kept: dict[tuple[date, str], Event] = {}
    series = defaultdict(list)
    for event in events:
        earlier = kept.get((event.day, event.code), event)
        kept[event.day, event.code] = Event(*event[:2], None, None, event.on_admission or earlier.on_admission)
        if event.value is not None:
            series[event.unit or "\U0010ffff", event.day, event.code.partition(".")[0]].append(event)
    for _, own in sorted(series.items(), reverse=True):
        median = sorted(own, key=lambda one: (one.value, one.code))[(len(own) - 1) // 2]
        kept[median.day, median.code] = median
    return list(kept.values())


def _intervals(row: Row, starts: str, ends: str, leader: str) -> list[tuple[date, date]]:
    """One without an end is still going on."""
    found = list(zip(row.known_days(starts, leader), (day or date.max for day in row.days(ends, leader)), strict=True))
    if any(end < start for start, end in found):
        raise row.refusal(f"has one of its {ends} before the one of its {starts}.")
    return found


def _visits(row: Row) -> list[tuple[date, date, str]]:
    intervals = _intervals(row, "admissions", "discharges", "admissions")
    kinds = [(text or "inpatient").lower() for text in row.beside("visit_kinds", "admissions")]
    if not set(kinds) <= set(_VISIT_KINDS):
        raise row.refusal(f"needs one of {', '.join(_VISIT_KINDS)} for each admission in visit_kinds.")
    return [(*days, kind) for days, kind in zip(intervals, kinds, strict=True)]


def _cohorts(row: Row, index_date: date) -> list[tuple[int, date, date]] | None:
    intervals = _intervals(row, "cohort_starts", "cohort_ends", "cohort_ids")
    if (ids := row.cells.get("cohort_ids")) is None:
        return None
    if not all(text and text.isdecimal() and len(text) < 10 for text in ids):
        raise row.refusal("needs whole numbers in cohort_ids, as in the view cohort_definition.")
    return [(int(text), *days) for text, days in zip(ids, intervals, strict=True) if days[0] <= index_date]
