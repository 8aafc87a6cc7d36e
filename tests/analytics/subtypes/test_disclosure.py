import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from phevec.analytics.subtypes.disclosure import Disclosure
from phevec.analytics.subtypes.survival import survival
from tests.analytics.subtypes.planted import lifetimes, people_of

CELLS = Disclosure(11)


def test_small_counts_and_their_complements_all_look_alike():
    assert {CELLS.about(count) for count in range(1, 11)} == {"<11"}
    assert {CELLS.share(count, 200) for count in range(1, 11)} == {"<6%"}
    assert {CELLS.share(200 - count, 200) for count in range(1, 11)} == {">94%"}
    assert (CELLS.share(0, 203), CELLS.share(203, 203)) == ("0%", "100%")
    assert {CELLS.share(count, 200) for count in range(95, 105)} == {"50%"}
    assert CELLS.share(20, 20_000) == "<1%"
    assert Disclosure(1).about(7) == "7"


def test_a_small_part_cannot_be_found_by_subtracting_the_others():
    assert CELLS.parts([103, 57]) == ["103", "57"]
    assert CELLS.parts([103, 57, 4]) == ["100", "60", "<11"]


@given(st.lists(st.integers(1, 90), min_size=1, max_size=4))
def test_every_dot_stands_for_enough_people_and_nobody_else_is_lost(sizes):
    subtype = np.repeat(np.arange(len(sizes)) + 1, sizes)
    dots = CELLS.dots(np.random.default_rng(0).normal(size=(len(subtype), 2)), subtype)
    assert (dots["n"] >= 11).all()
    assert dots["n"].sum() == sum(size for size in sizes if size >= 11)


@given(st.integers(11, 300), st.sampled_from([0.003, 0.02, 0.1, 0.6]))
def test_a_drawn_curve_is_exact_and_never_steps_for_a_few_deaths(size, hazard):
    rng = np.random.default_rng(size)
    people = people_of(rng, size, **lifetimes(rng, np.full(size, hazard)))
    # Ten deaths after the horizon let the estimate be made for any size.
    people = people.reindex(range(size + 10), method="ffill")
    people.loc[size:, ["follow_up", "died"]] = 20.0, True
    steps = survival(people, np.ones(len(people), int), 30).curves
    curve = CELLS.curve(steps, 10)
    deaths = [((people["follow_up"] <= time) & people["died"]).sum() for time in curve["years"]]
    assert not CELLS.hides(*np.diff(deaths))
    for point in curve.itertuples():
        assert point.survival == steps["survival"][steps["years"] <= point.years].min()
        assert (people["follow_up"] >= point.years).sum() >= 11
    if curve.empty:
        end, level = CELLS.floor(steps, 10)
        assert level <= steps["survival"][steps["years"] <= end].min() + 1e-12
