from datetime import date

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from phevec.histories import Histories
from phevec.matrix_bounds import LAST_AGE_WEEK
from phevec.modeling.vocabulary import Vocabulary
from tests.people import histories_of, history_table

EVENT = st.tuples(
    st.dates(date(1965, 1, 1), date(1974, 12, 31)).map(date.isoformat), st.sampled_from([f"V:{c}" for c in "ABCDEF"])
)
PEOPLE = st.dictionaries(
    st.integers(-(2**63), 2**63 - 1), st.lists(EVENT, min_size=1, max_size=25), min_size=1, max_size=5
)


def year_sets(histories, **options):
    sets = histories.year_sets(**options)
    names = histories.names.take(sets.token).to_pylist()
    return {
        (int(histories.person_id[person]), int(year)): (names[start:stop], int(cut))
        for person, year, start, stop, cut in zip(
            sets.years.person, sets.years.year, sets.offsets[:-1], sets.offsets[1:], sets.n_cut, strict=True
        )
    }


@given(PEOPLE)
def test_a_year_is_its_first_distinct_codes_and_counts_the_rest(people):
    distinct = {}
    for person, events in people.items():
        for day, code in sorted(events):
            distinct.setdefault((person, int(day[:4])), {})[code] = None
    expected = {key: (list(codes)[:3], max(len(codes) - 3, 0)) for key, codes in distinct.items()}
    assert year_sets(histories_of(people), limit=3) == expected


@given(PEOPLE)
def test_each_years_history_ends_with_that_year(people):
    histories = histories_of(people)
    found = [
        (int(batch.person_id[row]), int(batch.lengths[row]))
        for batch in histories.through_each_year(events_per_batch=7)
        for row in range(len(batch))
    ]
    assert found == [
        (person, len({event for event in events if event[0][:4] <= year}))
        for person, events in people.items()
        for year in sorted({day[:4] for day, _ in events})
    ]


def test_a_repeated_event_counts_once_and_order_of_arrival_is_irrelevant():
    events = [("2011-01-01", "V:B"), ("2010-05-05", "V:C"), ("2011-01-01", "V:A"), ("2011-01-01", "V:B")]
    histories = histories_of({1: events})
    assert histories.names.take(histories.token).to_pylist() == ["V:C", "V:A", "V:B"]


def test_week_bins_run_from_birth_and_the_last_holds_all_ages_from_90():
    days = ["1900-02-01", "1900-07-07", "1900-07-08", "1985-07-01", "1990-07-02", "2005-01-01"]
    histories = histories_of({1: [(day, "V:A") for day in days]}, birth="1900-07-01")
    assert histories.age_week.tolist() == [0, 0, 1, 4435, LAST_AGE_WEEK, LAST_AGE_WEEK]


def test_taking_people_keeps_their_own_events():
    histories = histories_of({1: [("2010-01-01", "V:A")], 2: [("2011-01-01", "V:B"), ("2012-01-01", "V:C")]})
    taken = histories.take(np.array([1, 0]))
    assert year_sets(taken) == year_sets(histories)
    assert taken.person_id.tolist() == [2, 1]


def with_results(people):
    """Each person's events are (date, code, value, unit)."""
    rows = history_table({person: [event[:2] for event in events] for person, events in people.items()})
    for place, name, kind in ((2, "values", pa.float64()), (3, "units", pa.string())):
        lists = [[event[place] for event in events] for events in people.values()]
        rows = rows.append_column(name, pa.array(lists, pa.list_(kind)))
    return Histories.from_arrow(rows)


def results_of(histories):
    event, test, value, names = histories.results
    assert (np.diff(event) >= 0).all()
    people, days = histories.person_id[histories.person[event]], histories.day[event].astype("datetime64[D]")
    return sorted(zip(people.tolist(), map(str, days), names.take(test).to_pylist(), value.tolist(), strict=True))


TESTED = st.tuples(
    st.dates(date(1970, 1, 1), date(1970, 1, 4)).map(date.isoformat),
    st.sampled_from(["LAB:1.HIGH", "LAB:1.LOW", "LAB:2", "LAB:3"]),
    st.none() | st.integers(-3, 3).map(float),
    st.sampled_from([None, "8840", "mg"]),
)


@given(st.dictionaries(st.integers(0, 9), st.lists(TESTED, min_size=1, max_size=8), min_size=1, max_size=4))
def test_a_number_stays_with_its_person_day_test_and_unit(people):
    expected = sorted(
        (person, day, f"{code.partition('.')[0]}|{unit or ''}", value)
        for person, events in people.items()
        for day, code, value, unit in events
        if value is not None
    )
    histories = with_results(people)
    assert results_of(histories) == expected
    groups = {"LAB:2": ["G:a", "G:b"], "LAB:1.LOW": ["G:a"]}
    vocabulary = Vocabulary(["UNKNOWN:UNKNOWN", "G:a", "G:b"], [0, 1, 1], {}, "categories", groups)
    assert results_of(vocabulary.tokenize(histories)) == expected
    assert results_of(histories.take(np.tile(np.arange(len(people))[::-1], 2))) == sorted(2 * expected)
    early = [row for row in expected if row[1] < "1970-01-03"]
    assert results_of(histories.only(histories.day < 2)) == early
    stop = histories.offsets[:-1] + np.bincount(histories.person[histories.day < 2], minlength=len(people))
    assert results_of(histories.take(np.arange(len(people)), stop=stop)) == early


def test_a_person_is_seen_from_the_index_date_until_the_history_is_cut_short():
    rows = history_table({1: [("1970-01-02", "V:A"), ("1970-01-05", "V:B")], 2: [("1970-01-03", "V:A")]})
    assert Histories.from_arrow(rows).now.tolist() == [4, 2]
    indexed = Histories.from_arrow(rows.append_column("index_date", pa.array([date(1970, 1, 31), None])))
    assert indexed.now.tolist() == [30, 2]
    assert indexed.take(np.array([0, 0]), stop=np.array([1, 2])).now.tolist() == [1, 30]
    assert indexed.only(indexed.day < 3).now.tolist() == [30, 2]
