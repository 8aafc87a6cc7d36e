import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import survdiff
from statsmodels.formula.api import phreg

from phevec.analytics.subtypes.survival import log_rank, survival
from tests.analytics.subtypes.planted import HAZARDS, lifetimes, people_of, planted_cases


def test_curves_and_hazard_ratios_recover_the_planted_hazards():
    cases, group = planted_cases((900, 700, 600))
    found = survival(cases.people, group + 1, 10)
    at_five = found.curves[found.curves["years"] <= 5].groupby("subtype").last()
    np.testing.assert_allclose(at_five["survival"], np.exp(-5 * HAZARDS), atol=0.04)
    assert found.curves["years"].max() == 10
    pairs = found.tests.query("test == 'cox-pair'")
    np.testing.assert_allclose(pairs["hazard_ratio"], HAZARDS[1:] / HAZARDS[0], rtol=0.2)
    assert (found.tests.query("test == 'log-rank-pair'").eval("p_bonferroni == 3 * p_value")).all()


def test_log_rank_and_cox_equal_statsmodels():
    cases, group = planted_cases()
    tests = survival(cases.people, group + 1, 50).tests.set_index("test")
    frame = cases.people.assign(subtype=group + 1)
    assert tests.loc["log-rank", "statistic"] == pytest.approx(survdiff(frame.follow_up, frame.died, group)[0])
    fit = phreg("follow_up ~ C(subtype) + onset_age + sex + race + site", frame, status=frame.died).fit()
    np.testing.assert_allclose(tests.loc["cox-pair", "hazard_ratio"], np.exp(fit.params[:2]), rtol=1e-3)
    np.testing.assert_allclose(tests.loc["cox-pair", "lower"], np.exp(fit.conf_int()[:2, 0]), rtol=1e-3)


def test_without_an_effect_log_rank_rejects_at_about_its_nominal_rate():
    rng = np.random.default_rng(0)
    rejected = [
        log_rank(pd.DataFrame(lifetimes(rng, np.full(200, 0.1)) | {"subtype": rng.integers(1, 4, 200)}))["p_value"]
        < 0.05
        for _ in range(200)
    ]
    assert 0.02 <= np.mean(rejected) <= 0.09


def test_cox_sees_through_a_difference_that_age_alone_makes():
    rng = np.random.default_rng(0)
    subtype = np.repeat([1, 2], 500)
    age = rng.normal(np.where(subtype == 1, 50, 65), 10)
    people = people_of(rng, 1000, onset_age=age, **lifetimes(rng, 0.08 * np.exp((age - 60) / 12)))
    p_value = survival(people, subtype, 10).tests.set_index("test")["p_value"]
    assert p_value["log-rank"] < 1e-10
    assert p_value["cox"] > 0.05


def test_crossing_hazards_are_reported_for_the_subtype_that_has_them():
    rng = np.random.default_rng(0)
    subtype = np.repeat([1, 2, 3], 300)
    time = 4 * rng.weibull(np.where(subtype == 3, 3, 1))
    tests = survival(people_of(rng, 900, follow_up=time, died=True), subtype, 10).tests.query("test == 'cox-pair'")
    assert (tests["p_proportional"] < 0.001).tolist() == [False, True]


def test_a_subtype_without_deaths_has_no_hazard_ratio_and_the_others_keep_theirs():
    cases, group = planted_cases()
    found = survival(cases.people.assign(died=cases.people["died"] & (group != 0)), group + 1, 10)
    assert found.tests.query("test == 'cox-pair'")[["subtype", "versus"]].values.tolist() == [[3, 2]]
    assert "no death" in found.note


@pytest.mark.parametrize(
    ("columns", "reason"), [({"follow_up": 0.0}, "after the landmark"), ({"died": False}, "deaths")]
)
def test_without_follow_up_or_deaths_it_is_left_out_with_the_reason(columns, reason):
    cases, group = planted_cases(**columns)
    found = survival(cases.people, group + 1, 10)
    assert found.curves.empty
    assert found.tests.empty
    assert reason in found.note
