from types import SimpleNamespace

import numpy as np
import pytest

from phevec.modeling.serving.occlusion import code_effects
from phevec.modeling.vocabulary import UNKNOWN_NAME, Vocabulary
from tests.people import histories_of

LETTERS = Vocabulary((UNKNOWN_NAME, *"abcd"), (), {})


class EventCounter:
    """A model whose vector is the number of events."""

    encoder, vocabulary = SimpleNamespace(years_accumulate=True), LETTERS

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


class YearlySquares:
    """A model whose vector is the mean over years of the squared number of events. It counts the years it encodes."""

    vocabulary = LETTERS

    def __init__(self, years_accumulate):
        self.encoder, self.years_accumulate, self.years_encoded = self, years_accumulate, 0

    def encode(self, histories):
        return self.pool_years(histories, self.encode_years(histories))

    def encode_years(self, histories):
        self.years_encoded += len(histories.years)
        return (histories.years.stop - histories.years.start)[:, None] ** 2.0

    def pool_years(self, histories, yearly):
        person = histories.years.person
        return (np.bincount(person, yearly[:, 0]) / np.bincount(person))[:, None]


@pytest.mark.parametrize("events_at_once", [1, 1000])
def test_years_that_stand_alone_are_encoded_again_only_if_they_change(monkeypatch, events_at_once):
    monkeypatch.setattr("phevec.modeling.serving.occlusion._EVENTS_AT_ONCE", events_at_once)
    years = {1: ["ab", ["DRUG:ignored"], "a", "bcd"], 2: ["b"], 3: ["c", "ad"]}
    people = histories_of(
        {
            n: [(f"201{year}-01-01", code) for year, codes in enumerate(own) for code in codes]
            for n, own in years.items()
        }
    )
    whole, by_year = YearlySquares(True), YearlySquares(False)
    expected, found = (code_effects(model, people, lambda vectors, _: vectors[:, 0]) for model in (whole, by_year))
    np.testing.assert_allclose(found["effect"], expected["effect"])
    assert (whole.years_encoded, by_year.years_encoded) == (22, 13)
