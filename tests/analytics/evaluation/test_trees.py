"""Boosted trees against planted truths, and against LightGBM's own predictions."""

import lightgbm
import numpy as np
import pytest
import safetensors.numpy
from scipy import sparse
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from phevec.analytics.evaluation.probes import trees
from phevec.analytics.evaluation.probes.design import Columns
from phevec.analytics.evaluation.probes.forest import Forest
from phevec.analytics.evaluation.probes.trees import Trees, TreeTuner

SIZE = 6000
TRAIN, VALIDATION, TEST = np.split(np.arange(SIZE), [3600, 4800])


@pytest.fixture(scope="module")
def columns():
    """A covariate of -1, 0 or 1; a test that a third of people lack; and twenty codes."""
    random = np.random.default_rng(0)
    test = random.uniform(0.1, 1.9, SIZE) * (random.random(SIZE) > 1 / 3)
    features = sparse.csr_array(np.column_stack([test, random.random((SIZE, 20)) < 0.2]), dtype=np.float32)
    return Columns(random.integers(-1, 2, (SIZE, 1)).astype(np.float32), features)


@pytest.fixture(scope="module")
def truth(columns):
    """A missing test goes with the high values, a zero covariate with neither side, and two codes interact."""
    test, one, other = columns.features[:, :3].toarray().T
    return 1.5 * ((test == 0) | (test > 1.5)) + 2 * (one != other) - (columns.covariates[:, 0] == 0) - 2


def drawn(logits, seed=1):
    return np.where(np.random.default_rng(seed).random(logits.shape) < expit(logits), 1, -1).astype(np.int8)


def exposures(log_hazard, seed=2):
    """People are followed for uneven times."""
    random = np.random.default_rng(seed)
    event, end = random.exponential(np.exp(-log_hazard)), random.uniform(0.1, 2, SIZE)
    return np.where(event < end, event, -end).astype(np.float32)[:, None]


@pytest.fixture(scope="module")
def tuner(columns):
    return TreeTuner(columns, TRAIN, VALIDATION)


@pytest.fixture(scope="module")
def fitted(tuner, truth):
    return tuner.fit(drawn(np.column_stack([truth, -truth])))


def error(scores, truth):
    return np.abs(scores - truth)[TEST].mean()


def test_they_find_planted_log_odds(fitted, columns, truth):
    scores = fitted.logits(columns)
    assert error(scores[:, 0], truth) < 0.35 < truth.std() / 3
    assert error(scores[:, 1], -truth) < 0.35 < truth.std() / 3


def test_a_sample_of_controls_and_a_choice_of_columns_keep_the_risks(tuner, columns, truth, monkeypatch):
    monkeypatch.setattr(trees, "_FEWEST_CONTROLS", 1)
    monkeypatch.setattr(trees, "_CONTROLS_PER_CASE", 4)
    monkeypatch.setattr(trees, "MAX_COLUMNS", 5)
    risks = expit(tuner.fit(drawn(truth[:, None] - 2)).logits(columns)[TEST, 0])
    assert risks.mean() == pytest.approx(expit(truth - 2).mean(), rel=0.15)
    assert np.corrcoef(risks, expit(truth - 2)[TEST])[0, 1] > 0.9


def test_they_find_a_planted_hazard_and_a_second_round_adds_only_what_is_missing(tuner, columns, truth):
    assert error(tuner.fit(exposures(truth)).logits(columns)[:, 0], truth) < 0.25
    explained = exposures(truth) * np.exp(truth[:, None], dtype=np.float32)
    assert not tuner.fit(explained, refines=True).logits(columns).any()
    more = columns.features[:, [5]].toarray()[:, 0]
    partly = exposures(truth + more) * np.exp(truth[:, None], dtype=np.float32)
    assert error(tuner.fit(partly, refines=True).logits(columns)[:, 0], more) < 0.15


def test_rows_that_are_left_out_and_test_rows_have_no_effect(tuner, columns, truth):
    labels = drawn(truth[:, None])
    labels[::3] = 0
    kept = [rows[rows % 3 > 0] for rows in (TRAIN, VALIDATION)]
    other = labels.copy()
    other[TEST] *= -1
    np.testing.assert_array_equal(
        TreeTuner(columns, *kept).fit(other).logits(columns), tuner.fit(labels).logits(columns)
    )


def test_noise_gives_next_to_a_constant(tuner, columns):
    scores = tuner.fit(drawn(np.full((SIZE, 6), -1.0))).logits(columns)
    assert (np.ptp(scores, axis=0) == 0).any()
    assert np.abs(scores + 1).mean() < 0.08


def test_a_target_without_cases_or_validation_rows_ranks_nobody(tuner, columns, truth):
    labels = drawn(np.column_stack([truth - 99, truth]))
    labels[VALIDATION] = 0
    assert not np.ptp(tuner.fit(labels).logits(columns), axis=0).any()


@pytest.mark.parametrize(("size", "least"), [(100, 0.55), (1000, 0.77)])
def test_few_labels_are_enough(columns, truth, size, least):
    labels = drawn(truth[:, None])
    found = TreeTuner(columns, TRAIN[: size * 3 // 4], VALIDATION[: size // 4]).fit(labels).logits(columns)
    assert roc_auc_score(labels[TEST, 0] > 0, found[TEST, 0]) > least


def test_the_number_of_threads_changes_nothing(tuner, fitted, columns, truth):
    with threadpool_limits(3):
        again = tuner.fit(drawn(np.column_stack([truth, -truth])))
    np.testing.assert_array_equal(again.logits(columns), fitted.logits(columns))


def test_the_arrays_score_as_lightgbm_does(columns, truth):
    matrix = sparse.csr_matrix(sparse.hstack([columns.covariates, columns.features]))
    settings = {"zero_as_missing": True, "num_threads": 1, "verbosity": -1}
    booster = lightgbm.train(settings, lightgbm.Dataset(matrix, drawn(truth)), 10)
    roots = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    forest = Forest.of(0, roots, np.arange(matrix.shape[1]))
    np.testing.assert_allclose(forest.scores(matrix[:, forest.columns]), booster.predict(matrix), atol=1e-12)


def test_every_leaf_has_a_cell_of_people_though_each_has_several_rows():
    random, person = np.random.default_rng(3), np.arange(SIZE) // 3
    values = random.random((SIZE // 3, 3)).astype(np.float32)[person]
    columns = Columns(values, None)
    labels = drawn(np.where(values[:, :1] > 0.98, 3.0, -5.0)[::3])[person]
    [forest] = TreeTuner(columns, TRAIN, VALIDATION, 25, person).fit(labels).forests
    leaves = forest._booster.predict(values[TRAIN[::3]][:, forest.columns], pred_leaf=True)
    assert len(forest.n_splits) > 5
    assert (
        min(np.bincount(tree, minlength=n + 1).min() for tree, n in zip(leaves.T, forest.n_splits, strict=True)) >= 25
    )
    assert not np.isin(np.concatenate([array.ravel() for array in forest.arrays().values()]), values).any()


def test_targets_can_be_picked_joined_and_saved(fitted, columns):
    changed = Trees.joined([fitted.only([1]), fitted])
    loaded = Trees.from_arrays(safetensors.numpy.load(safetensors.numpy.save(changed.arrays())))
    np.testing.assert_array_equal(loaded.logits(columns), fitted.logits(columns)[:, [1, 0, 1]])


@pytest.mark.parametrize(
    ("name", "value"),
    [("children", 0), ("children", 999), ("children", -999), ("column", 22), ("n_splits", 1), ("leaf_value", np.nan)],
)
def test_damaged_trees_are_refused(fitted, name, value):
    arrays = {key: array.copy() for key, array in fitted.arrays().items()}
    arrays[f"0/{name}"].flat[0] = value
    with pytest.raises(ValueError, match=r"trees|split"):
        Trees.from_arrays(arrays)
