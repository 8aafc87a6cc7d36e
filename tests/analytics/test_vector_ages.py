import numpy as np
import pytest

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.vector_ages import ages_in_words


@pytest.mark.parametrize(
    ("days", "said"),
    [
        ([0] * 200, "all of that very day"),
        ([0] * 199 + [364], "mostly of that very day"),
        ([0] * 150 + [364] * 50, "mostly of that very day, and nine in ten at most 360 days old"),
        ([30] * 30 + [364] * 10, "a median of 30 days old"),
        ([30] * 10, ""),
    ],
)
def test_the_age_of_vectors_is_told_only_where_enough_people_stand_behind_it(days, said):
    assert ages_in_words(np.array(days), Disclosure(11)) == said
