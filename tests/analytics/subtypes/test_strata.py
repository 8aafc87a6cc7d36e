import gzip
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from phevec.analytics.subtypes.cases import Holdings
from phevec.analytics.subtypes.explorer.section import section
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.labels import UNMARKED, labels
from phevec.analytics.subtypes.rows import result_row
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.analytics.subtypes.strata import find_strata
from phevec.analytics.subtypes.summary import finding_of
from phevec.errors import InputError
from tests.analytics.subtypes.planted import CATALOGUE, lifetimes, planted_cases, provenance_of
from tests.analytics.subtypes.test_analysis import freeze, run

QUICK = SubtypeSettings(resamples=5)


@pytest.fixture(scope="module")
def continuum():
    """One skewed group, in which heart failure and death grow with the severity."""
    rng, (cases, _) = np.random.default_rng(0), planted_cases((900,))
    severity = rng.gamma(4, 0.5, 900)
    failing = np.flatnonzero(rng.random(900) < 1 / (1 + np.exp(3 * (2.5 - severity))))
    heart = pd.DataFrame({"case": failing, "phecode": "428", "years_after_onset": -1.0, "by_landmark": True})
    cases = replace(
        cases,
        vectors=cases.vectors + np.outer(8 * severity, np.eye(50)[3]),
        phecodes=pd.concat([cases.phecodes.query("phecode != '428'"), heart]),
        people=cases.people.assign(**lifetimes(rng, 0.02 * np.exp(severity))),
    )
    return run(cases), severity


def test_one_group_is_cut_along_its_one_stable_axis_and_stays_one_subtype(continuum):
    found, severity = continuum
    (axis,) = found.axes
    assert (found.verdict.outcome, set(found.subtype)) == ("one-group", {1})
    assert np.corrcoef(axis.scores, severity)[0, 1] > 0.98
    assert axis.profiles["n_cases"].tolist() == pytest.approx([300] * 3, abs=5)
    assert (axis.is_stable, axis.caution, axis.low_end, axis.high_end) == (True, None, "", "Heart failure")
    assert axis.profiles["label"].tolist() == [UNMARKED, UNMARKED, "Heart failure"]
    assert axis.enrichment.query("p_bonferroni < 0.05 and log_odds_ratio > 0")["comorbidity"].tolist() == ["428"]
    (death,) = axis.outcomes
    assert death.risks["risk"].is_monotonic_increasing
    assert death.added_value.adds
    assert "cuts through a continuum, not subtypes" in str(finding_of(found, 11))


def test_subtypes_have_no_strata():
    assert run(planted_cases()[0]).axes == []


def test_a_ball_has_one_axis_which_is_said_to_be_unstable():
    (axis,) = run(planted_cases((300,))[0]).axes
    assert not axis.is_stable
    assert "do not come back" in axis.caution


def test_an_axis_that_follows_the_length_of_the_record_says_so(continuum):
    found, severity = continuum
    longer = replace(found.cases, people=found.cases.people.assign(n_events=(50 * severity).astype(int)))
    assert "mirror record length" in run(longer, freeze(found)).axes[0].caution


def test_cases_that_are_nearly_all_alike_are_not_cut():
    vectors = np.zeros((200, 5))
    assert find_strata(vectors + 1, QUICK, 11) is None
    vectors[:30] = np.random.default_rng(0).normal(size=(30, 5))
    assert find_strata(vectors + 1, QUICK, 11) is None


def test_stored_strata_cut_other_cases_in_the_same_places_and_hold_nobodys_score(continuum):
    found, _ = continuum
    stored = FrozenSubtypes.from_bytes(freeze(found).to_bytes(), "153", 50)
    few = replace(planted_cases((40,))[0], vectors=found.cases.vectors[:40])
    assert (run(few, stored).axes[0].subtype == found.axes[0].subtype[:40]).all()
    assert not np.isclose(found.axes[0].scores[:, None], stored.strata.cuts[0], rtol=0, atol=1e-9).any()


@pytest.mark.parametrize(("cases", "n_subtypes"), [(0, 0), (4, 1)])
def test_a_disease_that_has_lost_its_cases_is_still_renewed_and_with_none_has_no_cluster(continuum, cases, n_subtypes):
    found = run(planted_cases((cases,))[0], freeze(continuum[0]))
    (row,) = result_row(found, {"page": section(found, provenance_of(found))}).to_pylist()
    assert (row["n_subtypes"], len(row["profile"])) == (n_subtypes, n_subtypes)
    assert (row["reason"] == "There is no case.") == (not cases)
    assert sum(stratum["n_cases"] for stratum in row["stratum_profile"]) == cases
    assert bool(row["stratum_axis"]) == bool(cases)


@pytest.mark.parametrize("change", [{"cuts": [[0.0]]}, {"labels": []}, {"columns": list(range(1, 51))}])
def test_damaged_strata_are_refused(continuum, change):
    stored = json.loads(freeze(continuum[0]).to_bytes())
    with pytest.raises(InputError, match="damaged"):
        FrozenSubtypes.from_bytes(json.dumps(stored | {"strata": stored["strata"] | change}).encode(), "153", 50)


@pytest.mark.parametrize(
    ("inside", "outside", "label"),
    [(60, 20, "Colitis"), (45, 0, UNMARKED), (95, 40, UNMARKED), (55, 30, UNMARKED), (12, 0, UNMARKED)],
)
def test_a_label_needs_most_of_a_hundred_members_and_few_of_a_hundred_others(inside, outside, label):
    holders = np.r_[np.arange(inside), 100 + np.arange(outside)]
    held = Holdings.of(holders, np.full(len(holders), "555"), 200)
    assert labels(held, np.repeat([1, 2], 100), 2, CATALOGUE, 11) == [label, UNMARKED]


def test_strata_that_are_all_under_a_raised_minimum_cell_size_still_get_a_page(continuum):
    found, _ = continuum
    page = gzip.decompress(section(found, replace(provenance_of(found), min_cell_size=400))).decode()
    assert page.count("<dt>Cases</dt><dd>&lt;400</dd>") == 3
    assert "Median age" not in page
