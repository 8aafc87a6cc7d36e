import numpy as np
import pytest
from scipy.special import softmax
from sklearn.mixture import GaussianMixture

from phevec.analytics.subtypes.gaussians import fit_gaussians

RNG = np.random.default_rng(0)
POINTS = {
    "skewed": RNG.gamma(2, size=(400, 4)) + 5 * (RNG.random((400, 1)) < 0.3),
    "three distinct": RNG.normal(size=(3, 2))[RNG.integers(3, size=200)],
}


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("name", POINTS)
@pytest.mark.parametrize("covariance", ["tied", "full"])
@pytest.mark.parametrize("components", [1, 2, 5])
def test_the_fit_and_its_bic_equal_scikit_learns(name, covariance, components):
    points = POINTS[name]
    ours, bic = fit_gaussians(points, components, covariance, seed=3)
    theirs = GaussianMixture(components, covariance_type=covariance, reg_covar=1e-3, n_init=3, random_state=3)
    assert bic == pytest.approx(theirs.fit(points).bic(points), rel=1e-9)
    own, other = np.argsort(ours.weights), np.argsort(theirs.weights_)
    np.testing.assert_allclose(ours.means[own], theirs.means_[other], atol=1e-8)
    expected = np.broadcast_to(theirs.covariances_, ours.covariances.shape)
    np.testing.assert_allclose(ours.covariances[own], expected[other], atol=1e-8)
    posteriors = softmax(ours.log_terms(points), axis=1)
    np.testing.assert_allclose(posteriors[:, own], theirs.predict_proba(points)[:, other], atol=1e-8)
