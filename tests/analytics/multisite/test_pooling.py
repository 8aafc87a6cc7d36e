import numpy as np
import pytest
from scipy import optimize, stats

from phevec.analytics.multisite.pooling.meta_analysis import MetaAnalysis
from phevec.analytics.multisite.pooling.random_effects import pool, pool_shares
from phevec.analytics.multisite.pooling.report import pooled_report
from phevec.analytics.multisite.pooling.run import pooled_summary
from phevec.analytics.multisite.results.summary import listing, site_summary
from phevec.analytics.multisite.results.tables import PREDICTION_MEANS
from phevec.errors import InputError
from tests.site_results import result_of

FROZEN = {"task": "onset", "people": "everyone", "probe": "frozen"}
HOME = {"008": 0.9, "250": 0.7}


@pytest.mark.parametrize("scale", [1, 0.01])
def test_the_estimate_is_paule_and_mandels_with_hartung_and_knapps_interval(scale):
    values, errors = scale * np.array([0.1, 0.5, 0.35, 0.9, 0.2]), scale * np.array([0.1, 0.2, 0.05, 0.15, 0.1])

    def excess(variance):
        weights = 1 / (errors**2 + variance)
        return weights @ (values - np.average(values, weights=weights)) ** 2 - 4

    variance = optimize.brentq(excess, 0, 1, xtol=1e-14)
    weights = 1 / (errors**2 + variance)
    found = pool(values, errors)
    assert found.tau == pytest.approx(variance**0.5, rel=1e-3)
    assert found.value == pytest.approx(np.average(values, weights=weights), rel=1e-3)
    assert found.upper - found.value == pytest.approx(stats.t.isf(0.025, 4) / weights.sum() ** 0.5, rel=1e-3)
    assert found.i_squared == pytest.approx(1 - 4 / (excess(0) + 4))


def test_intervals_cover_the_true_mean_when_sites_differ():
    random, errors = np.random.default_rng(0), np.array([0.05, 0.1, 0.1, 0.2])
    found = [pool(random.normal(0, np.hypot(0.2, errors)), errors) for _ in range(400)]
    assert np.mean([one.lower < 0 < one.upper for one in found]) == pytest.approx(0.95, abs=0.03)


def test_sites_that_agree_exactly_keep_their_own_uncertainty():
    found = pool_shares(np.array([0.8, 0.8, 0.8]), np.full(3, 0.02))
    assert (found.value, found.tau, found.i_squared) == pytest.approx((0.8, 0, 0))
    assert found.lower < 0.77


def test_a_perfect_auroc_pools():
    assert pool_shares(np.array([1.0, 0.999]), np.array([0, 0.001])).value > 0.998


def test_the_change_from_internal_is_not_a_change_of_targets():
    meta = MetaAnalysis([result_of("a", {"008": 0.88}, internal=HOME), result_of("b", {"250": 0.68}, internal=HOME)])
    change = meta.estimate(PREDICTION_MEANS, "change", **FROZEN)
    assert (change.value, change.i_squared) == pytest.approx((-0.02, 0))
    assert meta.estimate(PREDICTION_MEANS, "auroc", **FROZEN).i_squared > 0.9


def test_outcomes_are_pooled_one_by_one_and_never_averaged():
    results = [result_of(site, HOME, internal=HOME, task="outcomes", name="Death") for site in "ab"]
    meta = MetaAnalysis(results)
    for text in (pooled_report(meta).partition("How it was pooled</h2>")[0], "\n".join(pooled_summary(meta))):
        assert "0.900" in text
        assert "0.700" in text
        assert "mean auroc" not in text.lower()
    assert "Mean AUROC" not in "\n".join(site_summary(results[0]))
    assert "0.900" in "\n".join(site_summary(results[0]))


def test_the_training_site_and_one_that_was_not_scored_are_not_pooled():
    others = [result_of("home", HOME, is_internal=True), result_of("snomed", {}, is_scored=False)]
    found = MetaAnalysis([result_of("a", {"250": 0.6}), *others]).estimate(PREDICTION_MEANS, "auroc", **FROZEN)
    assert (found.sites, found.value) == (1, pytest.approx(0.6))
    assert "not scored" in pooled_report(MetaAnalysis(others))


@pytest.mark.parametrize(
    ("other", "message"), [({"site": "b", "kit": "kit-2"}, "kit-1.*kit-2"), ({"site": "LEEDS "}, "Two results.*Leeds")]
)
def test_two_kits_or_one_name_twice_are_refused(other, message):
    with pytest.raises(InputError, match=message):
        MetaAnalysis([result_of("Leeds", HOME), result_of(aurocs=HOME, **other)])


def test_a_strangers_text_stays_text_in_pages_that_load_nothing(open_page):
    markup = "<img src=x onerror=alert(1)>$x^$"
    results = [result_of(site, HOME, internal=HOME, name=markup, notes=[markup]) for site in (markup, "b", "c")]
    for html in (pooled_report(MetaAnalysis(results)), listing(results[0], str)):
        page = open_page(html)
        assert page.locator("img").count() == 0
        assert markup in page.inner_text("main")
