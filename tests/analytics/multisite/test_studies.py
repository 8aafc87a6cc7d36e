"""A study at another site, whose cohorts have other ids and whose people are sicker."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.entrants import fitted_probes
from phevec.analytics.evaluation.probes.hazards import pooled_rates
from phevec.analytics.evaluation.studies.check import NewPeopleSettings
from phevec.analytics.evaluation.tasks.cohort_study import prepare_study
from phevec.analytics.multisite.kits.studies import CohortDescription, LocalCohorts, require_sound_study
from phevec.analytics.multisite.pooling.meta_analysis import MetaAnalysis
from phevec.analytics.multisite.pooling.random_effects import pool
from phevec.analytics.multisite.pooling.report import pooled_report
from phevec.analytics.multisite.pooling.run import pooled_summary
from phevec.analytics.multisite.results import files
from phevec.analytics.multisite.results.site_result import SiteResult, frame_of
from phevec.analytics.multisite.results.tables import PREDICTION, PROBES
from phevec.analytics.multisite.validation.prediction import StudyValidation
from phevec.errors import SettingsError
from phevec.split import SplitSettings
from phevec.warehouse.manifest import Build
from tests.analytics.evaluation.cohorts import CODES, data_of, drawn, settings, studied
from tests.analytics.evaluation.studies import MODEL
from tests.site_results import result_of

BUILD = Build(build_id="20200101T000000Z-0", split=SplitSettings(), phecodes="1.2", phecode_map_hash="")
THEIRS = {
    1: CohortDescription(name="Fibrillation", origin="template phecode_cases", phecode="427.2", min_dates=2),
    2: CohortDescription(name="Stroke", origin="query"),
}
SWAPPED = LocalCohorts(THEIRS, {1: 2, 2: 1})
QUESTION = settings().question
TARGET = "cohort:2@1095"


def site(seed, factor=1, count=5000):
    """Codes, tables and each person's true risk at three years. Code 2 ends observation early."""
    random = np.random.default_rng(seed)
    codes = random.random((count, CODES)) < 0.3
    outcome, death = factor * 1.5e-4 * np.exp(1.5 * codes[:, 0]), 2e-4 * np.exp(2 * codes[:, 1])
    tables = drawn(codes, random.integers(0, 2400, count), outcome, death, 3e-4 * np.exp(codes[:, 2]), seed)
    return codes, tables, outcome / (outcome + death) * -np.expm1(-(outcome + death) * 1095)


@pytest.fixture(scope="module")
def frozen():
    codes, tables, _ = site(0)
    return fitted_probes(studied(tables, codes, settings(), [MODEL]), MODEL, "analysis", BUILD)


def validated(frozen, codes, tables):
    """At a site whose cohort 2 is the target, and whose cohort 1 is the outcome."""
    own = NewPeopleSettings(**settings().model_dump())
    swapped = tables["cohort"].assign(cohort_definition_id=3 - tables["cohort"]["cohort_definition_id"])
    with data_of(**tables | {"cohort": swapped}) as data:
        study = prepare_study(SWAPPED.as_the_kits(data), None, own)[0].study
    vectors = codes[study.rows["person_id"]].astype(np.float32)
    found = StudyValidation(study, frozen, own, Disclosure(11), False, "svd")
    found.run([vectors], [sparse.csr_array(vectors[:, 4:6])])
    return found.rows()


@pytest.fixture(scope="module")
def abroad(frozen):
    codes, tables, truth = site(1, factor=2)
    return validated(frozen, codes, tables), truth


def test_frozen_risks_fall_short_of_the_true_incidence_and_recalibrated_ones_meet_it(abroad):
    rows, truth = abroad
    found = frame_of(PREDICTION, rows[PREDICTION]).query("target == @TARGET").set_index(["people", "probe"])
    everyone, test = found.loc["everyone", "frozen"], found.loc["test"]
    assert (everyone["target_name"], set(test.index)) == ("Stroke within 3 years", set(PROBES))
    assert everyone["observed_risk"] == pytest.approx(truth.mean(), abs=0.02)
    assert everyone["predicted_risk"] < 0.7 * truth.mean()
    assert everyone["calibration_intercept"] > 0.5
    assert test.loc[["recalibrated", "refitted"], "predicted_risk"].tolist() == pytest.approx(
        [truth.mean()] * 2, abs=0.03
    )
    assert test.loc["frozen", "gain_over_counts"] > 0.05


def test_recalibration_does_not_see_what_happens_to_test_people(frozen, abroad):
    codes, tables, _ = site(1, factor=2)
    cohort, tested = tables["cohort"], tables["person"].query("split == 'test' and person_id % 2 == 0")["person_id"]
    spared = cohort[~((cohort["cohort_definition_id"] == 2) & cohort["subject_id"].isin(tested))]
    before, after = (
        frame_of(PREDICTION, rows[PREDICTION]).query("target == @TARGET and probe == 'recalibrated'").iloc[0]
        for rows in (abroad[0], validated(frozen, codes, tables | {"cohort": spared}))
    )
    assert after["observed_risk"] < 0.7 * before["observed_risk"]
    assert after["predicted_risk"] == pytest.approx(before["predicted_risk"], abs=0.011)


def test_many_entries_of_a_few_people_are_too_few_to_refit_on(frozen):
    codes, tables, _ = site(2, factor=2, count=90)
    cohort = tables["cohort"]
    entries = cohort[cohort["cohort_definition_id"] == 1]
    again = [entries.assign(cohort_start_date=entries["cohort_start_date"] + pd.Timedelta(days=n)) for n in range(1, 9)]
    rows = validated(frozen, codes, tables | {"cohort": pd.concat([cohort, *again])})
    assert {row["people"] for row in rows[PREDICTION]} == {"everyone"}


def test_results_come_back_from_their_files_and_pool_by_outcome_and_horizon(abroad, tmp_path):
    results = []
    for name, slope in (("a", 0.7), ("b", 1.1)):
        rows = {PREDICTION: [row | {"calibration_slope": slope} for row in abroad[0][PREDICTION]]}
        about = result_of(name, {}, studies={"own": "Each entry to <Fibrillation>."}).about
        files.write(SiteResult.of(about, rows), tmp_path / name, str)
        results.append(files.read(tmp_path / name))
    meta = MetaAnalysis(results)
    error = meta.targets.query("target == @TARGET and people == 'everyone'")["calibration_slope_se"].to_numpy()
    found = meta.estimate(PREDICTION, "calibration_slope", task="own", people="everyone", probe="frozen", target=TARGET)
    assert found[:4] == pytest.approx(pool(np.array([0.7, 1.1]), error)[:4])
    assert [line.split(",")[0].strip() for line in pooled_summary(meta)][1:] == [
        "Study own:",
        "Stroke within 1 year",
        "Stroke within 3 years",
    ]
    assert "Each entry to &lt;Fibrillation&gt;." in pooled_report(meta)


def test_an_imported_study_takes_the_local_ids_even_where_they_are_the_kits_in_reverse(frozen):
    local = SWAPPED.as_the_sites(frozen)
    assert (local.origin.settings.question.cohorts, local.targets) == ((2, 1), ("cohort:1@365", "cohort:1@1095"))
    assert local.origin.auroc["cohort:1@1095"] == frozen.origin.auroc[TARGET]


def test_a_study_that_lacks_a_cohort_says_what_to_type_and_what_to_make():
    cohorts = LocalCohorts.parse([("2", " 9")], THEIRS, [QUESTION])
    assert not cohorts.covers(QUESTION)
    assert "`--cohort 1=ID --cohort 2=9`" in cohorts.request(QUESTION)
    assert "--template phecode_cases --param phecode=427.2 --param min_dates=2`" in cohorts.request(QUESTION)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([("1", "stroke")], "takes two ids"),
        ({7: 1}, 'no cohort 7: 1 is "Fibrillation"'),
        ([("1", "7"), ("1", "8")], "Two cohorts are given"),
        ({1: 7, 2: 7}, "Give each its own"),
    ],
)
def test_cohorts_that_cannot_be_meant_are_refused(given, message):
    with pytest.raises(SettingsError, match=message):
        LocalCohorts.parse(given, THEIRS, [QUESTION])


@pytest.mark.parametrize("change", [{"days": (365, 1095, 10**9)}, {"target": 5}, {"name": "other"}, {"days": (365,)}])
def test_a_strangers_study_must_answer_its_own_question(frozen, change):
    require_sound_study("own", frozen, THEIRS)
    origin = frozen.origin.model_copy(update={"settings": settings(**change)})
    with pytest.raises((ValueError, SettingsError)):
        require_sound_study("own", replace(frozen, origin=origin), THEIRS)


def test_a_few_deaths_get_no_score_that_would_describe_them():
    codes = np.random.default_rng(0).random((1500, CODES)) < 0.3
    tables = drawn(codes, np.zeros(len(codes)), 3e-4, 6e-6, 1e-5)
    hazards = studied(tables, codes, settings(), [MODEL]).trials[MODEL].fitted
    assert hazards.baseline[0, 1].all()
    assert not hazards.loading[0, 1].any()


def test_a_baseline_hazard_tells_neither_when_a_few_events_came_nor_how_many():
    edges, exposure = np.array([0, 1, 2, 4, 30, 60, 90]), np.full(6, 1000.0)

    def rates(*events):
        return pooled_rates(np.array(events), exposure, edges, np.array([30, 90]), 11)

    np.testing.assert_array_equal(rates(1, 0, 2, 20, 40, 3), rates(0, 3, 0, 20, 43, 0))
    np.testing.assert_array_equal(rates(1, 0, 0, 0, 0, 0), rates(0, 0, 4, 0, 6, 0))
    assert (rates(1, 0, 2, 20, 40, 3) * exposure).cumsum()[[3, 5]] == pytest.approx([23, 66])
    assert rates(11, 12, 13, 14, 15, 16) * exposure == pytest.approx([11, 12, 13, 14, 15, 16])
