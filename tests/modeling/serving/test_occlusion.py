import numpy as np
import pytest

from phevec.modeling.serving.occlusion import code_effects
from tests.people import histories_of


class EventCounter:
    """A model whose vector is the number of events."""

    def encode(self, histories):
        return histories.lengths[:, None].astype(float)


@pytest.mark.parametrize("events_at_once", [1, 5, 1000])
def test_each_person_loses_each_of_their_codes_in_turn(monkeypatch, events_at_once):
    monkeypatch.setattr("phevec.modeling.serving.occlusion._EVENTS_AT_ONCE", events_at_once)
    codes = {1: "aab", 2: "bb", 3: "bccc"}
    people = histories_of({n: [(f"201{day}-01-01", code) for day, code in enumerate(own)] for n, own in codes.items()})
    found = code_effects(EventCounter(), people, lambda vectors, person: vectors[:, 0] * 10**person)
    assert found[["code", "n_dates"]].values.tolist() == [["a", 2], ["b", 1], ["b", 2], ["b", 1], ["c", 3]]
    np.testing.assert_array_equal(found["effect"], [2, 1, np.nan, 100, 300])
