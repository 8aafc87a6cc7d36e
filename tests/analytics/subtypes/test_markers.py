import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from phevec.analytics.subtypes.cases import Holdings
from phevec.analytics.subtypes.coherence import coherence
from phevec.analytics.subtypes.markers import find_cover
from phevec.analytics.subtypes.search import find_subtypes
from phevec.analytics.subtypes.settings import SubtypeSettings
from tests.analytics.subtypes.planted import clumps

QUICK = SubtypeSettings(resamples=5, max_components=4)


def holdings(rng, columns):
    """These phecodes among 60 independent ones, which up to nine in ten cases have. Also gives their families."""
    cases = len(next(iter(columns.values())))
    columns = columns | {f"n{number}": rng.random(cases) < 0.9 / (1 + number / 3) for number in range(60)}
    names = pd.Index(columns)
    family = pd.Series(names.str.partition(".").get_level_values(0), names)
    return Holdings(sparse.csr_array(np.column_stack(list(columns.values())).astype(float)), names), family


@pytest.mark.parametrize("sizes", [(280, 20), (500, 300, 60), (900, 400, 300, 150, 90)])
def test_a_mixture_is_found_with_its_number_though_the_vectors_show_nothing(sizes):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    held, family = holdings(rng, {f"{number}": group == number for number in range(len(sizes))})
    vectors = rng.normal(size=(len(group), 20))
    mixture, evidence = find_subtypes(vectors, QUICK, held=held, family=family)
    assert (mixture.assign(vectors, held) == group + 1).all()
    assert min(evidence.division(len(sizes)).jaccard) > 0.95


@pytest.mark.parametrize("seed", range(10))
def test_independent_conditions_are_no_markers(seed):
    rng = np.random.default_rng(seed)
    assert find_cover(*holdings(rng, {"a": rng.random(150 * (1 + seed)) < 0.92}), 15) is None


def test_a_disease_is_one_marker_however_it_is_coded_and_never_divides_itself():
    rng, case = np.random.default_rng(0), np.arange(400)
    cancer = {"153": case < 300, "153.2": case < 200, "153.3": (case >= 200) & (case < 300)}
    assert find_cover(*holdings(rng, cancer | {"577": case >= 300}), 15).markers == [["153"], ["577"]]
    assert find_cover(*holdings(rng, {name: has[:300] for name, has in cancer.items()}), 15) is None


def test_a_rule_of_coding_is_no_division():
    """With kidney disease, hypertension takes another code."""
    rng = np.random.default_rng(0)
    kidney, hypertension = rng.random(2000) < 0.3, rng.random(2000) < 0.88
    columns = {"585": kidney, "401.1": hypertension & ~kidney, "401.2": hypertension & kidney}
    cover = find_cover(*holdings(rng, columns), 60)
    assert cover is None or ["585"] not in cover.markers


def test_the_vectors_place_a_case_with_no_marker_or_two():
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 200, 100])
    has = group[:, None] == np.arange(3)
    has[::20], has[1::20, 0] = False, True
    held, family = holdings(rng, dict(zip("abc", has.T, strict=True)))
    vectors = clumps(rng, group, 4)
    mixture, _ = find_subtypes(vectors, QUICK, held=held, family=family)
    right, plain = mixture.assign(vectors, held) == group + 1, has.sum(axis=1) == 1
    assert mixture.markers == [["a"], ["b"], ["c"]]
    assert right[plain].all()
    assert right[~plain].mean() > 0.85


def test_imperfect_markers_are_found_in_long_records():
    rng, group = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [1000, 500, 300, 150])
    markers = {name: rng.random(1950) < np.where(group == own, 0.95, 0.04) for own, name in enumerate("abcd")}
    common = {f"m{number}": rng.random(1950) < rng.uniform(0.05, 0.5) for number in range(300)}
    assert find_cover(*holdings(rng, markers | common), 59).markers == [["a"], ["b"], ["c"], ["d"]]


def test_coherence_is_cronbachs_alpha_without_its_correction():
    rng, group = np.random.default_rng(0), np.arange(4000) < 2000
    items = (rng.random((4000, 6)) < np.where(group[:, None] == (np.arange(6) < 3), 0.7, 0.2)).astype(float)
    correlation = abs(np.corrcoef(items.T))[np.triu_indices(6, 1)].mean()
    alpha = 6 * correlation / (1 + 5 * correlation)
    assert coherence(sparse.csr_array(items), group, ~group) == pytest.approx(alpha * 5 / 6, abs=0.005)


@pytest.mark.parametrize("events", [3, 30, 300])
def test_longer_records_of_the_same_codes_are_no_pattern(events):
    rng, group = np.random.default_rng(0), np.arange(4000) < 2500
    frequency = 1 / np.arange(5, 505)
    lengths = np.where(group, 3, 1) * rng.gamma(2, events / 2, 4000)
    codes = rng.poisson(np.outer(lengths, frequency / frequency.sum())) > 0
    assert coherence(sparse.csr_array(codes.astype(float)), group, ~group) < 0.5


@pytest.mark.parametrize(("n_codes", "count"), [(0, 1), (1, 1), (2, 1), (10, 2)])
def test_a_valley_makes_subtypes_only_with_a_pattern_of_codes(n_codes, count):
    rng, group = np.random.default_rng(0), np.repeat([0, 1], [350, 250])
    codes = rng.random((600, 40)) < 0.15
    codes[:, :n_codes] = (group[:, None] == 1) & (rng.random((600, n_codes)) < (0.7 if n_codes > 2 else 1))
    vectors = clumps(rng, group)
    mixture, evidence = find_subtypes(vectors, QUICK, codes=sparse.csr_array(codes.astype(float)))
    assert (mixture.count, evidence.lacks_pattern) == (count, count == 1)
    assert adjusted_rand_score(group, mixture.assign(vectors)) == count - 1


def test_the_stored_means_do_not_give_back_the_scores_of_the_one_case_without_a_marker():
    rng, case = np.random.default_rng(0), np.arange(300)
    held, family = holdings(rng, {"a": (case > 0) & (case < 200), "b": case >= 200})
    mixture, _ = find_subtypes(rng.normal(size=(300, 20)), QUICK, held=held, family=family)
    assert mixture.markers == [["a"], ["b"]]
    np.testing.assert_allclose(mixture.gaussians.weights @ mixture.gaussians.means, 0, atol=1e-9)
