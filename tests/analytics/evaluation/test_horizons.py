"""A study's risks and figures under censoring, against a planted truth and other libraries."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest
from lifelines import AalenJohansenFitter
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sksurv.metrics import brier_score, concordance_index_censored, cumulative_dynamic_auc
from sksurv.util import Surv
from statsmodels.api import GLM, add_constant, families

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.comparison.examination import Examination
from phevec.analytics.evaluation.entrants import fitted_probes
from phevec.analytics.evaluation.metrics.bootstrap import Interval, resample, standard_error
from phevec.analytics.evaluation.metrics.concordance import concordance
from phevec.analytics.evaluation.metrics.decision import net_benefit
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, NEITHER, Columns
from phevec.analytics.evaluation.probes.fitting import Tuner
from phevec.analytics.evaluation.probes.frozen import Probes
from phevec.analytics.evaluation.probes.hazards import Followed, fit_hazards
from phevec.analytics.evaluation.report.findings import StudyFindings
from phevec.analytics.evaluation.studies.page import study_report
from phevec.analytics.evaluation.studies.verdict import Verdict, summary
from phevec.analytics.evaluation.tasks import censoring
from phevec.analytics.evaluation.tasks.outcome import CENSORED, COMPETING, EVENT, TimeToEvent
from phevec.analytics.evaluation.tasks.study import Target
from phevec.split import SplitSettings
from phevec.warehouse.manifest import Build
from tests.analytics.evaluation.cohorts import BOOSTING, CODES, data_of, drawn, settings, studied
from tests.analytics.evaluation.studies import COUNTS, DEMOGRAPHICS, MODEL, QUICK, people

BUILD = Build(build_id="20200101T000000Z-0", split=SplitSettings(), phecodes="1.2", phecode_map_hash="")


def censored_sample(count=600, competing=0.0):
    """Scores, and follow-up on days that are all different."""
    random = np.random.default_rng(1)
    score = random.normal(size=count)
    times = random.exponential(size=(3, count)) / np.array(
        [0.7 + 0 * score, np.exp(score), competing + 1e-9 + 0 * score]
    )
    days = times.min(axis=0).argsort().argsort() + 1
    status = np.array([CENSORED, EVENT, COMPETING])[times.argmin(axis=0)]
    return score, TimeToEvent(days, status, np.zeros(count, bool), days, days)


def measured(score, times, horizon):
    weight = censoring.censoring_weights(times, np.ones((len(score), 2)), [horizon // 2, horizon])
    is_case = (times.status == EVENT) & (times.days <= horizon)
    labels = np.where(weight == 0, NEITHER, np.where(is_case, CASE, CONTROL))
    return Examination(people(len(score)), QUICK).measure(score, labels, weight).draws, weight, is_case


def test_auroc_and_brier_score_at_a_horizon_are_those_of_scikit_survival():
    score, times = censored_sample()
    horizon = int(times.days[(times.status == EVENT) & (times.days > 350)].min())
    survival = Surv.from_arrays(times.status == EVENT, times.days)
    draws, *_ = measured(score, times, horizon)
    assert draws["auroc"][0] == pytest.approx(cumulative_dynamic_auc(survival, survival, score, [horizon])[1], abs=1e-5)
    assert draws["brier"][0] == pytest.approx(brier_score(survival, survival, expit(-score), [horizon])[1][0], abs=1e-5)


def test_the_observed_risk_is_aalen_and_johansens_and_the_slope_a_weighted_regressions():
    score, times = censored_sample(competing=0.8)
    draws, weight, is_case = measured(score, times, 400)
    curve = AalenJohansenFitter(calculate_variance=False).fit(times.days, times.status, event_of_interest=EVENT)
    assert draws["prevalence"][0] == pytest.approx(curve.predict(400), abs=1e-5)
    known = weight > 0
    fit = GLM(is_case[known], add_constant(score[known]), families.Binomial(), var_weights=weight[known]).fit()
    assert draws["calibration_slope"][0] == pytest.approx(fit.params[1], abs=1e-4)


def test_concordance_is_harrells_with_tied_days_and_scores_and_its_error_is_the_bootstraps():
    score, times = censored_sample(300)
    score, days, is_case = score.round(1), times.days // 10, times.status == EVENT
    person, samples = np.arange(300), resample(300, 150, 0)
    draws = concordance(score, days, is_case, person, samples)
    assert draws[0] == pytest.approx(concordance_index_censored(is_case, days + 1, score)[0])
    rows = [np.repeat(person, counts.astype(int)) for counts in samples.T]
    exact = [concordance(score[own], days[own], is_case[own], person, samples[:, :1])[0] for own in rows]
    assert standard_error(draws) == pytest.approx(standard_error(np.array(exact)), rel=0.05)


def test_net_benefit_is_the_cases_found_less_the_false_alarms_at_the_thresholds_odds():
    risk, is_case, weight = np.array([0.1, 0.2, 0.3, 0.6]), np.array([True, False, True, False]), np.array([1, 2, 3, 4])
    found = net_benefit(risk, is_case, weight, np.arange(4), np.ones((4, 1), np.float32), np.array([0.2, 0.5]))
    np.testing.assert_allclose(found[:, 0], [(3 - 6 * 0.25) / 10, -4 / 10])


def test_a_hazards_probe_is_a_poisson_regression():
    random = np.random.default_rng(0)
    columns, exposure = Columns(random.normal(size=(3000, 2)).astype(np.float32), None), random.uniform(0.05, 0.3, 3000)
    happens = random.random(3000) < exposure * np.exp(0.5 * columns.covariates[:, 0])
    labels = np.where(happens, exposure, -exposure).astype(np.float32)[:, None]
    fit = GLM(happens, add_constant(columns.covariates), families.Poisson(), exposure=exposure).fit()
    np.testing.assert_allclose(
        Tuner(columns, np.arange(3000), np.arange(9)).fit(labels).weights[:, 0], fit.params, atol=5e-3
    )


def fitted_to(score, days, windows):
    """Hazards from one column and the days until the outcome, with nobody censored and no death."""
    columns, rows = Columns(score[:, None].astype(np.float32), None), np.arange(len(score))
    followed = until(days, windows[-1][-1])
    return fit_hazards(Tuner, columns, rows[1000:], rows[:1000], [followed], np.array(windows), None, 11), columns


def until(days, last):
    return Followed(np.minimum(np.ceil(days), last).astype(int), days <= last, np.zeros(len(days), bool))


def test_no_risk_is_lost_to_the_days_before_the_time_at_risk():
    random = np.random.default_rng(0)
    days = 180 + random.exponential(1000, 6000)
    hazards, columns = fitted_to(random.normal(size=6000), days, [(0, 180, 270)])
    assert expit(hazards.logits(columns)).mean() == pytest.approx(np.mean(days <= 270), rel=0.1)


def test_a_recalibration_on_short_follow_up_holds_at_a_horizon_that_nobody_has_reached():
    """The score has lost half its strength, and the same share of people fall ill."""
    random = np.random.default_rng(0)
    score = random.normal(size=20_000)
    then, now = (random.exponential(size=20_000) / (1e-4 * np.exp(b * score - b * b / 2)) for b in (1.2, 0.6))
    hazards, columns = fitted_to(score, then, [(0, 0, 300), (0, 0, 1000)])
    risks = expit(hazards.recalibrated(columns, {0: until(now, 300)}, (1.0, 0.5)).logits(columns))
    assert risks.mean(axis=0) == pytest.approx([np.mean(now <= 300), np.mean(now <= 1000)], rel=0.12)


@pytest.mark.parametrize(
    ("auroc", "slope", "said"),
    [
        ((0.62, 0.48, 0.75), (1.0, -0.2, 2.2), "svd is not shown to be better than chance."),
        ((0.50, 0.48, 0.52), (0.0, -0.1, 0.1), "Its calibration is uncertain."),
        ((0.75, 0.72, 0.78), (1.0, 0.9, 1.1), "Its risks agree with what happened."),
    ],
)
def test_a_verdict_says_no_more_than_the_intervals_do(auroc, slope, said):
    figures = {("target", "auroc"): Interval(*auroc), ("target", "calibration_slope"): Interval(*slope)}
    findings = SimpleNamespace(get=lambda _, *name, **place: figures.get(name), shown=lambda *_: None)
    verdict = Verdict(findings, MODEL, Target("death@365", "", ""), Disclosure(11))
    assert said in [verdict.headline, *verdict.sentences]


@pytest.fixture(scope="module")
def planted():
    """Code 0 brings the outcome, code 1 death, and code 2 an early end to observation."""
    random = np.random.default_rng(0)
    codes = random.random((9000, CODES)) < 0.3
    outcome, death = 2e-4 * np.exp(1.5 * codes[:, 0] + 0.5 * codes[:, 3]), 2e-4 * np.exp(2 * codes[:, 1])
    tables = drawn(codes, random.integers(0, 3400, len(codes)), outcome, death, 3e-4 * np.exp(1.2 * codes[:, 2]))
    comparison = studied(tables, codes, settings(outcomes=("cohort:2", "death")))
    rows = comparison.study.rows["person_id"].iloc[comparison.study.split("test")]
    return comparison, tables, codes[rows], outcome[rows], death[rows]


@pytest.mark.parametrize("contender", [MODEL, BOOSTING, COUNTS], ids=lambda one: one.label)
def test_risks_are_the_planted_cumulative_incidence_and_never_fall(planted, contender):
    comparison, _, _, outcome, death = planted
    risks = comparison.trials[contender].risks
    for number, days in enumerate((365, 1095)):
        truth = outcome / (outcome + death) * -np.expm1(-(outcome + death) * days)
        assert risks[number].mean() == pytest.approx(truth.mean(), rel=0.07)
        assert np.abs(risks[number] - truth).mean() < 0.2 * truth.mean()
        assert risks[2 + number].mean() == pytest.approx(-np.expm1(-death * days).mean(), rel=0.07)
    assert risks[1].mean() < 0.9 * -np.expm1(-outcome * 1095).mean()
    assert (risks[0] <= risks[1]).all()
    assert (risks[2] <= risks[3]).all()


def test_the_figures_are_those_that_follow_up_without_censoring_would_give(planted):
    comparison, _, _, outcome, death = planted
    truth, risk = outcome / (outcome + death) * -np.expm1(-(outcome + death) * 1095), comparison.trials[MODEL].risks[1]
    expected = {
        "auroc": roc_auc_score(np.repeat([1, 0], len(risk)), np.tile(risk, 2), sample_weight=[*truth, *(1 - truth)]),
        "brier": np.mean(truth * (1 - risk) ** 2 + (1 - truth) * risk**2),
        "incidence": truth.mean(),
        "calibration_slope": 1,
    }
    for name, value in expected.items():
        found = StudyFindings(comparison).get(MODEL, "target", name, target="cohort:2@1095")
        assert found.lower < value < found.upper, name


def test_a_lower_brier_score_is_better(planted):
    gain = StudyFindings(planted[0]).get(MODEL, "difference", "brier", target="death@1095", against="demographics")
    assert (gain.upper < 0, gain.verdict) == (True, "better")


@pytest.mark.parametrize("contender", [MODEL, BOOSTING], ids=lambda one: one.label)
def test_saved_hazards_give_the_same_risks_and_keep_the_question(planted, contender):
    comparison, _, codes, *_ = planted
    probes = Probes.from_bytes(fitted_probes(comparison, contender, "analysis", BUILD).to_bytes())
    assert probes.origin.settings == comparison.settings
    rows = comparison.study.rows.iloc[comparison.study.split("test")]
    vectors = codes.astype(np.float32) if contender == MODEL else sparse.csr_array(codes.astype(np.float32))
    np.testing.assert_allclose(
        probes.only(("death@365",)).risks(rows, vectors)[:, 0], comparison.trials[contender].risks[2]
    )


def test_the_report_opens_with_a_verdict_and_its_figures_are_svg_files(planted, open_page):
    comparison, tables, *_ = planted
    with data_of(**tables) as data:
        files = study_report(comparison, data, "own", "analysis", BUILD, 11)
    page = open_page(files.pop("own.html"))
    verdict = page.locator(".finding").first.inner_text()
    assert "Cohort 2 within 1 year" in verdict
    assert "svd is of use, and is not shown to be better than boosting or counts." in verdict
    assert "agree with what happened" in verdict
    assert verdict.splitlines()[-1].split(". ")[0] in summary(comparison, False, 11)
    assert sorted(link.get_attribute("href") for link in page.locator("a[download]").all()) == sorted(files)
    assert len(files) == 1 + 2 * 4
    assert all(svg.startswith("<svg") and 'xmlns="http://www.w3.org/2000/svg"' in svg for svg in files.values())
    assert "TRIPOD+AI" in page.inner_text("main")


@pytest.fixture(scope="module")
def noise():
    """The codes tell when a person entered and how soon they will leave, and nothing about the outcome."""
    random = np.random.default_rng(2)
    entry, restless = random.integers(0, 3500, 12_000), random.random(12_000) < 0.4
    codes = random.random((12_000, CODES)) < (0.05 + 0.5 * entry / 3500 + 0.4 * restless)[:, None]
    codes[:, 0] = restless
    return drawn(codes, entry, np.full(12_000, 3e-4), 1e-9, np.where(restless, 1.5e-3, 1e-4)), codes


def test_every_method_is_at_chance_on_noise_with_informative_entry_and_censoring(noise):
    comparison = studied(*noise, settings())
    for contender in comparison.trials:
        for target in comparison.study.labels.targets:
            for name in ("auroc", "concordance"):
                found = StudyFindings(comparison).get(contender, "target", name, target=target.id)
                assert abs(found.value - 0.5) < 0.035, (contender.label, target.id, name)
    assert "no better than chance" in summary(comparison, False, 11)


def test_a_score_that_only_knows_who_leaves_is_at_chance_where_one_curve_of_censoring_would_flatter_it(noise):
    study = studied(*noise, settings(days=(1095,)), [DEMOGRAPHICS]).study
    score, labels = noise[1][study.rows["person_id"]].sum(axis=1).astype(float), study.labels.values[:, 0]
    times = study.survival.times["cohort:2"]
    examination = Examination(study.rows, QUICK)
    assert examination.measure(score, labels, study.survival.weights[:, 0]).draws["auroc"][0] == pytest.approx(
        0.5, abs=0.02
    )
    assert measured(score, times, 1095)[0]["auroc"][0] > 0.57


def test_testing_after_a_date_keeps_later_days_out_of_training(planted):
    own = settings(days=(365,), test_after=date(2015, 12, 31))
    study = studied(planted[1], np.zeros((9000, 1)), own, [DEMOGRAPHICS]).study
    entered, is_test = study.rows["index_date"].to_numpy("datetime64[D]"), study.rows["split"] == "test"
    assert entered[is_test].min() > np.datetime64("2015-12-31")
    for times in study.survival.times.values():
        assert (entered + times.days)[~is_test].max() == np.datetime64("2015-12-31")
