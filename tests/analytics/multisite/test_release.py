"""Somebody who knows the rules, and sees all that is released, tries to work out the small counts."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phevec.analytics.multisite.release import Release
from phevec.analytics.subtypes.survival import survival

RULES = Release(11)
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
        return [RULES.count(count) for count in (*counts, sum(counts))]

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
    years = Release(minimum).survival(curves, 10)["years"].to_numpy() if len(curves) else []
    deaths = [(followed["died"] & (followed["follow_up"] <= year)).sum() for year in years]
    assert not any(0 < step < minimum for step in np.diff(deaths))
    assert all((followed["follow_up"] >= year).sum() >= minimum for year in years)


@pytest.mark.parametrize("minimum", [1, 5, 11, 20, 21])
def test_no_count_is_shown_under_the_minimum_but_zero(minimum):
    shown = [Release(minimum).people(count) for count in range(200)]
    assert shown[0] == "0"
    assert set(shown[1:minimum]) <= {f"<{minimum}"}
    assert all(count <= int(shown[count]) < count + max(minimum, 2) for count in range(minimum, 200))


def test_a_ratio_that_did_not_converge_is_missing():
    assert all(map(math.isnan, RULES.log_ratio(math.inf, 0.3, 20)))
