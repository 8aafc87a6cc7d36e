import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import norm
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from phevec.analytics.evaluation.metrics.bootstrap import interval, p_value, resample, share_interval, standard_error
from phevec.analytics.evaluation.metrics.calibration import calibration, risk_bins
from phevec.analytics.evaluation.metrics.discrimination import Ranking

pytestmark = pytest.mark.filterwarnings("error")


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 7)), max_size=40))
def test_every_sample_equals_scikit_learn_on_the_people_drawn_even_with_ties(rows):
    scores, is_case, person = map(np.array, zip((2, True, 0), (2, False, 1), *rows, strict=True))
    weights = resample(8, 3, seed=0)
    ranking = Ranking(scores, is_case, person, weights)
    for drawn, auroc, precision in zip(weights[person].T, ranking.auroc(), ranking.average_precision(), strict=True):
        if drawn[is_case].any() and drawn[~is_case].any():
            assert auroc == pytest.approx(roc_auc_score(is_case, scores, sample_weight=drawn))
            assert precision == pytest.approx(average_precision_score(is_case, scores, sample_weight=drawn))
        else:
            assert np.isnan(auroc)


def miscalibrated(count=4000):
    random = np.random.default_rng(0)
    logits = random.normal(-2, 2, count)
    return logits, random.random(count) < expit(0.6 * logits - 1)


def test_calibration_equals_statsmodels_in_value_and_in_robust_standard_error():
    logits, is_case = miscalibrated()
    found = calibration(logits, is_case, np.arange(4000), resample(4000, 1500, seed=0))
    slope = sm.GLM(is_case, sm.add_constant(logits), sm.families.Binomial()).fit(cov_type="HC0")
    level = sm.GLM(is_case, np.ones(4000), sm.families.Binomial(), offset=logits).fit(cov_type="HC0")
    assert (found.slope[0], found.intercept[0]) == pytest.approx((slope.params[1], level.params[0]))
    errors = standard_error(found.slope), standard_error(found.intercept)
    assert errors == pytest.approx((slope.bse[1], level.bse[0]), rel=0.06)
    assert found.brier[0] == pytest.approx(brier_score_loss(is_case, expit(logits)), rel=1e-5)


@pytest.mark.parametrize("factor", [0.01, -1, 2.5, 500])
def test_the_slope_of_scaled_logits_is_scaled(factor):
    logits, is_case = miscalibrated()
    people = np.arange(4000), resample(4000, 2, seed=0)
    for scores in (logits, 9 * np.sign(logits + 1)):
        slope, scaled = (calibration(scores * times, is_case, *people).slope[0] for times in (1, factor))
        assert scaled * factor == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("logits", [[-3, -2, 1, 2], [0, 0, 0, 0]])
def test_scores_that_separate_the_classes_or_are_all_equal_have_no_slope(logits):
    found = calibration(np.array(logits, float), np.array([0, 0, 1, 1], bool), np.arange(4), resample(4, 5, seed=0))
    assert np.isnan(found.slope).all()
    assert np.isfinite(found.intercept[0])


def test_the_bands_of_risk_hold_every_row_once():
    logits, is_case = miscalibrated()
    logits[:2] = -800, 800
    assert risk_bins(logits, is_case).sum(axis=1) == pytest.approx([4000, is_case.sum(), expit(logits).sum()])


@pytest.mark.parametrize("true_auroc", [0.5, 0.85])
def test_intervals_hold_the_true_auroc_95_times_in_100_with_only_twenty_cases(true_auroc):
    random, weights = np.random.default_rng(0), resample(400, 300, seed=0)
    is_case, held = np.arange(400) < 20, 0
    for _ in range(600):
        scores = random.normal(size=400) + is_case * norm.ppf(true_auroc) * 2**0.5
        found = share_interval(Ranking(scores, is_case, np.arange(400), weights).auroc(), 20)
        held += found.lower <= true_auroc <= found.upper
    assert 0.93 <= held / 600 <= 0.98


def test_equally_good_scores_differ_significantly_about_5_times_in_100():
    random, weights = np.random.default_rng(0), resample(400, 300, seed=0)
    is_case, rejected = np.arange(400) < 20, 0
    for _ in range(600):
        shared = random.normal(size=400) + is_case
        one, other = (Ranking(shared + random.normal(0, 0.3, 400), is_case, np.arange(400), weights) for _ in range(2))
        gain = one.auroc() - other.auroc()
        found, significant = interval(gain, 20), p_value(gain, 20) < 0.05
        assert significant == (not found.lower <= 0 <= found.upper)
        rejected += significant
    assert 0.015 <= rejected / 600 <= 0.065


def test_repeating_each_persons_row_does_not_narrow_an_interval():
    logits, is_case = miscalibrated(500)
    weights, person = resample(500, 100, seed=0), np.repeat(np.arange(500), 6)
    once = Ranking(logits, is_case, np.arange(500), weights).auroc()
    np.testing.assert_allclose(Ranking(logits[person], is_case[person], person, weights).auroc(), once)


def test_a_perfect_auroc_that_rounding_put_above_one_lies_in_its_interval():
    value, lower, upper = share_interval(np.array([1 + 1.5e-8, 1, 1 + 1.5e-8, 1 - 3e-8]))
    assert lower <= value == upper == 1
