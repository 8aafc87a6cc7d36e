import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from phevec.analytics.subtypes.analysis import analyse
from phevec.analytics.subtypes.frozen import FrozenSubtypes, file_name, phecode_of
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.analytics.subtypes.summary import finding_of, metrics_of
from phevec.errors import InputError
from tests.analytics.subtypes.planted import CATALOGUE, DISEASE, planted_cases


def run(cases, frozen=None, **settings):
    return analyse(DISEASE, cases, CATALOGUE, SubtypeSettings(resamples=5, max_components=4, **settings), 11, frozen)


def freeze(analysis):
    return analysis.frozen("first", "map")


@pytest.fixture(scope="module")
def planted():
    return run(planted_cases()[0])


def test_planted_subtypes_are_accepted_and_named_after_their_comorbidities(planted):
    assert planted.verdict.outcome == "subtypes"
    assert planted.profiles["n_cases"].tolist() == [200, 150, 100]
    assert planted.profiles["label"].tolist() == ["Secondary neoplasm of liver", "Heart failure", "Colitis"]


def test_a_phecode_from_after_the_landmark_is_gained_and_not_a_comorbidity(planted):
    assert not {"572", "153"} & set(planted.enrichment["comorbidity"])
    assert set(planted.phecodes.query("period == 'gained'")["comorbidity"]) == {"572"}
    assert set(planted.phecodes.query("period == 'before'")["comorbidity"]) == {"198.4", "428", "555", "401"}


@pytest.mark.parametrize("sizes", [(0,), (1,), (50, 49)])
def test_too_few_cases_are_one_flagged_group(sizes):
    found = run(planted_cases(sizes)[0])
    assert found.verdict.outcome == "too-few-cases"
    assert found.subtype.tolist() == [1] * sum(sizes)
    assert not freeze(found).axes


def test_a_small_count_reaches_neither_the_terminal_nor_mlflow():
    found = run(planted_cases((7,))[0])
    assert "7" not in str(finding_of(found, 11))
    assert 7 not in metrics_of(found, 11).values()


def test_one_group_still_has_its_survival_and_trajectories():
    found = run(planted_cases((300,))[0])
    assert found.verdict.outcome == "one-group"
    assert found.enrichment.empty
    assert len(found.survival.curves)
    assert "subtype" not in set(found.trajectories.anova["term"])


@pytest.mark.parametrize(
    ("column", "values", "outcome"),
    [
        ("site", ["north", "south", "west"], "mirrors-site"),
        ("n_events", [10, 100, 1000], "mirrors-record-length"),
        ("onset_year", [2005, 2012, 2020], "mirrors-onset-year"),
        ("onset_age", [30.0, 50.0, 70.0], "subtypes"),
    ],
)
def test_clusters_that_mirror_the_recording_are_flagged_and_still_assigned(column, values, outcome):
    found = run(planted_cases(**{column: np.repeat(values, (200, 150, 100))})[0])
    assert found.verdict.outcome == outcome
    assert set(found.subtype) == {1, 2, 3}


def test_a_subtype_that_is_just_one_phecode_is_said_to_be(planted):
    cases, _ = planted_cases()
    cardiac = pd.DataFrame({"case": range(200, 350), "phecode": "428", "years_after_onset": -1.0, "by_landmark": True})
    found = run(replace(cases, phecodes=pd.concat([cases.phecodes.query("phecode != '428'"), cardiac])))
    assert found.verdict.reason.endswith("Subtype 2 is little more than the cases with Heart failure.")
    assert "little more" not in planted.verdict.reason


def test_many_small_sites_do_not_explain_subtypes_by_chance():
    found = run(planted_cases(site=np.random.default_rng(5).integers(250, size=450).astype(str))[0])
    assert found.associations.set_index("factor").loc["site", "explained"] < 0.1


def test_clusters_forced_on_a_ball_are_unstable_and_on_a_continuum_not_separated():
    cases, _ = planted_cases((600,))
    assert run(cases, count=3).verdict.outcome == "unstable"
    gradient = cases.vectors + np.outer(np.linspace(0, 30, 600), np.eye(50)[0])
    assert run(replace(cases, vectors=gradient), count=2).verdict.outcome == "not-separated"


def test_stored_subtypes_give_other_cases_the_same_numbers_and_labels(planted):
    stored = FrozenSubtypes.from_bytes(freeze(planted).to_bytes(), "153", 50)
    vectors = planted.cases.vectors
    np.testing.assert_allclose(
        stored.mixture.probabilities(vectors), planted.mixture.probabilities(vectors), atol=1e-12
    )
    cases, group = planted_cases((5, 0, 30), seed=1)
    found = run(cases, stored)
    assert (found.subtype == group + 1).all()
    assert found.profiles["label"].equals(planted.profiles["label"])
    assert finding_of(found, 11).sizes == ["<11", "0", "21 to 30"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3, "new": 1}, "Upgrade"),
        ({"offset": [0.0]}, "damaged"),
        ({"weights": [1.0, 0.0, 0.0]}, "damaged"),
        ({"subtype_of": [1, 2, 7]}, "damaged"),
        ({"covariances": np.zeros((3, 5, 5)).tolist()}, "damaged"),
        ({"columns": list(range(1, 51))}, "another model"),
    ],
)
def test_a_damaged_or_newer_mixture_is_refused(planted, change, message):
    content = json.dumps(json.loads(freeze(planted).to_bytes()) | change).encode()
    with pytest.raises(InputError, match=message):
        FrozenSubtypes.from_bytes(content, "153", 50)


@pytest.mark.parametrize("phecode", ["008.5", "EM_200.11", "cohort:12", "../a=b %c"])
def test_any_phecode_makes_a_plain_file_name(phecode):
    assert not set(file_name(phecode)) & set("/:% ")
    assert phecode_of(file_name(phecode)) == phecode
