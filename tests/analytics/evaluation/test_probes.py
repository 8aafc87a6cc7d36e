import numpy as np
import pytest
import safetensors.numpy
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from phevec.analytics.evaluation.probes.batches import on_threads
from phevec.analytics.evaluation.probes.changes import Change
from phevec.analytics.evaluation.probes.covariates import Covariates
from phevec.analytics.evaluation.probes.design import CASE, CONTROL, NEITHER, Columns, Design, Penalty, total_loss
from phevec.analytics.evaluation.probes.fitting import COVARIATE_PENALTY, STRENGTHS, CrossValidator, Fitted, Tuner
from phevec.analytics.evaluation.probes.frozen import Origin, Probes
from phevec.analytics.evaluation.probes.solver import solve
from phevec.errors import InputError
from tests.analytics.evaluation.studies import INDEX_DATE, QUICK, people

pytestmark = pytest.mark.filterwarnings("error")

ROWS = 3000
TRAIN, VALIDATION = np.arange(2000), np.arange(2000, ROWS)


def problem(kind):
    """Correlated or sparse features, and targets from common to rare, each of which leaves some people out."""
    random = np.random.default_rng(1)
    covariates = random.normal(size=(ROWS, 3)).astype(np.float32)
    if kind == "dense":
        features = (random.normal(size=(ROWS, 12)) * np.geomspace(3, 0.03, 12)) @ random.normal(size=(12, 12)) + 5
    else:
        features = np.log1p(random.poisson(np.geomspace(0.8, 0.002, 60), size=(ROWS, 60)))
    signal = features @ random.normal(size=(features.shape[1], 4))
    logits = 1.5 * (signal - signal.mean(axis=0)) / signal.std(axis=0) + covariates[:, :1] + [0, -2, -4, -6]
    labels = np.where(random.random(logits.shape) < expit(logits), CASE, CONTROL).astype(np.int8)
    labels[random.random(labels.shape) < 0.2] = NEITHER
    features = features.astype(np.float32)
    return Columns(covariates, features if kind == "dense" else sparse.csr_array(features)), labels


def reference_risks(columns, labels, penalty):
    """scikit-learn has one penalty, so each block of columns is scaled to make its own equal to 1."""
    features = columns.features.toarray() if sparse.issparse(columns.features) else columns.features
    scaled = np.hstack([columns.covariates / penalty.covariates**0.5, features / penalty.features**0.5], dtype=float)
    kept = labels != NEITHER
    fitted = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(scaled[kept], labels[kept])
    return fitted.predict_proba(scaled)[:, 1]


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("strength", [0.05, 30])
def test_the_solver_equals_a_tightly_converged_scikit_learn(kind, strength):
    columns, labels = problem(kind)
    design, penalty = Design(*columns), Penalty(COVARIATE_PENALTY, strength)
    expected = np.column_stack([reference_risks(columns, column, penalty) for column in labels.T])
    tight = expit(columns.logits(design.uncentred(solve(design, labels, penalty, tolerance=1e-10))))
    usual = expit(columns.logits(design.uncentred(solve(design, labels, penalty))))
    np.testing.assert_allclose(tight, expected, atol=5e-5)
    assert np.abs(usual - expected).mean() < 3e-4


@pytest.mark.parametrize("as_matrix", [np.asarray, sparse.csr_array])
def test_a_code_that_defines_a_rare_target_does_not_derail_the_solver(as_matrix):
    columns, _ = problem("sparse")
    features = columns.features.toarray()
    labels = np.where(features[:, [52]] > 0, CASE, CONTROL).astype(np.int8)
    columns, penalty = columns._replace(features=as_matrix(features)), Penalty(COVARIATE_PENALTY, 0.001)
    design = Design(*columns)
    risks = expit(columns.logits(design.uncentred(solve(design, labels, penalty, tolerance=1e-8))))
    np.testing.assert_allclose(risks[:, 0], reference_risks(columns, labels[:, 0], penalty), atol=1e-3)


def test_the_scale_and_centre_of_a_representation_do_not_change_its_risks():
    columns, labels = problem("dense")
    moved = columns._replace(features=columns.features / 1024 + 0.25)
    one, other = (found.logits(Tuner(found, TRAIN, VALIDATION).fit(labels).weights) for found in (columns, moved))
    np.testing.assert_allclose(expit(one), expit(other), atol=0.01)


def test_noise_gets_a_stronger_penalty_than_signal_and_spares_the_covariates():
    random = np.random.default_rng(0)
    age, features = random.normal(size=(ROWS, 1)), random.normal(size=(ROWS, 100)).astype(np.float32)
    logits = np.column_stack([2 * age, 0.4 * features.sum(axis=1)])
    labels = np.where(random.random(logits.shape) < expit(logits), CASE, CONTROL).astype(np.int8)
    fitted = Tuner(Columns(age, features), TRAIN, VALIDATION).fit(labels)
    assert fitted.strength[0] >= 16 > 1 > fitted.strength[1]
    assert fitted.weights[1, 0] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_the_search_finds_as_good_a_penalty_as_trying_every_one(kind):
    columns, labels = problem(kind)
    random = np.random.default_rng(2)
    drowned = np.where(random.random(labels.shape) < 0.8, random.permutation(labels), labels)
    faint = columns.features[:, [11]] - 0.9 * columns.features[:, [10]]
    defined = np.where(faint @ np.ones((1, 1)) > faint.mean(), CASE, CONTROL).astype(np.int8)
    labels = np.hstack([labels, drowned, defined])
    design, held_out = Design(*columns.take(TRAIN)), columns.take(VALIDATION)
    penalties = (Penalty(COVARIATE_PENALTY, strength * design.spread) for strength in (1e6, *STRENGTHS))
    every = (design.uncentred(solve(design, labels[TRAIN], penalty, tolerance=1e-6)) for penalty in penalties)
    lowest = np.min([total_loss(held_out.logits(weights), labels[VALIDATION]) for weights in every], axis=0)
    fitted = Tuner(columns, TRAIN, VALIDATION).fit(labels)
    assert fitted.strength.min() < 4.0**-2 < fitted.strength.max()
    np.testing.assert_allclose(total_loss(fitted.logits(held_out), labels[VALIDATION]), lowest, atol=0.1)


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_targets_that_read_some_rows_otherwise_get_the_probes_of_their_own_columns(kind):
    columns, labels = problem(kind)
    changes = []
    for targets in ([0, 2], [1]):
        rows = np.flatnonzero(labels[:, targets[0]] == CASE)[::2]
        changes.append(Change(np.array(targets), rows, columns.take(rows[::-1] // 2)))
    together = Tuner(columns, TRAIN, VALIDATION).fit(labels, changes=changes)
    unchanged = Tuner(columns, TRAIN, VALIDATION).fit(labels)
    for change in changes:
        own = change.applied_to(columns)
        alone = Tuner(own, TRAIN, VALIDATION).fit(labels[:, change.targets])
        expected = expit(alone.logits(own))
        assert np.abs(expit(together.only(change.targets).logits(own)) - expected).mean() < 5e-4
        assert np.abs(expit(unchanged.only(change.targets).logits(own)) - expected).mean() > 5e-3
    assert np.abs(expit(together.logits(columns)) - expit(unchanged.logits(columns)))[:, 3].mean() < 5e-4


def test_rows_outside_training_and_validation_do_not_reach_the_probe():
    columns, labels = problem("dense")
    rest = slice(2500, None)
    before = Tuner(columns, TRAIN, VALIDATION[:500]).fit(labels)
    columns.features[rest] *= 100
    labels[rest] *= -1
    np.testing.assert_array_equal(Tuner(columns, TRAIN, VALIDATION[:500]).fit(labels).weights, before.weights)


def test_constant_vectors_and_a_target_with_one_class_give_finite_weights():
    columns, labels = problem("dense")
    labels[:, 1] = CONTROL
    fitted = Tuner(columns._replace(features=np.full((ROWS, 4), 0.3, np.float32)), TRAIN, VALIDATION).fit(labels)
    assert np.isfinite(fitted.weights).all()
    assert fitted.weights[1, 0] > 0
    assert not fitted.weights[:, 1].any()


def test_cross_validation_keeps_each_persons_rows_out_of_their_own_probe():
    """Each person's rows share one random label and one random vector, which a probe can only memorise."""
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(200), 5)
    features = random.normal(size=(200, 150)).astype(np.float32)[person]
    labels = random.choice([CASE, CONTROL], (200, 1)).astype(np.int8)[person]
    logits = CrossValidator(Columns(np.empty((1000, 0)), features), person, seed=0).logits(labels)
    assert (np.sign(logits) == labels).mean() == pytest.approx(0.5, abs=0.12)


def test_a_constant_covariate_is_skipped_and_a_rare_level_is_not_kept():
    rows = people(500, race=["a"] * 400 + ["b"] * 90 + ["rare"] * 10, n_codes=3)
    covariates = Covariates.fit(rows, min_people=11)
    assert covariates.constant == ["number of codes", "ethnicity", "deprivation"]
    assert covariates.levels["race"] == ("b",)
    assert covariates.matrix(rows).shape == (500, covariates.width) == (500, 4)


@pytest.fixture
def probes():
    covariates = Covariates.fit(people(200), 11)
    names = dict.fromkeys(("model_id", "analysis_id", "build_id", "phecode_map_hash", "task"), "x")
    weights = np.random.default_rng(0).normal(size=(1 + covariates.width + 3, 2))
    origin = Origin(**names, index_date=INDEX_DATE, settings=QUICK)
    return Probes(origin, ("250", "401"), covariates, Fitted(weights, np.array([1, np.inf])))


def test_saved_probes_score_people_of_another_site_whose_traits_they_never_saw(probes):
    strangers, vectors = people(5, seed=3, sex="unknown", race="other"), np.ones((5, 3), np.float32)
    loaded = Probes.from_bytes(probes.to_bytes())
    assert loaded.origin == probes.origin
    np.testing.assert_allclose(loaded.only(("401",)).risks(strangers, vectors), probes.risks(strangers, vectors)[:, 1:])


def test_damaged_or_newer_probes_are_refused(probes):
    content = probes.to_bytes()
    with pytest.raises(InputError, match="damaged"):
        Probes.from_bytes(content[:-20])
    with pytest.raises(InputError, match="damaged"):
        Probes.from_bytes(safetensors.numpy.save(safetensors.numpy.load(content) | {"weights": np.ones((2, 5))}))
    with pytest.raises(InputError, match="Upgrade"):
        Probes.from_bytes(content.replace(b'"format_version":2', b'"format_version":9'))


def test_threads_give_results_in_order_and_read_a_stream_only_a_little_ahead():
    read = []

    def stream():
        for number in range(100):
            read.append(number)
            yield number

    numbers, ahead = zip(*on_threads(lambda number: (number, len(read) - number), stream()), strict=True)
    assert numbers == tuple(range(100))
    assert max(ahead) <= 17
