"""`boosting` and the similarity task, from the commands to the views."""

import numpy as np
import pytest

import phevec
from phevec.errors import SettingsError
from phevec.jobs.site import load_site
from tests.jobs.test_evaluate import SMALL, query


@pytest.fixture(scope="module")
def site(new_site):
    loaded = load_site(load_site(new_site(), SMALL), {"evaluate.max_phecodes": 3})
    phevec.train(loaded)
    return loaded


def test_similarity_reaches_the_views_the_terminal_and_a_page(site):
    done = phevec.evaluate(site, "similarity")
    found = query(site, "SELECT * FROM metric WHERE task = 'similarity' AND name = 'neighbour_share'")
    shares = found.set_index(["target", "method"])["value"]["rarest-disease"]
    gains = query(site, "SELECT * FROM metric_difference WHERE target = 'rarest-disease'")
    assert gains[["method", "against"]].to_numpy().tolist() == [["svd", "tf-idf"]]
    assert gains["value"][0] == pytest.approx(shares["svd"] - shares["tf-idf"])
    assert done.difference("svd/1", "tf-idf/1").value == pytest.approx(gains["value"][0])
    assert f"{shares['svd']:.3f}" in done.summary
    assert f"{shares['svd']:.3f}" in done.report.read_text(encoding="utf-8")
    assert query(site, "SELECT target FROM skipped_target")["target"].tolist().count("death") == 1


@pytest.mark.slow
def test_boosting_is_trained_once_and_its_kept_trees_give_the_evaluations_risks(site):
    done = [phevec.evaluate(site, "onset", models=["boosting"]) for _ in range(2)][-1]
    assert set(done.figures["model_id"]) == {"boosting/1", "counts/1", "demographics/1"}
    phevec.predict(site, "onset", model="boosting/1", index_date=done.index_date)
    both = query(
        site,
        """SELECT tested.risk AS tested, served.risk AS served FROM evaluation_prediction tested
        JOIN prediction served USING (model_id, person_id, target) WHERE model_id = 'boosting/1'""",
    )
    assert both["tested"].nunique() > 10
    np.testing.assert_allclose(both["tested"], both["served"], rtol=1e-6)


def test_boostings_columns_have_names_in_sql(site):
    phevec.evaluate(site, "onset", models=["boosting"])
    phevec.embed(site, model="boosting/1")
    [features] = query(site, "SELECT features FROM all_person_feature ORDER BY person_id LIMIT 1")["features"]
    assert {"EVENT:any", "EVENT:any in 30 days", "TIME:age"} < set(dict(features))


def test_boosting_is_refused_under_cross_validation(site):
    with pytest.raises(SettingsError, match="held-out"):
        phevec.evaluate(load_site(site, {"evaluate.protocol": "cross-validation"}), "state", models=["boosting"])
