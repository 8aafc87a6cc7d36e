from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter, CoxPHFitter
from statsmodels.formula.api import logit

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.subtypes.cases import FollowUp
from phevec.analytics.subtypes.outcomes import compare_outcomes, cumulative_incidence
from phevec.analytics.subtypes.shown import ShownOutcome
from tests.analytics.subtypes.planted import planted_cases

BASELINE = "onset_age + I(onset_age**2) + I(onset_age**3) + codes + I(codes**2) + sex"


def followed(rng, hazard, dying=0.1):
    """Cases without recorded deaths of their own, followed for one outcome."""
    n = len(hazard)
    times = np.stack([rng.uniform(1, 14, n), rng.exponential(1 / hazard), rng.exponential(1 / dying, n)])
    outcome = FollowUp("phecode:428", "Heart failure", times.min(axis=0), times.argmin(axis=0), np.zeros(n, bool))
    return replace(planted_cases((n,), died=False)[0], outcomes=[outcome])


def test_the_risk_is_the_planted_cumulative_incidence_with_death_competing():
    group = np.repeat([1, 2], 3000)
    hazard = np.array([0.05, 0.2])
    (found,) = compare_outcomes(followed(np.random.default_rng(0), hazard[group - 1]), group, 5)
    planted = hazard / (hazard + 0.1) * (1 - np.exp(-5 * (hazard + 0.1)))
    assert found.years == 5
    np.testing.assert_allclose(found.risks["risk"], planted, atol=0.02)
    assert (found.risks["upper"] < 1 - np.exp(-5 * hazard)).all()


def test_the_curve_and_its_interval_are_lifelines():
    (outcome,) = followed(np.random.default_rng(0), np.full(150, 0.1)).outcomes
    ours = cumulative_incidence(outcome.years, outcome.status)[30:120]
    theirs = AalenJohansenFitter().fit(outcome.years, outcome.status, event_of_interest=1)
    np.testing.assert_allclose(ours["risk"], theirs.cumulative_density_.iloc[30:120, 0])
    np.testing.assert_allclose(ours[["lower", "upper"]], np.sort(theirs.confidence_interval_.iloc[30:120]), atol=0.015)


def test_the_test_agrees_with_coxs_model():
    group = np.repeat([1, 2], 500)
    cases = followed(np.random.default_rng(0), np.where(group == 1, 0.1, 0.17))
    (found,), (outcome,) = compare_outcomes(cases, group, 5), cases.outcomes
    people = cases.people.assign(codes=np.log1p(cases.people["n_codes"]), onset_age=cases.people["onset_age"] / 10 - 6)
    frame = people.assign(
        group=group, years=outcome.years.clip(max=5), event=(outcome.status == 1) & (outcome.years <= 5)
    )
    without, both = (CoxPHFitter().fit(frame, "years", "event", formula=BASELINE + more) for more in ("", " + group"))
    assert found.added_value.statistic == pytest.approx(2 * (both.log_likelihood_ - without.log_likelihood_), rel=0.03)
    assert found.added_value.concordance_with == pytest.approx(both.concordance_index_, abs=0.003)
    assert found.added_value.statement == "The groups add to age, sex and the number of codes."


@pytest.mark.parametrize("column", ["onset_age", "n_codes"])
def test_groups_that_only_repeat_a_covariate_differ_in_risk_and_add_nothing(column):
    value = planted_cases((1000,))[0].people[column].to_numpy()
    value = value if column == "onset_age" else np.log1p(value)
    value, adds = (value - value.mean()) / value.std(), []
    for seed in range(15):
        rng = np.random.default_rng(seed)
        group = 1 + (value + rng.normal(0, 0.5, 1000) > 0)
        (found,) = compare_outcomes(followed(rng, 0.08 * np.exp(0.8 * value)), group, 5)
        assert found.risks["lower"][1] > found.risks["upper"][0]
        adds.append(found.added_value.adds)
    assert sum(adds) <= 3


def test_those_who_had_it_or_are_not_followed_are_not_at_risk():
    case, cases = np.arange(200), followed(np.random.default_rng(0), np.full(200, 0.1))
    outcome = replace(cases.outcomes[0], had_before=case < 30, years=np.where(case >= 160, 0, cases.outcomes[0].years))
    (found,) = compare_outcomes(replace(cases, outcomes=[outcome]), 1 + case // 100, 5)
    assert found.risks[["n_before", "n_at_risk"]].values.tolist() == [[30, 70], [0, 60]]
    (found,) = compare_outcomes(replace(cases, outcomes=[replace(outcome, years=0 * case)]), 1 + case // 100, 5)
    assert (found.risks.empty, found.added_value.adds) == (True, None)


def test_death_in_the_same_stay_is_a_description():
    rng, group = np.random.default_rng(0), np.repeat([1, 2, 3], 400)
    admitted = np.arange(1200) % 10 > 0
    died = admitted & (rng.random(1200) < np.array([0.05, 0.2, 0.4])[group - 1])
    cases, _ = planted_cases((1200,), in_stay=admitted, died_in_stay=died, died=False)
    (found,) = compare_outcomes(cases, group, 5)
    frame = cases.people.assign(group=group, y=died.astype(int), codes=np.log1p(cases.people["n_codes"]))[admitted]
    without, both = (logit(f"y ~ {BASELINE}{more}", frame).fit(disp=False) for more in ("", " + C(group)"))
    assert (found.is_forecast, found.years, found.curves.empty) == (False, None, True)
    assert found.risks["risk"].tolist() == pytest.approx(frame.groupby("group")["y"].mean().tolist())
    assert found.added_value.statistic == pytest.approx(2 * (both.llf - without.llf), rel=1e-3)
    assert "not a forecast" in found.added_value.statement


def test_a_few_events_in_one_group_hide_its_risk_and_the_tests_figures():
    group = np.repeat([1, 2], 300)
    (found,) = compare_outcomes(followed(np.random.default_rng(0), np.where(group == 1, 0.2, 0.004)), group, 5)
    shown = ShownOutcome(found, Disclosure(11))
    assert 0 < found.risks["n_events"][1] < 11
    assert (shown.risks[2], list(shown.curves)) == ("<11 with it", [1])
    assert not pd.Series([shown.statement]).str.contains(r"\d").any()


def test_the_words_do_not_tell_that_two_small_counts_reach_the_twenty_events_of_a_test():
    case, cases = np.arange(400), followed(np.random.default_rng(0), np.full(400, 0.1))

    def statement(events):
        status = (case % 200 < events).astype(int)
        outcome = replace(cases.outcomes[0], years=np.where(status, 0.1 + case / 500, 9), status=status)
        (found,) = compare_outcomes(replace(cases, outcomes=[outcome]), 1 + case // 200, 5)
        return ShownOutcome(found, Disclosure(11)).statement

    assert statement(3) == statement(10) != statement(11)


@pytest.mark.parametrize(
    ("is_real", "held_out", "ending"),
    [(True, 3, "It holds without them."), (False, 3, "it is not shown."), (True, 2000, "too few cases to test it.")],
)
def test_what_groups_add_is_tried_again_without_the_people_whose_outcomes_the_model_learned(is_real, held_out, ending):
    group, trained_on = np.repeat([1, 2], 450), np.arange(1, 901) % held_out > 0
    cases = followed(np.random.default_rng(0), np.where((group == 2) & (trained_on | is_real), 0.3, 0.08))
    (found,) = compare_outcomes(replace(cases, trained_on=trained_on), group, 5)
    assert found.added_value.statement.endswith(ending)


def test_a_horizon_of_a_few_days_is_not_called_a_month():
    cases = followed(np.random.default_rng(0), np.full(100, 0.1))
    outcome = replace(cases.outcomes[0], years=np.full(100, 5 / 365.25))
    (found,) = compare_outcomes(replace(cases, outcomes=[outcome]), np.ones(100, int), 5)
    assert ShownOutcome(found, Disclosure(11)).title == "Heart failure within 5 days of the landmark"
