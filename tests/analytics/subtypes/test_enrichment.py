import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import logit
from statsmodels.stats.multitest import multipletests

from phevec.analytics.subtypes.covariates import adjustment, levels
from phevec.analytics.subtypes.enrichment import enrichment
from tests.analytics.subtypes.planted import people_of, planted_cases


def held(**holders):
    rows = [(case, phecode) for phecode, has in holders.items() for case in np.flatnonzero(has)]
    return pd.DataFrame(rows, columns=["case", "phecode"])


def test_a_row_is_statsmodels_adjusted_regression_and_the_family_is_every_row():
    cases, group = planted_cases()
    tests = enrichment(cases.people, cases.phecodes, group + 1)
    frame = cases.people.assign(member=(group == 1).astype(int), has=0)
    frame.loc[cases.phecodes.query("phecode == '428'")["case"], "has"] = 1
    fit = logit("has ~ member + onset_age + sex + race + site", frame).fit(disp=False)
    row = tests.query("subtype == 2 and comorbidity == '428'").iloc[0]
    assert (row.log_odds_ratio, row.standard_error) == pytest.approx((fit.params["member"], fit.bse["member"]))
    assert (row.n_with, row.n_cases, row.n_rest) == (frame.query("member == 1")["has"].sum(), 150, 300)
    assert len(tests) == 3 * 6
    np.testing.assert_allclose(tests["q_value"], multipletests(tests["p_value"], method="fdr_bh")[1])
    np.testing.assert_allclose(tests["p_bonferroni"], multipletests(tests["p_value"], method="bonferroni")[1])


def test_a_comorbidity_of_old_age_is_not_credited_to_an_old_subtype():
    rng = np.random.default_rng(0)
    subtype = np.repeat([1, 2], 1000)
    age = rng.normal(np.where(subtype == 1, 50, 65), 10)
    has = rng.random(2000) < 1 / (1 + np.exp(-(age - 60) / 8))
    row = enrichment(people_of(rng, 2000, onset_age=age), held(cataract=has), subtype).iloc[1]
    assert row.n_with > 1.8 * row.n_rest_with
    assert row.p_value > 0.05


def test_a_comorbidity_needs_enough_cases_with_it_and_without():
    case = np.arange(200)
    tests = enrichment(
        people_of(np.random.default_rng(0), 200),
        held(rare=case < 10, tested=case < 11, universal=case >= 10),
        case % 2 + 1,
    )
    assert set(tests["comorbidity"]) == {"tested"}


def test_a_subtype_that_is_a_whole_site_cannot_be_tested():
    rng = np.random.default_rng(0)
    subtype = np.repeat([1, 2, 3], 80)
    people = people_of(rng, 240, site=np.where(subtype == 3, "far", "near"))
    assert set(enrichment(people, held(common=rng.random(240) < 0.4), subtype)["subtype"]) == {1, 2}


def test_rare_levels_are_pooled_and_repeated_covariates_enter_once():
    assert levels(pd.Series(list("b" * 12 + "a" * 20 + "c" * 6 + "d" * 5))).tolist() == [1] * 12 + [0] * 20 + [2] * 11
    assert levels(pd.Series(list("a" * 20 + "c" * 6))).max() == 0
    people = people_of(np.random.default_rng(0), 200, race="unknown", onset_age=50.0)
    assert adjustment(people.assign(site=people["sex"])).shape[1] == 2
