"""What a release stored opens whole."""

import base64
import gzip
import json
import re

import mlflow
import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable
from scipy import sparse

import phevec
from phevec.query import library
from phevec.warehouse.tables import TABLES
from tests import cdm_edits
from tests.published import manifest, published
from tests.releases.write_site import METHODS
from tests.served import Truth, view


def stored(site):
    """Each table as the release's manual says to read it."""
    warehouse = site.parent / "warehouse"
    versions = json.loads((warehouse / "manifest.json").read_text())["versions"]
    return {
        name: DeltaTable(warehouse / "tables" / name, version).to_pyarrow_dataset()
        for name, version in versions.items()
    }


def test_every_stored_row_is_served(release, spark):
    site = release / "site" / "site.toml"
    phevec.attach(spark, site)
    tables = stored(site)
    counted = " UNION ALL ".join(f"SELECT '{name}', count(*) FROM {TABLES[name].view}" for name in tables)
    assert dict(spark.sql(counted).collect()) == {name: rows.count_rows() for name, rows in tables.items()}
    assert all(spark.table(name).columns for name in library.view_names())
    assert len(spark.sql("SELECT * FROM high_risk('250.2', of_task => 'phenotyping-hidden')").collect()) == 100
    status = phevec.status(site)
    assert (status.stale, [job.outcome for job in status.jobs]) == ((), ["succeeded"])
    assert {model.method for model in status.models} == set(METHODS)


def test_every_model_gives_the_vectors_that_it_gave(release, monkeypatch):
    site = phevec.load_site(release / "site")
    phevec.status(site)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", site.mlflow.uri)
    people, expected = pd.read_parquet(release / "histories.parquet"), np.load(release / "vectors.npz")
    for method in METHODS:
        found = mlflow.pyfunc.load_model(f"models:/{method}/1").predict(people)
        np.testing.assert_allclose(sparse.csr_array(found).toarray(), expected[method], atol=1e-4, err_msg=method)


def test_a_model_of_the_release_is_packaged_with_its_probes_and_subtypes(release, monkeypatch):
    site = release / "site" / "site.toml"
    packaged = phevec.package(site, model="svd")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", phevec.load_site(site).mlflow.uri)
    people, expected = pd.read_parquet(release / "histories.parquet"), np.load(release / "vectors.npz")
    answers = mlflow.pyfunc.load_model(packaged.uri).predict(people)
    np.testing.assert_allclose(np.stack(answers["embedding"]), expected["svd"], atol=1e-4)
    assert {one["task"] for risks in answers["risks"] for one in risks if one["risk"]} == set(packaged.targets) != set()


def test_a_disease_that_the_release_analysed_stays_in_the_explorer_under_todays_rules(release):
    page = phevec.subtypes(release / "site", ["250.2"]).explorer.read_text()
    (packed,) = re.findall(r'data-search="401.1 .*?data-page="(.*?)"', page)
    section = gzip.decompress(base64.b64decode(packed)).decode()
    assert 'data-figure="onset-age"><script' in section
    assert re.search(r"<dt>Cases</dt><dd>\d+ to \d+<", section)


def test_a_refresh_keeps_the_vectors_and_renews_the_risks_and_subtypes(release):
    site = release / "site" / "site.toml"
    before = {
        name: published(site, name) for name in ("person_embedding", "subtype_assignment", "cohort", "prediction")
    }
    leaver = before["cohort"]["subject_id"][0]
    cdm_edits.remove_people(site.parent / "cdm", [leaver])
    assert [model.n_encoded for model in phevec.refresh(site).models] == [0, 0, 0]
    assert (manifest(site).format_version, manifest(site).stale) == (2, [])
    assert {7, leaver}.isdisjoint(published(site, "person")["person_id"])

    for name, column in (("person_embedding", "embedding"), ("subtype_assignment", "probabilities")):
        kept, now = before[name].query(f"person_id != {leaver}"), published(site, name)
        np.testing.assert_allclose(np.concatenate(list(now[column])), np.concatenate(list(kept[column])), atol=1e-4)
    assert (
        published(site, "cohort").values.tolist() == before["cohort"].query(f"subject_id != {leaver}").values.tolist()
    )
    risks = before["prediction"].merge(published(site, "prediction"), on=list(TABLES["prediction"].key))
    question = ["model_id", "task", "target", "index_date"]
    assert (
        risks.groupby(question).groups.keys()
        == before["prediction"].query("model_id == 'svd/1'").groupby(question).groups.keys()
    )
    # The release showed an index date inside a hospital stay that stay's diagnoses.
    withheld = Truth(site).withheld
    risks = pd.concat(
        own[~own["person_id"].isin(withheld(day)["person_id"])] for day, own in risks.groupby("index_date")
    )
    np.testing.assert_allclose(risks["risk_y"], risks["risk_x"], rtol=1e-3, atol=1e-6)
    # The release's evaluation had left its test people's risks here, cases among them.
    missing = view(site, "SELECT person_id FROM high_risk('401.1', 9999, of_task => 'phenotyping-hidden')")
    assert sorted(missing["person_id"]) == Truth(site).at_risk("phenotyping-hidden", "401.1", risks["index_date"].max())


def test_a_validation_result_is_pooled(release):
    assert len(phevec.pool([release / "results"], out=release / "pooled.html").estimates)


@pytest.mark.slow
def test_a_kit_is_validated_and_imported_at_a_new_site(release):
    cdm = phevec.synth(release / "partner" / "cdm", persons=1500, seed=1)
    partner = phevec.init(cdm.parent, cdm=cdm, overrides={"method": "svd"})
    phevec.validate(partner, release / "kit.zip", out=release / "again", tasks=["outcomes"])
    then, now = (
        pd.read_csv(release / folder / "prediction.csv").query("task == 'outcomes' and people == 'everyone'")
        for folder in ("results", "again")
    )
    assert now.set_index("target")["auroc"].to_dict() == pytest.approx(
        then.set_index("target")["auroc"].to_dict(), abs=0.01
    )
    description = release / "again" / "result.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"site": "again"}))
    assert "Pooled 2 of 2" in str(phevec.pool([release / "results", release / "again"], out=release / "both.html"))
    assert phevec.import_kit(partner, release / "kit.zip").embedded.served
    assert phevec.predict(partner, "outcomes", targets=["any-hypertension"]).rows > 1000
