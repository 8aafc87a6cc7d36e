"""One kit, from the site that trained it to another and back."""

import hashlib
import io
import json
import shutil
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import phevec
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.multisite.kits.kit import Kit
from phevec.analytics.multisite.results import files, tables
from phevec.analytics.multisite.validation import leave_out
from phevec.analytics.multisite.validation.site import ValidationSite
from phevec.errors import InputError, NotReady, SettingsError, Unsupported
from phevec.jobs.cli import main
from phevec.jobs.context import Context
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import PERSON
from tests import cdm_edits
from tests.published import files_holding, published
from tests.served import view

FEW = {
    "evaluate.min_train_cases": 20,
    "evaluate.min_test_cases": 11,
    "evaluate.resamples": 50,
    "evaluate.few_labels": [],
}
PLANTED = (cdm_edits.PLANTED_ID, cdm_edits.PLANTED_CODE, cdm_edits.PLANTED_TEXT, cdm_edits.PLANTED_DATE)


@pytest.fixture(scope="module")
def study(new_served_site, tmp_path_factory):
    folder, file = tmp_path_factory.mktemp("study"), new_served_site()
    home = phevec.load_site(file, FEW | {"subtypes.resamples": 5, "subtypes.max_components": 2})
    evaluated = phevec.evaluate(home, "outcomes")
    phevec.subtypes(home, ["401.1"])
    kit = phevec.export(home, folder / "kit.zip").kit
    # The partner has the kit and its own CDM, and nothing else.
    cdm = phevec.synth(folder / "partner" / "cdm", persons=1500, seed=1)
    cdm_edits.plant(cdm)
    partner = phevec.init(folder / "partner", cdm=cdm, overrides={"method": "svd", "subtypes.resamples": 5})
    assert main(["validate", str(kit), "--out", str(folder / "out"), "--task", "outcomes", "-c", str(partner)]) == 0
    result = files.read(folder / "out")
    return SimpleNamespace(**locals())


def test_the_kits_reference_figures_are_those_of_the_evaluation(study):
    figures = study.evaluated.figures.query("kind == 'target' and name == 'auroc' and model_id == 'svd/1'")
    reference = study.result.reference[tables.PREDICTION].query("probe == 'frozen'")
    assert (
        dict(zip(reference["target"], reference["auroc"], strict=True))
        == figures.set_index("target")["value"].round(3).to_dict()
    )


def test_the_partner_scores_every_form_of_the_probes_and_both_partitions(study):
    result = study.result
    assert (result.about.site, result.about.is_internal, result.about.uses_stand_ins) == ("partner", False, False)
    assert set(result[tables.PREDICTION]["probe"]) == set(tables.PROBES)
    frozen = result[tables.PREDICTION].query("people == 'everyone'").set_index("target")
    assert frozen.loc["any-hypertension", "auroc"] > 0.75
    assert set(result[tables.SUBTYPES]["partition"]) == set(tables.PARTITIONS)
    assert not (study.partner.parent / "mlflow").exists()
    assert ", frozen: AUROC" in str(phevec.pool([study.folder / "out"], out=study.folder / "page.html"))


def test_neither_the_kit_nor_the_results_hold_a_person_a_rare_code_or_a_small_count(study, tmp_path):
    zipfile.ZipFile(study.kit).extractall(tmp_path)
    for folder in (tmp_path, study.folder / "out"):
        assert [files_holding(folder, value) for value in PLANTED] == [[]] * len(PLANTED)
        for file in folder.rglob("*.csv"):
            counts = pd.read_csv(io.BytesIO(file.read_bytes()), dtype=str).filter(regex="^n_").to_numpy().ravel()
            assert all(count in ("<11", "hidden", "0") or (int(count) > 11 and count[-1] == "0") for count in counts)
    events = published(study.file, "code_event")
    holders = events.groupby(events["vocabulary_id"] + ":" + events["code"])["person_id"].nunique()
    assert holders[json.loads((tmp_path / "model" / "vocabulary.json").read_text())["names"][1:]].min() >= 11


def test_an_imported_model_fills_the_partners_tables_once(study):
    assert [phevec.import_kit(study.partner, study.kit).model_id for _ in range(2)] == ["svd/1", "svd/1"]
    own, theirs = (published(site, "code_embedding")["embedding"] for site in (study.partner, study.file))
    np.testing.assert_array_equal(np.stack(own), np.stack(theirs))
    assert set(published(study.partner, "person_embedding")["person_id"]) == set(
        published(study.partner, "code_event")["person_id"]
    )


def test_a_kits_digest_of_the_population_is_sparks_which_made_earlier_kits(study, spark):
    people = Warehouse(study.home.warehouse).read(spark, PERSON)
    combined = people.selectExpr("bit_xor(xxhash64(person_id, birth_date))").first()[0]
    assert Kit.open(study.kit).description.population == hashlib.sha256(str(combined).encode()).hexdigest()[:16]


def test_a_site_knows_its_own_kit_in_a_new_warehouse_whose_people_have_changed(study, tmp_path):
    def at_home(kit, site, name, *, is_stored):
        site = phevec.load_site(site, {} if is_stored else {"mlflow.folder": str(tmp_path / "none")})
        warehouse = Warehouse(site.warehouse)
        rebuilt = warehouse.build.model_copy(update={"build_id": "rebuilt"})
        with warehouse.connect() as db:
            # A tenth have left, and another tenth are new.
            people = db.sql(
                """SELECT * REPLACE (IF(person_id % 10 = 1, -person_id, person_id) AS person_id)
                FROM {person} WHERE person.person_id % 10 > 0"""
            )
            data = StudyData(db).with_tables(person=people)
            return ValidationSite(name, site, site.cdm, data, rebuilt).made(kit)

    kit = Kit.open(study.kit)
    older = replace(kit, description=kit.description.model_copy(update={"population_sketch": None}))
    assert at_home(kit, study.home, "renamed", is_stored=False)
    assert at_home(older, study.home, "renamed", is_stored=True)
    assert at_home(older, study.home, kit.description.site, is_stored=False)
    # The partner has the same person_ids and as many people, and has imported the model.
    assert not at_home(kit, study.partner, kit.description.site, is_stored=True)
    assert not at_home(older, study.partner, "partner", is_stored=True)


def test_another_phecode_map_is_refused_before_anything_is_built(study, tmp_path):
    site = phevec.init(tmp_path, cdm=study.cdm, overrides={"phecodes.map": "X"})
    with pytest.raises(InputError, match=r"phecode map '1\.2'.*another: 'X'"):
        phevec.validate(site, study.kit, out=tmp_path / "out")
    assert not (tmp_path / "warehouse").exists()


def test_a_task_whose_probes_no_kit_carries_is_refused(study, tmp_path):
    with pytest.raises(SettingsError, match=r"no task 'state' for a kit\. Choose from onset, "):
        phevec.validate(study.home, study.kit, out=tmp_path / "out", tasks=["state"])


def test_a_model_trained_under_a_lower_minimum_is_not_exported(study, tmp_path):
    with pytest.raises(NotReady, match="min_cell_size of 11"):
        phevec.export(phevec.load_site(study.home, {"min_cell_size": 20}), tmp_path / "kit.zip")


def test_the_site_that_made_a_kit_scores_only_its_test_people_and_starts_no_spark(study, tmp_path, monkeypatch):
    monkeypatch.delattr(Context, "spark")
    kit = phevec.export(study.home, tmp_path / "kit.zip").kit
    result = phevec.validate(study.home, kit, out=tmp_path / "out", tasks=["outcomes"]).result
    assert kit.read_bytes() == study.kit.read_bytes()
    assert result.about.is_internal
    assert set(result[tables.PREDICTION]["people"]) == {"test"}


@pytest.mark.slow
def test_a_site_that_the_model_cannot_read_is_told_so(study, tmp_path, capsys):
    cdm = shutil.copytree(study.cdm, tmp_path / "cdm")
    rows = cdm_edits.read(cdm, "condition_occurrence")
    recoded = rows.to_pandas().assign(condition_source_value="ICD10CM:Y93.1", condition_source_concept_id=0)
    cdm_edits.write(cdm, "condition_occurrence", pa.Table.from_pandas(recoded, rows.schema))
    site = phevec.init(tmp_path, cdm=cdm, overrides={"cdm.skip_tables": ["procedure_occurrence"]})
    assert main(["validate", str(study.kit), "--out", str(tmp_path / "out"), "-c", str(site)]) == 5
    assert "It was not scored" in capsys.readouterr().out
    failure = phevec.status(site).last_failure
    assert (failure.command, failure.exit_code) == ("validate", 5)
    assert "can represent only" in failure.message
    result = files.read(tmp_path / "out")
    assert result[tables.PREDICTION].empty
    assert result[tables.UNKNOWN_CODES]["code"][0] == "ICD10CM:Y93.1"
    with pytest.raises(Unsupported, match="can represent only"):
        phevec.import_kit(site, study.kit)


@pytest.mark.slow
def test_a_model_of_phecodes_travels_without_its_map(study, tmp_path):
    model = phevec.train(phevec.load_site(study.home, {"tokens": "phecodes"})).model.model_id
    kit = phevec.export(study.home, tmp_path / "kit.zip", model=model).kit
    assert not Kit.open(kit).model.vocabulary.groups
    result = phevec.validate(study.partner, kit, out=tmp_path / "out", tasks=["outcomes"]).result
    assert set(result[tables.PREDICTION]["probe"]) == {"refitted", "counts", "demographics"}
    assert result.about.drift < 0.2


def entries(year):
    return f"""SELECT person_id AS subject_id, min(start_date) AS cohort_start_date,
    DATE '2099-12-31' AS cohort_end_date FROM visit WHERE year(start_date) = {year} GROUP BY person_id"""


@pytest.mark.slow
def test_a_study_is_validated_and_used_on_the_partners_own_cohorts(study, new_served_site, tmp_path):
    def aurocs(figures):
        return figures.set_index("target")["value"].round(3).to_dict()

    colds = {"template": "phecode_cases", "parameters": {"phecode": "465", "min_dates": "1"}}
    home = phevec.load_site(new_served_site(), FEW)
    phevec.cohort(home, 1, entries(2018), name="Seen in 2018")
    phevec.cohort(home, 2, **colds, name="Cold")
    fitted = phevec.study(home, "visits", target=1, outcomes=["emergency-visit", "cohort:2"], days=[730]).figures
    kit = phevec.export(home, tmp_path / "kit.zip", model="boosting").kit
    reference = Kit.open(kit).reference[tables.PREDICTION].query("probe == 'frozen'").rename(columns={"auroc": "value"})
    assert aurocs(reference) == aurocs(fitted.query("kind == 'target' and name == 'auroc' and method == 'boosting'"))
    assert len(reference) == 2
    assert "--param phecode=465 --param min_dates=1" in zipfile.ZipFile(kit).read("MODEL_CARD.md").decode()

    # The partner's ids are the kit's in reverse, and its entries are older than any that the study saw.
    folder = shutil.copytree(study.partner.parent, tmp_path / "partner")
    partner, ids = phevec.load_site(folder, FEW), {1: 2, 2: 1}
    phevec.cohort(partner, 2, entries(2017), name="A local secret")
    phevec.cohort(partner, 1, **colds)
    skipped = phevec.validate(partner, kit, out=tmp_path / "out", tasks=["visits"])
    assert skipped.result[tables.PREDICTION].empty
    assert "`--cohort 1=ID --cohort 2=ID`" in str(skipped)
    result = phevec.validate(partner, kit, out=tmp_path / "out", tasks=["visits"], cohorts=ids).result
    assert set(result[tables.PREDICTION]["probe"]) == set(tables.PROBES)
    assert not files_holding(tmp_path / "out", "A local secret")
    assert "Cold within 2 years, frozen" in str(phevec.pool(tmp_path / "out", out=tmp_path / "page.html"))

    assert phevec.import_kit(partner, kit, cohorts=ids).studies == ("visits",)
    checked = phevec.study(partner, "visits", check=True).figures.query("name == 'auroc'")
    everyone = result[tables.PREDICTION].query("people == 'everyone'")
    assert checked["value"].round(3).tolist() == everyone["auroc"].tolist()
    query = "SELECT risk FROM study_risk WHERE outcome = 'cohort:1' ORDER BY person_id"
    phevec.predict(partner, "visits")
    frozen = view(partner, query)["risk"]
    phevec.study(partner, "visits", recalibrate=True)
    recalibrated = view(partner, query)["risk"]
    assert len(frozen) > 100
    assert not np.allclose(frozen, recalibrated)
    assert "stays as it is" in str(phevec.import_kit(partner, kit, cohorts=ids))
    phevec.refresh(phevec.load_site(partner, {"method": "boosting"}))
    phevec.predict(partner, "visits")
    np.testing.assert_allclose(view(partner, query)["risk"], recalibrated)

    phevec.cohort(partner, 3, entries(2019))
    assert "starts afresh" in str(phevec.import_kit(partner, kit, cohorts={1: 3, 2: 1}))
    assert view(partner, query).empty
    # Once the site has a study of its own by that name, the kit's needs another.
    phevec.study(partner, "visits", models=["boosting"])
    assert "`--rename visits=NEW --cohort 1=2 --cohort 2=1`" in str(phevec.import_kit(partner, kit, cohorts=ids))
    assert phevec.import_kit(partner, kit, cohorts=ids, renames={"visits": "theirs"}).studies == ("theirs",)
    phevec.predict(partner, "theirs")
    np.testing.assert_allclose(view(partner, query)["risk"], frozen)

    phevec.cohort(home, 1, entries(2020))
    assert phevec.export(home, kit, model="boosting").studies == ()


def test_nothing_is_trained_on_the_care_site_that_is_left_out(study, tmp_path, monkeypatch):
    def fit_model(method, settings, snapshot, *more):
        seen.update(
            *(batch.person_id for split in ("train", "validation", "test") for batch in snapshot.histories(split))
        )
        return original(method, settings, snapshot, *more)

    seen, original, people = set(), leave_out.fit_model, published(study.file, "person")
    monkeypatch.setattr(leave_out, "fit_model", fit_model)
    left_out = people["site"].mode()[0]
    site = phevec.load_site(study.home, {"multisite.min_site_people": 100})
    assert phevec.leave_out(site, [left_out], out=tmp_path, tasks=["outcomes"]).report == tmp_path / "pooled.html"
    assert set(people[people["person_id"].isin(seen)]["site"]) == set(people["site"]) - {left_out}
    result = files.read(tmp_path / f"care-site-{left_out}")
    assert int(result.about.n_people) < (people["site"] == left_out).sum() + 10
    assert "frozen" in set(result[tables.PREDICTION].query("people == 'everyone'")["probe"])
