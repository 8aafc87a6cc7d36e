from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest

from phevec.errors import InputError
from phevec.query import greedy_matching
from phevec.warehouse.tables import TABLES

COLUMNS = "case_id, index_date, rank, control_id, similarity, unmatched"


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


def load(engines, people, origin="query", phecode=None):
    tables = defaultdict(list, phecode=[{"phecode": "250.2"}])
    tables["cohort_definition"] = [
        {"cohort_definition_id": 7, "origin": origin, "phecode": phecode},
        {"cohort_definition_id": 8, "origin": "template phecode_cases", "phecode": "401"},
    ]
    for p in people:
        tables["person"].append({"person_id": p.id, "sex": p.sex, "year_of_birth": p.born, "death_date": p.death})
        tables["observation_period"] += [{"person_id": p.id, "start_date": a, "end_date": b} for a, b in p.periods]
        ends = [seen.year for seen, _ in p.vectors[1:]] + [9999]
        tables["person_year_embedding"] += [
            {"model_id": "m", "person_id": p.id, "data_through": seen, "valid_from": date(seen.year + 1, 1, 1)}
            | {"valid_to": date(end, 12, 31), "embedding": vector.tolist(), "norm": np.linalg.norm(vector)}
            for (seen, vector), end in zip(p.vectors, ends, strict=False)
        ]
        held = {"250.2": p.first_code, "401": date(2009, 1, 1) if p.id % 3 else None}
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


def in_order(rows):
    return sorted(rows, key=lambda row: (row[0], row[2] or 0))


@pytest.fixture(scope="module")
def people():
    return random_people(160, case_share=0.8)


def test_matching_is_the_greedy_rule_and_the_template_counts_every_case(engines, people, ask, from_template):
    load(engines, people)
    expected = greedy(people, ratio=3)
    assert in_order(ask(f"SELECT {COLUMNS} FROM matched_controls(7, ratio => 3)")) == expected
    assert "eligible controls all taken" in {row[5] for row in expected}
    assert any(people[row[3] + 50].entry for row in expected if row[3] is not None), "a later case is a control"

    stored = from_template("matched_controls", cohort="7", ratio="3")
    assert {row[:2] for row in stored if row[0] is not None} == {(row[3], row[1]) for row in expected if row[2]}
    sizes = Counter(row[0] for row in expected if row[2])
    tallies = [f"cases matched 1:{size}" for size in sizes.values()] + [
        f"cases unmatched: {r[5]}" for r in expected if r[5]
    ]
    assert Counter(row[2] for row in stored if row[2]) == Counter(tallies)
    assert len(tallies) == sum(person.entry is not None for person in people)


@pytest.mark.parametrize(
    ("origin", "phecode", "option"),
    [
        pytest.param("template phecode_cases", "250.2", {}, id="recorded"),
        pytest.param("template phecode-cases", None, {}, id="stored by the first release"),
        pytest.param("import", None, {"without_phecode": "250.2"}, id="named"),
    ],
)
def test_nobody_with_a_code_of_the_disease_by_the_index_date_is_a_control(
    engines, from_template, origin, phecode, option
):
    plain = random_people(80, case_share=0.5)
    # A case enters a year after its first code, and a third of the others have one code only.
    coded = [
        replace(p, first_code=p.entry - timedelta(365) if p.entry else None if p.id % 3 else date(2012, 1, 1))
        for p in plain
    ]
    load(engines, coded, origin, phecode)
    found = {row[:2] for row in from_template("matched_controls", cohort="7", **option) if row[0] is not None}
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
    found = ask(f"SELECT {COLUMNS} FROM matched_controls(7, ratio => 100, pool_size => 20)")
    controls = [row[3] for row in found if row[2]]
    assert len(controls) == len(set(controls)) > 30
    assert max(row[2] or 0 for row in found) < 30 < max(row[2] or 0 for row in greedy(people, 100))
    assert {row[0] for row in found} == {person.id for person in people if person.entry}


def test_a_ratio_of_zero_and_an_unknown_phecode_are_refused(engines, people, ask):
    load(engines, people)
    with pytest.raises(InputError, match="ratio must be 1 to 100"):
        ask("SELECT * FROM matched_controls(7, 0)")
    with pytest.raises(InputError, match="no such phecode"):
        ask("SELECT * FROM matched_controls(7, without_phecode => '250.20')")
