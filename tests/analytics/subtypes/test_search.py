import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from phevec.analytics.subtypes.gaussians import Gaussians, groupings
from phevec.analytics.subtypes.search import find_subtypes
from phevec.analytics.subtypes.settings import SubtypeSettings
from tests.analytics.subtypes.planted import clumps

QUICK = SubtypeSettings(resamples=5)


def correlated(rng, values):
    return values @ (rng.normal(size=(50, 50)) * 0.8 ** np.arange(50)[:, None])


@pytest.mark.parametrize("cases", [100, 300, 1500])
def test_vectors_from_one_gaussian_give_one_subtype(cases):
    rng = np.random.default_rng(cases)
    mixture, evidence = find_subtypes(correlated(rng, rng.normal(size=(cases, 50))), QUICK)
    assert (mixture.count, evidence.best.components) == (1, 1)


@pytest.mark.parametrize("shape", ["skewed", "heavy-tailed", "flat"])
def test_one_group_that_is_not_gaussian_takes_several_components_but_stays_one_subtype(shape):
    rng = np.random.default_rng(0)
    values = {
        "skewed": rng.lognormal(0, 0.7, (1200, 50)),
        "heavy-tailed": rng.standard_t(3, (1200, 50)),
        "flat": rng.random((1200, 50)),
    }[shape]
    mixture, evidence = find_subtypes(correlated(rng, values), QUICK)
    assert evidence.best.components > 1
    assert mixture.count == 1


def test_skewed_groups_are_found_whole_and_numbered_by_size():
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1, 2], [200, 500, 350])
    vectors = clumps(rng, group, 14) + np.outer(3 * rng.lognormal(0, 0.7, len(group)), np.eye(50)[9])
    mixture, evidence = find_subtypes(vectors, QUICK)
    assert evidence.best.components > 3
    assert (mixture.assign(vectors) == np.array([3, 1, 2])[group]).mean() > 0.99
    assert min(evidence.division(3).jaccard) > 0.9


def test_a_few_outliers_are_no_subtype_and_leave_no_component_of_their_own():
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1], 150)
    vectors = clumps(rng, group)
    vectors[:3, 7] += 60
    mixture, _ = find_subtypes(vectors, QUICK)
    assert adjusted_rand_score(group[3:], mixture.assign(vectors)[3:]) == 1
    assert mixture.gaussians.weights.min() * 300 >= 11


def test_sparse_vectors_work_and_a_code_of_a_few_cases_is_not_kept():
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1], 120)
    counts = rng.random((240, 400)) < np.where(np.arange(400) // 20 == group[:, None], 0.7, 0.08)
    counts[:, 399] = np.arange(240) < 10
    vectors = sparse.csr_array(counts.astype(np.float32))
    mixture, _ = find_subtypes(vectors, QUICK)
    assert adjusted_rand_score(group, mixture.assign(vectors)) == 1
    assert 399 not in mixture.projection.columns


def test_identical_vectors_are_one_group():
    mixture, evidence = find_subtypes(np.full((200, 50), 0.1, np.float32), QUICK)
    assert evidence.best is None
    assert mixture.probabilities(np.zeros((2, 50))).tolist() == [[1], [1]]


def test_two_distinct_vectors_are_two_groups():
    group = np.repeat([0, 1], [120, 80])
    mixture, _ = find_subtypes(np.eye(50)[group], QUICK)
    assert (mixture.assign(np.eye(50)[group]) == group + 1).all()


def test_the_same_seed_gives_the_same_mixture_whatever_the_unit():
    vectors = clumps(np.random.default_rng(0), np.repeat([0, 1], [120, 90]), 6)
    first, second = (find_subtypes(vectors * unit, QUICK)[0].probabilities(vectors * unit) for unit in (1, 1e-4))
    assert first.shape[1] == 2
    np.testing.assert_allclose(first, second, atol=1e-6)


def on_a_line(weights, means, deviations):
    return Gaussians(
        np.array(weights), np.array(means, float)[:, None], np.array(deviations, float)[:, None, None] ** 2
    )


def test_the_valley_between_two_gaussians_is_their_density_midway():
    apart = groupings(on_a_line([0.5, 0.5], [0, 4], [1, 1]), np.array([10**9] * 2), 15)[0]
    assert apart.valley == pytest.approx(2 * np.exp(-2) / (1 + np.exp(-8)), rel=1e-3)


def test_a_thin_component_between_two_peaks_does_not_chain_them():
    levels = groupings(on_a_line([0.45, 0.1, 0.45], [0, 5, 10], [1, 4, 1]), np.array([450, 100, 450]), 15)
    two = next(level for level in levels if level.count == 2)
    assert two.group_of[0] != two.group_of[2]
    assert two.valley < 0.1
