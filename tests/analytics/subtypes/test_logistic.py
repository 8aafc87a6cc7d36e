import numpy as np
import pytest
from scipy import optimize, sparse, stats
from scipy.special import expit
from statsmodels.discrete.discrete_model import Logit

from phevec.analytics.subtypes.logistic import last_column_effects


def design_of(rng, n):
    return np.column_stack([np.ones(n), rng.normal(size=n), rng.random((n, 3)) < (0.5, 0.15, 0.3)])


def penalised_maximum(design, outcome, free):
    """Firth's objective, written out and given to a general optimiser."""

    def loss(coefficients):
        linear = design[:, :free] @ coefficients
        weight = expit(linear) * expit(-linear)
        penalty = np.linalg.slogdet(design.T @ (design * weight[:, None])).logabsdet / 2
        return np.logaddexp(0, linear).sum() - outcome @ linear - penalty

    return optimize.minimize(loss, np.zeros(free), method="BFGS", jac="3-point", options={"gtol": 1e-7})


@pytest.mark.filterwarnings("ignore")
def test_every_fit_equals_statsmodels_where_that_converges_and_is_firths_elsewhere():
    rng = np.random.default_rng(0)
    design = design_of(rng, 600)
    truth = np.column_stack([rng.uniform(-5.5, 1, 120), rng.normal(0, 0.7, (120, 4))])
    outcomes = rng.random((120, 600)) < expit(truth @ design.T)
    found = last_column_effects(design, outcomes)
    assert 5 < found.firth.sum() < 60
    assert np.isfinite(found.p_value).all()
    for row, outcome in enumerate(outcomes.astype(float)):
        try:
            fit = Logit(outcome, design).fit(disp=False)
        except np.linalg.LinAlgError:
            assert found.firth[row]
            continue
        # It also reports convergence once a separated coefficient is so large that its gradient underflows.
        assert found.firth[row] == (not fit.mle_retvals["converged"] or not fit.bse.max() < 1e3)
        if not found.firth[row]:
            ours = found.log_odds_ratio[row], found.standard_error[row], found.p_value[row]
            np.testing.assert_allclose(ours, (fit.params[-1], fit.bse[-1], fit.pvalues[-1]), rtol=1e-5, atol=1e-7)


def test_firth_on_a_table_with_an_empty_cell_adds_a_half_to_each_cell():
    member = np.repeat([1.0, 0.0], [30, 70])
    found = last_column_effects(np.column_stack([np.ones(100), member]), (np.arange(100) < 12)[None])
    assert found.firth[0]
    assert found.log_odds_ratio[0] == pytest.approx(np.log(12.5 / 18.5 / (0.5 / 70.5)), abs=1e-6)


@pytest.mark.parametrize("separated_by", ["subtype", "covariate", "age"])
def test_a_separated_fit_maximises_the_penalised_likelihood(separated_by):
    rng = np.random.default_rng(1)
    design = design_of(rng, 150)
    outcome = {
        "subtype": design[:, -1] * (rng.random(150) < 0.6),
        "covariate": design[:, 2] * (rng.random(150) < 0.4),
        "age": (design[:, 1] > 0.3).astype(float),
    }[separated_by]
    found = last_column_effects(design, outcome[None])
    full, null = (penalised_maximum(design, outcome, free) for free in (5, 4))
    assert found.firth[0]
    assert found.log_odds_ratio[0] == pytest.approx(full.x[-1], abs=1e-4)
    assert found.p_value[0] == pytest.approx(stats.chi2.sf(2 * (null.fun - full.fun), 1), rel=1e-4)


def test_rare_outcomes_without_an_effect_are_not_rejected_too_often():
    rng = np.random.default_rng(2)
    found = last_column_effects(design_of(rng, 400), sparse.csr_array(rng.random((2000, 400)) < 0.03))
    assert found.firth.mean() > 0.1
    assert 0.02 < (found.p_value < 0.05).mean() < 0.065
