import base64
import gzip
import json

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_curve

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.comparison.examination import Examination
from phevec.analytics.evaluation.metrics.curves import SENSITIVITIES, operating_points
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, NEITHER
from phevec.analytics.evaluation.report.curves import curves_of, packed_curves, prevalence
from phevec.analytics.evaluation.report.findings import StudyFindings
from tests.analytics.evaluation.studies import QUICK, compared, people, planted, study_of

CELLS = Disclosure(11)


def measured(logits, is_case):
    return Examination(people(len(logits)), QUICK, factors=()).measure(logits, np.where(is_case, CASE, CONTROL))


@pytest.mark.parametrize("digits", [9, 0])
def test_the_operating_points_lie_on_scikit_learns_roc_curve_even_with_ties(digits):
    random = np.random.default_rng(0)
    logits = random.normal(-1, 1.5, 2000).round(digits)
    is_case = random.random(2000) < expit(logits)
    points, (rates, found, _) = operating_points(logits, is_case), roc_curve(is_case, logits, drop_intermediate=False)
    expected = np.interp(SENSITIVITIES - 1e-9, found, rates)
    np.testing.assert_allclose(points.false_positive_rate[1:-1], expected[1:-1], atol=1e-6)
    assert points.risk[-1] == pytest.approx(expit(logits).mean())


def test_true_risks_lie_on_the_diagonal_and_inflated_ones_below_it():
    random = np.random.default_rng(0)
    logits = random.normal(-3, 1.2, 20_000)
    is_case = random.random(len(logits)) < expit(logits)
    true, inflated = (curves_of(measured(logits + shift, is_case), CELLS) for shift in (0, 1))
    assert "fitted" not in true
    np.testing.assert_allclose(true["observed"], true["predicted"], rtol=0.25)
    assert (np.array(inflated["observed"]) < 0.7 * np.array(inflated["predicted"])).all()
    half = logits >= np.median(logits[is_case])
    assert true["measured"]["precision"][9] == pytest.approx(is_case[half].mean(), rel=0.05)


def test_few_cases_get_few_points_and_a_fitted_curve_with_their_auroc():
    is_case = np.arange(1000) < 35
    found = measured(np.random.default_rng(0).normal(size=1000) + 1.2 * is_case, is_case)
    curves = curves_of(found, CELLS)
    assert curves["measured"]["sensitivity"] == [0.5, 1]
    area = np.trapezoid([0, *curves["fitted"]["sensitivity"]], [0, *curves["fitted"]["rate"]])
    assert area == pytest.approx(found.draws["auroc"][0], abs=0.01)


def test_no_point_moves_with_a_few_controls_among_the_top_cases_or_with_a_few_more_cases():
    def shown(intruders, n_cases):
        """A third of the cases outrank all controls but a few."""
        counts = [n_cases // 3, n_cases - n_cases // 3, intruders, 100 - intruders, 900]
        logits = np.repeat([2.0, 0.0, 3.0, 1.0, -3.0], counts)
        found = measured(logits, np.arange(len(logits)) < n_cases)
        return curves_of(found, CELLS)["measured"], prevalence(found, CELLS)

    assert len({repr(shown(few, n_cases)) for few in (0, 1, 5, 10) for n_cases in (42, 45, 48)}) == 1


def test_a_thousand_phecodes_take_under_a_megabyte_and_a_scarce_one_has_no_data():
    rows, matrices, cases = planted(3000)
    is_test = (rows["split"] == "test").to_numpy()
    scarce = np.where(is_test, np.cumsum(is_test) <= 10, cases["noise"])
    (comparison,) = compared(study_of(rows, cases | {"scarce": scarce}), matrices)
    packed = packed_curves(StudyFindings(comparison), CELLS)
    assert len(packed) / len(cases) < 1000
    assert json.loads(gzip.decompress(base64.b64decode(packed)))["targets"]["scarce"] == {
        "name": "Disease scarce",
        "cases": "<20",
    }


def test_true_risks_stay_on_the_diagonal_where_most_controls_are_censored():
    random = np.random.default_rng(0)
    logits = random.normal(-2, 1.2, 20_000)
    is_case, stays = random.random(len(logits)) < expit(logits), np.where(logits > -2, 0.2, 0.6)
    labels = np.select([is_case, random.random(len(logits)) < stays], [CASE, CONTROL], NEITHER)
    examination = Examination(people(len(logits)), QUICK, factors=())
    curves = curves_of(examination.measure(logits, labels, np.where(is_case, 1, 1 / stays)), CELLS)
    np.testing.assert_allclose(curves["predicted"], curves["observed"], rtol=0.2)
