"""Somebody who knows the rules, and sees all that is released, tries to work out the small counts."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.subtypes.survival import survival

RULES = Disclosure(11)
SMALL = range(1, 11)
COUNTS = st.integers(0, 45)


def candidates(released, counts, place):
    """The small values that `counts[place]` could have, given what is released. The others may be off by a few."""
    seen = released(counts)

    def fits(value):
        for shifts in itertools.product((0, 1, -1, 2, -2, 4, -4, 7, -7), repeat=len(counts) - 1):
            others = [count + shift for count, shift in zip(np.delete(counts, place), shifts, strict=True)]
            if min(others, default=0) >= 0 and released(np.insert(others, place, value)) == seen:
                return True
        return False

    return list(itertools.islice(filter(fits, sorted(SMALL, key=lambda value: abs(value - counts[place]))), 3))


def test_the_search_does_recover_a_count_that_is_merely_hidden():
    def hidden_beside_its_total(counts):
        return ["small" if RULES.hides(count) else count for count in (*counts, sum(counts))]

    assert candidates(hidden_beside_its_total, [40, 3, 25], 1) == [3]


@given(st.lists(COUNTS, min_size=1, max_size=3), st.sampled_from(SMALL))
def test_a_small_subtype_cannot_be_worked_out_from_the_others_and_the_total(others, small):
    def released(counts):
        return RULES.sizes(list(counts)), RULES.people(sum(counts))

    assert len(candidates(released, [small, *others], 0)) > 1


@given(st.integers(11, 500), st.sampled_from(SMALL), st.integers(11, 500))
def test_the_few_who_have_a_phecode_but_not_its_child_cannot_be_worked_out(child, parent_only, neither):
    def released(counts):
        parent_only, child, neither = counts
        cells = (child, parent_only + neither, child + parent_only, neither, sum(counts))
        return [RULES.people(count) for count in cells]

    assert len(candidates(released, [parent_only, child, neither], 0)) > 1


@given(st.sampled_from(SMALL), st.lists(COUNTS, min_size=1, max_size=2), st.integers(60, 90))
def test_a_small_cell_cannot_be_worked_out_from_the_odds_ratios_of_other_subtypes(small, others, size):
    def released(having):
        having, sizes = np.array(having), np.full(len(having), size)
        figures = [RULES.people(having.sum())]
        for own in np.flatnonzero(RULES.may_compare(having, sizes)):
            rest = having.sum() - having[own]
            cells = np.array([having[own], size - having[own], rest, sizes.sum() - size - rest])
            assert cells.min() >= 11
            figures.append(
                (own, RULES.log_ratio(np.log(cells) @ [1, -1, -1, 1], (1 / cells).sum() ** 0.5, cells.min()))
            )
        return figures

    assert len(candidates(released, [small, *others], 0)) > 1


def test_with_no_small_cell_every_subtype_has_its_odds_ratio():
    assert RULES.may_compare(np.array([30, 20, 11]), np.array([60, 60, 60])).all()


@given(st.integers(11, 300), st.sampled_from(SMALL))
def test_the_overlap_does_not_count_the_few_who_change_subtype(both, moved):
    assert RULES.overlap(both, moved) == RULES.overlap(both, 0) < 1


@given(st.integers(0, 10**6), st.integers(1, 400), st.floats(0.001, 0.5), st.sampled_from([5, 11, 21]))
def test_no_step_of_a_survival_curve_and_nothing_after_it_is_a_few_deaths(seed, people, hazard, minimum):
    random = np.random.default_rng(seed)
    death, leaving = random.exponential(1 / hazard, people), random.uniform(0.1, 14, people)
    followed = pd.DataFrame({"follow_up": np.minimum(death, leaving), "died": death <= leaving})
    curves = survival(followed, np.ones(people, int), 10).curves
    years = Disclosure(minimum).curve(curves, 10)["years"].to_numpy() if len(curves) else []
    deaths = [(followed["died"] & (followed["follow_up"] <= year)).sum() for year in years]
    assert not any(0 < step < minimum for step in np.diff(deaths))
    assert all((followed["follow_up"] >= year).sum() >= minimum for year in years)
    for point in Disclosure(minimum).curve(curves, 10).itertuples() if len(curves) else ():
        assert point.lower <= curves["survival"][curves["years"] <= point.years].min() <= point.upper


@pytest.mark.parametrize("minimum", [1, 5, 11, 20, 21])
def test_no_count_is_shown_under_the_minimum_but_zero(minimum):
    shown = [Disclosure(minimum).people(count) for count in range(200)]
    assert shown[0] == "0"
    assert set(shown[1:minimum]) <= {f"<{minimum}"}
    assert all(count <= int(shown[count]) < count + max(minimum, 2) for count in range(minimum, 200))


def test_a_ratio_that_did_not_converge_is_missing():
    assert all(map(math.isnan, RULES.log_ratio(math.inf, 0.3, 20)))


def test_small_counts_and_their_complements_all_look_alike():
    for total in (191, 200):
        assert {(RULES.share(few, total), RULES.fraction(few, total)) for few in SMALL} == {("<6%", 0.06)}
        assert {(RULES.share(total - few, total), RULES.fraction(total - few, total)) for few in SMALL} == {
            (">94%", 0.94)
        }
    assert (RULES.share(0, 203), RULES.share(203, 203), RULES.share(20, 20_000)) == ("0%", "100%", "<1%")
    assert {RULES.share(count, 200) for count in range(95, 105)} == {"50%"}
    assert [RULES.span(count) for count in (0, 1, 10, 11, 1200)] == ["0", "<11", "<11", "11 to 20", "1,191 to 1,200"]
    assert Disclosure(1).span(7) == "7"


def test_a_total_says_no_more_than_its_parts_bands():
    assert {RULES.about([one, other, few]) for one in (101, 110) for other in (51, 60) for few in SMALL} == {"170"}
    assert (RULES.about([7]), RULES.about([7, 3]), RULES.about([203, 0])) == ("<11", "<21", "210")


@given(st.lists(st.tuples(COUNTS, COUNTS), min_size=1, max_size=3), st.integers(11, 90), st.sampled_from(SMALL))
def test_the_bounds_shown_for_a_table_with_a_small_cell_are_true(rest, having, lacking):
    holders, others = np.array([(having, lacking), *rest]).T
    found = RULES.contrast(holders, holders + others, 0, 9.0, 0.1)
    assert found.is_bound
    if not math.isnan(found.log_odds_ratio):
        assert found.z > 0
        assert math.exp(found.log_odds_ratio) * lacking * holders[1:].sum() <= having * others[1:].sum() + 1e-6
    if found.rest_share.startswith("<"):
        assert 100 * holders[1:].sum() < int(found.rest_share[1:-1]) * (holders + others)[1:].sum()


@pytest.mark.parametrize("minimum", [5, 11, 21])
def test_a_map_cell_allows_every_small_value_of_a_small_minority_whatever_its_other_colourings_show(minimum):
    """The colourings of a cell have only its size in common, so each is tried against all that another can tell."""
    rules = Disclosure(minimum)
    sizes, small = range(rules.per_map_cell, 6 * minimum), range(minimum)

    def released(size, minority):
        return rules.span(size), rules.majority(np.array([size - minority, minority]))

    for size in sizes:
        assert len({released(size, few) for few in small}) == 1
        assert not any(released(size, many) == released(size, 0) for many in range(minimum, size - minimum + 1))


def test_a_map_cell_shows_nothing_of_the_levels_that_do_not_lead():
    assert len({RULES.majority(np.array([30, few, 15 - few])) for few in range(16)}) == 1
    assert {RULES.majority(np.array([few, 12, 20 - few])) for few in range(4, 11)} == {None}


def test_ten_deaths_look_like_nine_though_only_ten_are_analysed():
    for deaths, is_shown in ((9, False), (10, False), (11, True)):
        followed = pd.DataFrame({"follow_up": np.linspace(1, 9, 80), "died": np.arange(80) < deaths})
        assert bool(RULES.curves(survival(followed, np.ones(80, int), 10).curves, 10)) is is_shown


@given(st.lists(st.integers(0, 25), max_size=6), st.integers(0, 25))
def test_no_two_totals_of_the_attrition_give_away_a_small_count(removed, remaining):
    totals = RULES.attrition(np.cumsum([remaining, *removed])[::-1].tolist())
    shown = [0, *(int(total) for total in totals if total.isdigit())]
    assert not any(RULES.hides(abs(one - other)) for one, other in itertools.combinations(shown, 2))
    assert totals[-1] == ("<11" if RULES.hides(remaining) else str(remaining))
