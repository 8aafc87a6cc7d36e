import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phevec.modeling.methods.three_stage.pairs import PairSampler
from phevec.modeling.methods.three_stage.year_stage import sample_years
from phevec.modeling.methods.three_stage.years import PersonYears, Sets
from phevec.modeling.training.in_memory import MemoryCorpus
from tests.people import histories_of


def years_of(people):
    """`people` lists each person's years. A year's one code is its number."""
    events = [[(f"{year}-06-01", f"X:{year}") for year in years] for years in people]
    return PersonYears.of(histories_of(dict(enumerate(events))))


def test_only_the_same_persons_adjacent_calendar_year_is_a_next_year():
    years = years_of([[2010, 2011, 2013], [2014, 2015]])
    following = years.next_codes(np.arange(5))
    assert following.lengths.tolist() == [1, 0, 0, 1, 0]
    assert following.token.tolist() == [1, 4]
    assert years.codes_so_far(np.array([2, 3])).token.tolist() == [0, 1, 2, 3]


@given(st.lists(st.integers(1, 6), min_size=1, max_size=20), st.sampled_from([0.2, 0.99]))
def test_hiding_splits_each_year_and_always_shows_a_code(lengths, share):
    sets = Sets(np.array(lengths), np.arange(sum(lengths)))
    shown, hidden = sets.hide(share, np.random.default_rng(0))
    assert shown.lengths.min() >= 1
    assert sorted([*shown.cells(1000), *hidden.cells(1000)]) == sets.cells(1000).tolist()


def test_a_fifth_of_codes_are_hidden():
    _, hidden = Sets(np.full(500, 20), np.arange(10_000)).hide(0.2, np.random.default_rng(0))
    assert len(hidden.token) == pytest.approx(2000, abs=100)


def test_a_sample_takes_whole_people_and_stops_reading_at_its_limit():
    events = [(f"{year}-06-01", "X:1") for year in (2010, 2011, 2012)]
    batch = histories_of({1: events, 2: events, 3: events[:1]})
    corpus = MemoryCorpus({"train": [batch]}, min_people=1)
    unread = iter([batch] * 5)
    corpus.stream = lambda split, shuffle: unread
    sample = sample_years(corpus, "train", limit=8, seed=0, min_years=2)
    assert sample.person.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert len(list(unread)) == 3


PEOPLE = st.lists(st.sets(st.integers(2010, 2016), min_size=2), min_size=2, max_size=6)


@given(PEOPLE)
def test_same_person_pairs_are_balanced_and_truly_labelled(people):
    years = years_of(people)
    rows, labels = PairSampler(years).same_person(64, np.random.default_rng(0))
    assert labels.mean() == 0.5
    assert np.array_equal(years.person[rows[:, 0]] == years.person[rows[:, 1]], labels == 1)
    assert (rows[:, 0] != rows[:, 1]).all()


@given(PEOPLE)
def test_next_year_pairs_are_truly_labelled_and_half_the_negatives_are_hard(people):
    years = years_of([*people, [2010, 2011]])
    rows, labels = PairSampler(years).next_year(64, np.random.default_rng(0))
    is_own = years.person[rows[:, 0]] == years.person[rows[:, 1]]
    assert np.array_equal(is_own & (np.diff(years.year[rows])[:, 0] == 1), labels == 1)
    assert (labels.sum(), (is_own & (labels == 0)).sum()) == (32, 16)
    assert (rows[:, 0] != rows[:, 1]).all()


def test_calendar_years_do_not_give_strangers_away():
    years = years_of([[2001, 2002], [2001, 2002], [2020, 2021], [2020, 2021]])
    rows, labels = PairSampler(years).same_person(64, np.random.default_rng(0))
    assert np.array_equal(years.year[rows[labels == 1]], years.year[rows[labels == 0]])


def test_years_with_the_same_codes_in_any_order_are_one_set():
    sets, positions = Sets(np.array([2, 1, 2, 3, 1]), np.array([7, 3, 7, 3, 7, 3, 7, 0, 7])).distinct()
    assert (sets.lengths.tolist(), sets.token.tolist()) == ([2, 1, 3], [3, 7, 7, 0, 3, 7])
    assert positions.tolist() == [0, 1, 0, 2, 1]
