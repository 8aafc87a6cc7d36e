import pytest

from phevec.analytics.cohorts.balance import GROUPS, disclosed
from phevec.analytics.cohorts.love_plot import balance_page, love_plot
from phevec.analytics.cohorts.stored import CohortDefinition
from phevec.analytics.disclosure import Disclosure
from phevec.errors import SettingsError
from phevec.warehouse.manifest import Build

BUILD = Build(build_id="b", split={}, phecodes="1.2", phecode_map_hash="h")
CONTROLS = CohortDefinition.of(2, "<i>Mine</i>", None, None, "matched-controls", {"cohort": "1"})


def phecode(name, fewest, after=0.0, matched=203):
    sizes = dict(zip((f"n_{group}" for group in GROUPS), (207, 5000, matched, matched), strict=True))
    row = {"domain": "phecode", "covariate": "428", "name": name, "is_share": True, "spread": 0.3, "fewest": fewest}
    return row | sizes | dict.fromkeys(GROUPS, 0.2) | {"smd_before": 0.4137, "smd_after": after}


def drawn(*rows):
    balance = disclosed(list(rows), Disclosure(11))
    return balance, balance_page(balance, CONTROLS, BUILD, love_plot(balance, 2), "a.svg")


def test_a_covariate_with_a_small_cell_is_counted_and_never_named_and_sizes_are_rounded():
    balance, page = drawn(phecode("Heart <b>$failure$", 11, after=-0.17), phecode("Rarity", 10, after=0.9))
    assert [(one.before, one.after) for one in balance.covariates] == [(0.4, -0.15)]
    assert "2 over 0.1\n  unbalanced: Heart <b>$failure$ (428) -0.15\n  1 rest on too few" in str(balance)
    assert page.count("Heart &lt;b&gt;$failure$") == 2
    assert not any(text in page + str(balance) for text in ("Rarity", "<i>", ">203", " 207 "))


def test_a_few_matched_people_are_not_described():
    balance, page = drawn(phecode("Heart failure", 40, matched=4))
    assert (balance.covariates, "Too few people" in page, "<svg" in page) == ((), True, False)


def test_controls_cannot_take_the_place_of_their_own_cases():
    with pytest.raises(SettingsError, match="replace their own cases"):
        CohortDefinition.of(1, None, None, None, "matched_controls", {"cohort": "1"})
