import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from xxhash import xxh64_intdigest

from phevec.errors import InputError
from phevec.query import balanced_matching, greedy_matching
from phevec.warehouse.tables import TABLES

COLUMNS = "case_id, index_date, rank, control_id, similarity, unmatched"
VISITS = {"inpatient": "admissions", "emergency": "emergency visits", "outpatient": "outpatient visits"}
PHECODES = ("250.1", "272", "296", "428", "495")
FLAGS = (*PHECODES, "Asian", "White", "female", "male")


@dataclass
class Person:
    id: int
    sex: str
    born: int
    death: date | None
    periods: list
    vectors: list
    """Each is (the date of its last event, the vector), a year apart or more."""
    entry: date | None
    first_code: date | None = None
    """Of the phecode 250.2."""
    race: str = "unknown"
    phecodes: dict | None = None
    """The first date of each. By default, two people in three have had 401 all along."""
    visits: list = field(default_factory=list)
    """Each is (start, end, kind)."""

    @property
    def birth(self):
        return date(self.born, 7, 1)

    def period_on(self, day):
        alive = not self.death or day <= self.death
        return next((start for start, end in self.periods if alive and start <= day <= end), None)

    def may_be_control_on(self, day):
        return self.period_on(day) and all(since is None or since > day for since in (self.entry, self.first_code))

    def covariates_on(self, day):
        """What was known before it."""
        admitted = [start for start, end, kind in self.visits if kind == "inpatient" and start < day <= end]
        held = [code for code, first in self.phecodes.items() if first < min([day, *admitted]) and code != "250.1"]
        recent = Counter(kind for start, _, kind in self.visits if 1 <= (day - start).days <= 365)
        return {
            "age": (day - self.birth).days,
            "prior observation": (day - self.period_on(day)).days,
            "phecodes": len(held),
            **{name: recent[kind] for kind, name in VISITS.items()},
            **{flag: int(flag in (*held, self.race, self.sex)) for flag in FLAGS},
        }

    def vector_on(self, day):
        return next(((seen, vector) for seen, vector in reversed(self.vectors) if seen.year < day.year), None)

    def fault_on(self, day, max_gap_days):
        if not any(start <= day <= end for start, end in self.periods) or (self.death and self.death < day):
            return "not observed at the index date"
        if self.vector_on(day) is None:
            return "no vector before the index date"
        return "no recent vector" if (day - self.vector_on(day)[0]).days > max_gap_days else None


def random_people(count, case_share):
    rng = np.random.default_rng(1)
    # No two cases enter on one day, so the order of their turns is known.
    entries = iter(rng.permutation(1800))

    def day(low, high):
        return date(2010, 1, 1) + timedelta(int(rng.integers(low, high)))

    return [
        Person(
            id=number - 50,
            sex=("female", "male")[number % 2],
            born=int(rng.integers(1950, 1960)),
            death=day(0, 2200) if rng.random() < 0.1 else None,
            periods=[(day(0, 400), day(800, 1000)), (day(1001, 1100), day(1700, 2400))],
            vectors=[
                (date(year, int(rng.integers(1, 13)), 1), rng.normal(size=4).astype(np.float32).astype(float))
                for year in range(2009, 2016)
                if rng.random() < 0.7
            ],
            entry=date(2010, 6, 1) + timedelta(int(next(entries))) if rng.random() < case_share else None,
        )
        for number in range(count)
    ]


def with_records(people):
    """Cases have more of everything. A case enters a year after its first code."""
    rng = np.random.default_rng(2)

    def days(count):
        return [date(2010, 1, 1) + timedelta(int(day)) for day in rng.choice(2000, count, replace=False)]

    def recorded(person):
        starts = days(rng.poisson(14 if person.entry else 7))
        visits = [(day, day + timedelta(90), str(rng.choice(list(VISITS)))) for day in sorted(starts)]
        # Stays do not overlap.
        visits = [one for one, after in pairwise(visits) if one[2] != "inpatient" or one[1] < after[0]]
        held = [code for code in PHECODES if rng.random() < (0.8 if person.entry else 0.5)]
        return replace(
            person,
            race="Asian" if rng.random() < (0.5 if person.entry else 0.3) else "White",
            phecodes=dict(zip(held, days(len(held)), strict=True)),
            visits=visits,
            first_code=person.entry and person.entry - timedelta(365),
        )

    return list(map(recorded, people))


def load(engines, people, origin="query", phecode=None):
    tables = defaultdict(list)
    tables["phecode"] = [{"phecode": c, "name": f"Name of {c}", "family": c[:3]} for c in ("250.2", "401", *PHECODES)]
    tables["visit"] = [
        {"person_id": -99, "start_date": date(2010, 1, 1), "end_date": date(2010, 1, 1), "kind": "other"}
    ]
    tables["cohort_definition"] = [
        {"cohort_definition_id": 7, "origin": origin, "phecode": phecode},
        {"cohort_definition_id": 8, "origin": "template phecode_cases", "phecode": "401"},
    ]
    for p in people:
        tables["person"].append(
            {"person_id": p.id, "sex": p.sex, "year_of_birth": p.born, "birth_date": p.birth, "death_date": p.death}
            | {"race": p.race, "ethnicity": "unknown", "deprivation": "unknown"}
        )
        tables["visit"] += [
            {"person_id": p.id, "start_date": a, "end_date": b, "kind": kind} for a, b, kind in p.visits
        ]
        tables["observation_period"] += [{"person_id": p.id, "start_date": a, "end_date": b} for a, b in p.periods]
        ends = [seen.year for seen, _ in p.vectors[1:]] + [9999]
        tables["person_year_embedding"] += [
            {"model_id": "m", "person_id": p.id, "data_through": seen, "valid_from": date(seen.year + 1, 1, 1)}
            | {"valid_to": date(end, 12, 31), "embedding": vector.tolist(), "norm": np.linalg.norm(vector)}
            for (seen, vector), end in zip(p.vectors, ends, strict=False)
        ]
        held = {"250.2": p.first_code, "401": date(2009, 1, 1) if p.id % 3 and p.phecodes is None else None}
        held |= p.phecodes or {}
        tables["person_phecode"] += [{"person_id": p.id, "phecode": c, "first_date": d} for c, d in held.items() if d]
        # Everybody is in cohort 8, and a case enters cohort 7 twice.
        starts = [(8, date(2010, 1, 1)), *([(7, p.entry), (7, p.entry + timedelta(400))] if p.entry else [])]
        tables["cohort"] += [{"cohort_definition_id": n, "subject_id": p.id, "cohort_start_date": d} for n, d in starts]
    for name, rows in tables.items():
        given, declared = pa.Table.from_pylist(rows), TABLES[name].columns
        typed = [column.cast() for column in declared if column.name in given.column_names]
        engines.add(name, engines.spark.createDataFrame(given).selectExpr(*typed))


def greedy(people, ratio, max_gap_days=730, min_similarity=-1, later_cases=True):
    """The documented rule, in plain loops."""

    def candidates(case):
        day, mine = case.entry, case.vector_on(case.entry)[1]
        for other in people:
            alike = (other.sex, other.born // 5) == (case.sex, case.born // 5)
            at_risk = other.entry is None or (later_cases and other.entry > day)
            is_free = other.first_code is None or other.first_code > day
            if alike and at_risk and is_free and not other.fault_on(day, max_gap_days):
                theirs = other.vector_on(day)[1]
                if (similarity := mine @ theirs / np.linalg.norm(mine) / np.linalg.norm(theirs)) >= min_similarity:
                    yield similarity, other.id

    cases = sorted((person for person in people if person.entry), key=lambda case: case.entry)
    faults = {case.id: case.fault_on(case.entry, max_gap_days) for case in cases}
    rows, taken = [(c.id, c.entry, None, None, None, faults[c.id]) for c in cases if faults[c.id]], set()
    for rank in range(1, ratio + 1):
        for case in (case for case in cases if not faults[case.id]):
            eligible = sorted(candidates(case), reverse=True)
            if free := [(similarity, other) for similarity, other in eligible if other not in taken]:
                taken.add(free[0][1])
                rows.append((case.id, case.entry, rank, free[0][1], pytest.approx(free[0][0]), None))
            elif rank == 1:
                reason = "eligible controls all taken" if eligible else "no eligible control"
                rows.append((case.id, case.entry, None, None, None, reason))
    return in_order(rows)


def draw(person):
    return np.uint64(xxh64_intdigest(person.id.to_bytes(8, "little", signed=True), 42)).view(np.int64)


def balancing(people, ratio):
    """The default's documented rule, in plain loops, for one slice."""

    def point(person, day):
        known = person.covariates_on(day)
        counts = [known["prior observation"] / 30, known["phecodes"], *(known[name] for name in VISITS.values())]
        levels = [known["age"] // 114, *(math.floor(16 * math.sqrt(count)) for count in counts)]
        return np.array([*levels, *(16 * known[flag] for flag in FLAGS)])

    cases = sorted((person for person in people if person.entry), key=lambda case: case.entry)
    rows = [(c.id, c.entry, None, None, "not observed at the index date") for c in cases if not c.period_on(c.entry)]
    imbalance, taken, is_capped = 0, set(), False
    for rank in range(1, ratio + 1):
        for case in (case for case in cases if case.period_on(case.entry)):
            day = case.entry
            alike = [one for one in people if (one.sex, one.born // 5) == (case.sex, case.born // 5)]
            eligible = [one for one in alike if one.may_be_control_on(day)]
            counted = np.clip(imbalance, -64, 64)
            left = {one.id: counted + point(case, day) - point(one, day) for one in eligible if one.id not in taken}
            if left:
                best = min((left[one.id] @ left[one.id], draw(one), one.id) for one in eligible if one.id in left)[2]
                imbalance = imbalance + left[best] - counted
                is_capped |= np.abs(imbalance).max() > 80
                taken.add(best)
                rows.append((case.id, day, rank, best, None))
            elif rank == 1:
                rows.append(
                    (case.id, day, None, None, "eligible controls all taken" if eligible else "no eligible control")
                )
    assert is_capped, "the cases put the cap to use"
    return in_order(rows)


def in_order(rows):
    return sorted(rows, key=lambda row: (row[0], row[2] or 0))


@pytest.fixture(scope="module")
def people():
    return random_people(160, case_share=0.8)


@pytest.fixture(scope="module")
def recorded():
    return with_records(random_people(200, case_share=0.4))


def test_by_default_each_case_takes_the_control_that_leaves_the_least_imbalance(engines, recorded, ask):
    load(engines, recorded, "template phecode_cases", "250.2")
    found = in_order(ask(f"SELECT {COLUMNS} FROM matched_controls(7, ratio => 2)"))
    assert [(*row[:4], row[5]) for row in found] == balancing(recorded, 2)
    assert {row[2] for row in found} == {None, 1, 2}
    for case, day, _, control, similarity, _ in (row for row in found if row[2]):
        one, other = (recorded[number + 50].vector_on(day) for number in (case, control))
        expected = (
            one and other and pytest.approx(one[1] @ other[1] / np.linalg.norm(one[1]) / np.linalg.norm(other[1]))
        )
        assert similarity == expected


def test_nothing_from_the_index_date_on_moves_a_match(engines, recorded):
    day = date(2013, 1, 1)
    people = [replace(one, entry=one.entry and day, first_code=one.entry and day) for one in recorded]
    before = [
        replace(
            one,
            phecodes={code: first for code, first in one.phecodes.items() if first < day} | {"495": day},
            visits=[*(visit for visit in one.visits if visit[0] < day), (day, day, "emergency")],
        )
        for one in people
        if one.phecodes.get("495", day) >= day
    ]
    matches = []
    for state in (before, [one for one in people if one.phecodes.get("495", day) >= day]):
        load(engines, state, "template phecode_cases", "250.2")
        matches.append(engines.in_process("SELECT * FROM matched_on_covariates(7) ORDER BY 1").relation().fetchall())
    assert matches[0] == matches[1]
    assert sum(row[4] is not None for row in matches[0]) > 20


@pytest.mark.slow
def test_slices_are_balanced_apart_and_alike_on_both_engines(engines, recorded, ask, monkeypatch):
    monkeypatch.setattr(balanced_matching, "PEOPLE_AT_ONCE", 70)
    load(engines, recorded, "template phecode_cases", "250.2")
    found = ask("SELECT control_id, unmatched FROM matched_on_covariates(7, pool_size => 6, later_cases => false)")
    controls = [control for control, unmatched in found if not unmatched]
    assert len(controls) == len(set(controls)) > 20
    assert len(found) == sum(one.entry is not None for one in recorded)
    assert "no eligible control" in {unmatched for _, unmatched in found}


def test_the_balance_table_is_numpys_and_a_case_with_more_controls_weighs_no_more(engines, recorded):
    load(engines, recorded, "template phecode_cases", "250.2")
    columns = "covariate, cases_before, cases_after, controls_after, smd_before, smd_after, controls_before"
    rows = engines.in_process(f"SELECT {columns} FROM matching_balance(7, ratio => 2)").relation().fetchall()
    found = {name: values for name, *values in rows}
    sets = defaultdict(list)
    for case, day, _, control, _ in (row for row in balancing(recorded, 2) if row[2]):
        sets[case].append(recorded[control + 50].covariates_on(day))
    cases = {one.id: one.covariates_on(one.entry) for one in recorded if one.entry and one.period_on(one.entry)}
    entries = sorted(one.entry for one in recorded if one.entry)
    drawn = ((one, entries[draw(one) % len(entries)]) for one in recorded)
    others = [one.covariates_on(day) for one, day in drawn if one.may_be_control_on(day)]
    assert set(found) == set(others[0]) - {"250.1"}, "the disease's own family is left out"
    for name, values in found.items():
        unit = 365.25 if name in ("age", "prior observation") else 1
        one, other = (np.array([row[name] / unit for row in side]) for side in (cases.values(), others))
        matched = np.mean([cases[case][name] / unit for case in sets])
        controls = np.mean([np.mean([row[name] / unit for row in own]) for own in sets.values()])
        spread = math.sqrt((one.var() + other.var()) / 2)
        differences = (one.mean() - other.mean()) / spread, (matched - controls) / spread
        assert values == pytest.approx([one.mean(), matched, controls, *differences, other.mean()], abs=1e-9), name


@pytest.mark.slow
def test_both_engines_give_the_same_balance(engines, recorded, ask):
    load(engines, recorded, "template phecode_cases", "250.2")
    assert len(ask("SELECT * FROM matching_balance(7, ratio => 2)")) > 10


def test_by_vector_matching_is_the_greedy_rule_and_the_template_counts_every_case(engines, people, ask, from_template):
    load(engines, people)
    expected = greedy(people, ratio=3)
    assert in_order(ask(f"SELECT {COLUMNS} FROM matched_controls(7, ratio => 3, by_vector => true)")) == expected
    assert "eligible controls all taken" in {row[5] for row in expected}
    assert any(people[row[3] + 50].entry for row in expected if row[3] is not None), "a later case is a control"

    stored = from_template("matched_controls", cohort="7", ratio="3", by_vector="true")
    assert {row[:2] for row in stored if row[0] is not None} == {(row[3], row[1]) for row in expected if row[2]}
    sizes = Counter(row[0] for row in expected if row[2])
    tallies = [f"cases matched 1:{size}" for size in sizes.values()] + [
        f"cases unmatched: {r[5]}" for r in expected if r[5]
    ]
    assert Counter(row[2] for row in stored if row[2]) == Counter(tallies)
    assert len(tallies) == sum(person.entry is not None for person in people)


@pytest.mark.parametrize(
    ("origin", "phecode", "named"),
    [
        pytest.param("template phecode_cases", "250.2", None, id="recorded"),
        pytest.param("template phecode-cases", None, None, id="stored by the first release"),
        pytest.param("import", None, "250.2", id="named"),
    ],
)
def test_nobody_with_a_code_of_the_disease_by_the_index_date_is_a_control(engines, ask, origin, phecode, named):
    plain = random_people(80, case_share=0.5)
    # A case enters a year after its first code, and a third of the others have one code only.
    coded = [
        replace(p, first_code=p.entry - timedelta(365) if p.entry else None if p.id % 3 else date(2012, 1, 1))
        for p in plain
    ]
    load(engines, coded, origin, phecode)
    call = "matched_on_vectors(7, 1, 730, NULL, 5, 2000, true, :named)"
    found = set(ask(f"SELECT control_id, index_date FROM {call} WHERE unmatched IS NULL", {"named": named}))
    assert found == {(row[3], row[1]) for row in greedy(coded, 1) if row[2]}
    assert found != {(row[3], row[1]) for row in greedy(plain, 1) if row[2]}


def test_stricter_rules_leave_more_cases_unmatched(engines, people, ask):
    load(engines, people)
    options = "max_gap_days => 400, min_similarity => 0.6, later_cases => false"
    found = in_order(ask(f"SELECT {COLUMNS} FROM matched_controls(7, 2, {options})"))
    assert found == greedy(people, 2, max_gap_days=400, min_similarity=0.6, later_cases=False)
    assert {"no recent vector", "no eligible control"} < {row[5] for row in found}


def test_small_pools_bound_the_comparisons_and_still_use_each_control_once(engines, ask, monkeypatch):
    monkeypatch.setattr(greedy_matching, "PAIRS_AT_ONCE", 100)
    people = random_people(600, case_share=0.02)
    load(engines, people)
    found = ask(f"SELECT {COLUMNS} FROM matched_on_vectors(7, 100, 730, NULL, 5, 20, true, NULL)")
    controls = [row[3] for row in found if row[2]]
    assert len(controls) == len(set(controls)) > 30
    assert max(row[2] or 0 for row in found) < 30 < max(row[2] or 0 for row in greedy(people, 100))
    assert {row[0] for row in found} == {person.id for person in people if person.entry}


def test_a_ratio_of_zero_and_an_unknown_phecode_are_refused(engines, people, ask):
    load(engines, people)
    with pytest.raises(InputError, match="ratio must be 1 to 100"):
        ask("SELECT * FROM matched_controls(7, 0)")
    with pytest.raises(InputError, match="no such phecode"):
        ask("SELECT * FROM matched_on_covariates(7, without_phecode => '250.20')")
