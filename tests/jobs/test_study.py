"""A study from its command to its views, risks and check."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import phevec
from phevec.errors import InputError, NotReady, SettingsError, Unsupported
from phevec.jobs.cli import main
from phevec.modeling.serving import vectors
from tests import cdm_edits
from tests.served import stale_results, view

VISITS = """SELECT person_id AS subject_id, min(start_date) AS cohort_start_date, DATE '2099-12-31' AS cohort_end_date
FROM visit WHERE year(start_date) IN ({years}) GROUP BY person_id, year(start_date)"""
YEARLY = "SELECT subject_id, cohort_start_date, cohort_start_date AS cohort_end_date FROM (" + VISITS + ") AS first"
QUICK = {"evaluate.resamples": 50}


@pytest.fixture(scope="module")
def studied(new_served_site):
    site = new_served_site()
    phevec.cohort(site, 1, YEARLY.format(years="2018, 2019, 2020"))
    asked = [
        "--target",
        "1",
        "--outcome",
        "emergency-visit",
        "--outcome",
        "phecode:401",
        "--days",
        "365",
        "--days",
        "2500",
    ]
    assert main(["study", "visits", *asked, "--days", "730", "-c", str(site), "--set", "evaluate.resamples=50"]) == 0
    return site


def test_study_metric_has_every_method_outcome_and_horizon_that_the_data_can_follow(studied):
    found = view(studied, "SELECT * FROM study_metric")
    assert list(found.columns[:8]) == ["study", "outcome", "days", "method", "name", "value", "lower", "upper"]
    assert set(found["method"]) == {"svd", "boosting", "counts", "demographics"}
    assert {"auroc", "brier", "concordance", "calibration_slope", "net_benefit"} <= set(found["name"])
    assert set(found["outcome"]) == {"emergency-visit", "phecode:401"}
    assert {365, 730} <= set(found["days"])
    gains = view(
        studied, "SELECT * FROM study_difference WHERE name = 'auroc' AND method = 'svd' AND against = 'boosting'"
    )
    aurocs = found[found["name"] == "auroc"].set_index(["method", "outcome", "days"])["value"]
    expected = (aurocs["svd"] - aurocs["boosting"]).sort_index()
    np.testing.assert_allclose(gains.set_index(["outcome", "days"])["value"].sort_index(), expected, atol=1e-6)
    assert set(view(studied, "SELECT kind FROM study_detail")["kind"]) == {"calibration", "decision", "subgroup"}
    assert len(list((studied.parent / "warehouse" / "reports").glob("study-visits-*/*.svg"))) > 1


def test_a_model_that_has_seen_the_later_years_is_refused(studied):
    with pytest.raises(InputError, match=r"seen the years after 2019-06-30.*--as-of 2019-06-30"):
        phevec.study(studied, "visits", test_after=date(2019, 6, 30))


def test_a_study_with_too_few_outcomes_trains_nothing(new_served_site):
    site = new_served_site()
    phevec.cohort(site, 1, YEARLY.format(years="2018"))
    with pytest.raises(Unsupported, match="nothing was trained"):
        phevec.study(site, "rare", target=1, outcomes=["phecode:008.52"])
    with pytest.raises(Unsupported, match="nothing was trained"):
        phevec.study(site, "rare", target=1, outcomes=["phecode:008.52"], models=["timeline"])
    assert [one.model_id for one in phevec.status(site).models] == ["svd/1"]
    with pytest.raises(SettingsError, match="no study of that name"):
        phevec.predict(site, "rare")


def risks(site):
    found = view(site, "SELECT * FROM study_risk")
    return found.sort_values(["person_id", "outcome", "days"], ignore_index=True)


def test_risks_are_the_studys_own_on_either_engine_and_follow_its_cohort(studied, monkeypatch):
    site = phevec.load_site(studied, QUICK)
    phevec.predict(site, "visits", index_date=date(2021, 1, 31))
    served = risks(site)
    assert (served.groupby(["person_id", "outcome"])["risk"].diff().dropna() >= 0).all()
    assert served["index_date"].nunique() > 100
    both = view(
        site,
        """SELECT tested.risk AS tested, served.risk AS served FROM evaluation_prediction AS tested
        JOIN prediction AS served USING (model_id, task, person_id, target, index_date)""",
    )
    assert len(both) > 100
    np.testing.assert_allclose(both["tested"], both["served"], rtol=1e-4)
    top = view(site, "SELECT * FROM high_risk('emergency-visit@365', 5)")
    assert (
        top["risk"].tolist()
        == served.query("outcome == 'emergency-visit' and days == 365")["risk"].nlargest(5).tolist()
    )
    with monkeypatch.context() as patch:
        patch.setattr(vectors, "MAX_EVENTS_IN_PROCESS", 0)
        patch.setattr("phevec.warehouse.history_batches._EVENTS_PER_PASS", 10_000)
        for engine in ({}, {"spark.master": "local[2]"}):
            phevec.predict(phevec.load_site(site, engine), "visits", index_date=date(2021, 1, 31))
            pd.testing.assert_frame_equal(risks(site), served, rtol=1e-4)

    with pytest.raises(Unsupported, match="cannot be checked yet"):
        phevec.study(site, "visits", check=True)
    phevec.predict(site, "visits")
    phevec.cohort(site, 1, YEARLY.format(years="2018, 2019, 2020, 2021, 2022, 2023, 2024"))
    assert risks(site).empty
    assert "phevec predict visits" in str(phevec.status(site))
    phevec.refresh(site)
    before = risks(site)
    assert before["index_date"].max().year == 2024
    assert not stale_results(site)

    checked = phevec.study(site, "visits", recalibrate=True)
    assert checked.entered_after == date(2020, 12, 31)
    assert len(view(site, "SELECT * FROM study_check")) == len(checked.figures) > 0
    assert not checked.discrimination_slipped
    after = risks(site)
    assert not np.allclose(after["risk"], before["risk"])
    own = after["outcome"].eq("emergency-visit") & after["days"].eq(365)
    assert roc_auc_score(before["risk"][own] > before["risk"][own].median(), after["risk"][own]) > 0.99
    with pytest.raises(Unsupported, match="after 2024-12-31"):
        phevec.study(site, "visits", check=True)

    phevec.cohort(site, 1, YEARLY.format(years="2016"))
    assert "phevec study visits" in str(phevec.status(site))
    with pytest.raises(NotReady, match="replaced by other people"):
        phevec.predict(site, "visits")


@pytest.mark.slow
def test_a_check_finds_that_an_outcome_has_become_commoner_and_a_new_champion_takes_the_risks_over(new_served_site):
    site = phevec.load_site(path := new_served_site(), QUICK)
    phevec.build(site, as_of=date(2021, 12, 31))
    early = phevec.train(site).model.model_id
    phevec.build(site)
    phevec.cohort(site, 1, YEARLY.format(years="2018, 2019, 2020, 2021, 2022"))
    question = {"target": 1, "outcomes": ["phecode:401"], "days": [730], "keep_earlier_outcomes": True}
    across_time = phevec.study(site, "pressure", models=[early], test_after=date(2021, 12, 31), **question)
    tested = view(site, "SELECT index_date FROM evaluation_prediction")["index_date"]
    assert tested.min() > date(2021, 12, 31)
    assert across_time.difference(early, "demographics/1").value > 0

    phevec.study(site, "pressure", **question)
    phevec.predict(site, "pressure")
    cdm_edits.diagnose(path.parent / "cdm", "ICD10CM:I10", date(2024, 6, 1), every=2)
    phevec.cohort(site, 1, YEARLY.format(years="2018, 2019, 2020, 2021, 2022, 2023, 2024, 2025"))
    phevec.refresh(site)
    checked = phevec.study(site, "pressure", check=True)
    assert checked.calibration_slipped
    assert "--recalibrate" in str(checked)
    before = risks(site)["risk"].mean()
    phevec.study(site, "pressure", recalibrate=True)
    assert risks(site)["risk"].mean() > 1.1 * before

    phevec.promote(site, latest := phevec.train(site).model.model_id, force=True)
    assert latest in set(risks(site)["model_id"])

    assert "keep to the earlier fit" in str(phevec.study(site, "pressure", models=["counts"], days=[365]))
    assert phevec.predict(site, "pressure").targets == ("phecode:401@365",)
