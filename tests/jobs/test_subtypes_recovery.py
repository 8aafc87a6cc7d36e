"""`three-stage` and `timeline`, at the demo's size, against all that the synthetic CDM plants."""

import json

import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import phevec

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def built(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recovery")
    cdm = phevec.synth(folder / "cdm", persons=10_000, seed=1)
    site = phevec.init(folder, cdm=cdm, overrides={"method": "three-stage", "preset": "demo"})
    phevec.build(site)
    return site, cdm / "truth"


@pytest.fixture(scope="module", params=["three-stage", "timeline"])
def analysed(built, request):
    """Nothing is embedded, so the views show the subtypes that were fitted last."""
    phevec.train(built[0], request.param)
    phevec.subtypes(built[0], ["153", "695.42"], model=request.param)
    return built


@pytest.mark.parametrize("phecode", ["153", "695.42"])
def test_planted_subtypes_come_back_with_their_comorbidities_gains_and_order_of_survival(analysed, phecode):
    site, truth = analysed
    planted = json.loads((truth / "truth.json").read_text())["diseases"][phecode]

    def view(name):
        return phevec.sql(site, f"SELECT * FROM subtype_{name} WHERE phecode = :code", {"code": phecode}).toPandas()

    true = pd.read_parquet(truth / "subtypes.parquet").rename(columns={"subtype": "planted"})
    cases = view("assignment").merge(true, on=["phecode", "person_id"])
    agreement = adjusted_rand_score(cases["planted"], cases["subtype"])
    print(f"{phecode}: {len(cases)} cases, {cases['subtype'].nunique()} subtypes, adjusted Rand index {agreement:.2f}")
    assert agreement >= 0.7
    assert not cases["flagged"].any()

    number_of = pd.crosstab(cases["planted"], cases["subtype"]).idxmax(axis=1)
    enriched = view("enrichment").query("p_bonferroni < 0.05 and log_odds_ratio > 0")
    gained = view("trajectory").query("period == 'gained'").dropna(subset="rank")
    for name, facts in planted["subtypes"].items():
        found = set(enriched["comorbidity"][enriched["subtype"] == number_of[name]])
        print(f"  {name}: {len(found & set(facts['comorbidities']))} of {len(facts['comorbidities'])} comorbidities")
        assert len(found & set(facts["comorbidities"])) >= 0.8 * len(facts["comorbidities"])
        assert set(facts["gained_later"]) & set(gained["comorbidity"][gained["subtype"] == number_of[name]])

    at_four_years = view("survival").query("years <= 4").groupby("subtype")["survival"].min()
    assert at_four_years[number_of[planted["hazard_order"]]].is_monotonic_increasing
