"""Vectors at any date: from `encode`, and at the entries of stored cohorts."""

import csv
import io
import json
from datetime import date

import numpy as np
import pandas as pd
import pytest

import phevec
from phevec.errors import NotReady, SettingsError, SetupError
from phevec.jobs.cli import main
from phevec.modeling.serving.registry import Registry
from phevec.warehouse.lock import writer_lock
from phevec.warehouse.store import Warehouse
from tests import cdm_edits
from tests.cdm_edits import PLANTED_DATE, PLANTED_ID
from tests.published import files_holding, manifest, published
from tests.served import Truth, view

DIABETES = {"template": "phecode_cases", "parameters": {"phecode": "250.2"}}
STRANGER = 123456789


@pytest.fixture(scope="module")
def site(new_served_site):
    return new_served_site()


def test_rows_come_back_in_order_each_with_the_vector_of_its_day_or_a_reason(site):
    truth = Truth(site)
    days = truth.events.groupby("person_id")["event_date"].agg(lambda own: sorted(own)[len(own) // 2])
    stays = published(site, "visit").query("kind.str.contains('inpatient')")
    days = days.drop(stays["person_id"], errors="ignore").iloc[40:0:-1]
    rows = [(STRANGER, "2020-01-01"), *days.items(), (PLANTED_ID, "2018-03-16"), (days.index[0], days.iloc[0])]
    found = phevec.encode(site, rows)
    assert found["person_id"].tolist() == [person for person, _ in rows]
    assert found["reason"].tolist() == ["unknown person", *[None] * 40, "nothing known by that day", None]
    assert found["embedding"].isna().tolist() == found["reason"].notna().tolist()
    np.testing.assert_allclose(np.stack(found["embedding"][1:41]), truth.encode("svd/1", days)[1], atol=1e-5)
    np.testing.assert_array_equal(found["embedding"].iloc[-1], found["embedding"][1])
    assert found["data_through"][1:41].tolist() == days.tolist()
    assert phevec.encode(site, []).columns.tolist() == found.columns.tolist()


def test_the_command_takes_no_lock_and_writes_csv_or_parquet(site, tmp_path, capsys):

    file, out = tmp_path / "people.csv", tmp_path / "vectors.parquet"
    file.write_text(f"person_id,index_date\n{PLANTED_ID},{PLANTED_DATE}\n{STRANGER},2020-01-01\n")
    with writer_lock(Warehouse(site.parent / "warehouse").location):
        assert main(["encode", str(file), "-c", str(site)]) == 0
    first, second = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (first["person_id"], second["reason"], second["embedding"]) == (str(PLANTED_ID), "unknown person", "")
    assert main(["encode", str(file), "--out", str(out), "-c", str(site)]) == 0
    assert "1 of 2 rows have a vector. This is patient data." in capsys.readouterr().out
    np.testing.assert_array_equal(pd.read_parquet(out)["embedding"][0], np.float32(json.loads(first["embedding"])))
    assert main(["encode", str(file), "--out", str(file), "-c", str(site)]) == SettingsError.exit_code


def test_a_cohort_has_vectors_at_entry_or_else_is_stored_and_status_says_what_to_run(site, monkeypatch):
    def away(*_):
        raise SetupError("MLflow's server has been away.")

    stored = phevec.cohort(site, 1, **DIABETES)
    assert stored.vectors.n_encoded == stored.vectors.n_vectors > 20
    with monkeypatch.context() as patched:
        patched.setattr(Registry, "__init__", away)
        assert phevec.cohort(site, 2, **DIABETES).vectors.n_vectors == stored.vectors.n_vectors, "none is encoded twice"
        replaced = phevec.cohort(site, 1, template="phecode_cases", parameters={"phecode": "401.1"})
    assert (replaced.vectors, replaced.people > stored.people) == (None, True)
    assert set(published(site, "entry_embedding")["cohort_definition_id"]) == {2}
    assert "no vectors at entry for cohort 1 yet. Run `phevec refresh` or `phevec embed`" in str(phevec.status(site))
    assert phevec.embed(site).entries.n_entries == replaced.intervals + stored.intervals
    assert not phevec.status(site).notes
    Truth(site).check_entry_vectors()
    with pytest.raises(NotReady, match="no cohort 9"):
        phevec.encode(site, cohort=9)


@pytest.mark.slow
def test_vectors_at_entry_follow_the_data_and_the_champion(new_served_site):
    site = new_served_site()
    phevec.cohort(site, 1, **DIABETES)
    phevec.cohort(site, 2, f"SELECT {PLANTED_ID} AS subject_id, '2019-01-01' AS cohort_start_date")
    earlier, later, leaver = published(site, "cohort").drop_duplicates("subject_id").iloc[:3].itertuples()
    conditions = [(earlier.subject_id, earlier.cohort_start_date), (later.subject_id, later.cohort_end_date)]
    cdm_edits.append(
        site.parent / "cdm", "condition_occurrence", [cdm_edits.condition(*one, "ICD10CM:A22.1") for one in conditions]
    )
    cdm_edits.remove_people(site.parent / "cdm", [leaver.subject_id])
    phevec.build(site)
    assert view(site, "SELECT count(embedding) AS n FROM cohort_embedding(1)")["n"][0] == 0
    assert phevec.cohort(site, 3, **DIABETES).vectors is None
    assert phevec.refresh(site).models[0].entries.n_encoded == 1, "only a history before its entry changed"
    Truth(site).check_entry_vectors()

    phevec.train(phevec.load_site(site, {"methods.svd.components": 7}))
    phevec.promote(site, force=True)
    assert view(site, "SELECT DISTINCT size(embedding) AS n FROM cohort_embedding(2)")["n"].tolist() == [7]
    phevec.cohort(site, 1, template="phecode_cases", parameters={"phecode": "401.1"})
    phevec.rollback(site)
    assert manifest(site).vectors_of("svd/1").encoded_cohorts == (1, 2, 3)
    Truth(site).check_entry_vectors()

    phevec.prune(site, keep_days=0, models=True)
    assert set(published(site, "entry_embedding")["model_id"]) == {"svd/1"}
    phevec.forget(site, [PLANTED_ID])
    assert files_holding(site.parent / "warehouse", PLANTED_ID) == []
    Truth(site).check_entry_vectors()


@pytest.mark.slow
def test_a_discharge_code_does_not_give_away_a_death_in_hospital(spark, tmp_path):
    """All are admitted on 1 March with pneumonia. Half die on the 9th, and their cardiac arrest is dated the 1st."""
    people = pd.DataFrame({"person_id": range(1, 201)})
    died, admitted = people[people["person_id"] % 2 == 0], {"condition_start_date": "2020-03-01"}
    tables = {
        "person": people.assign(year_of_birth=1950),
        "death": died.assign(death_date="2020-03-09"),
        "visit_occurrence": people.assign(
            visit_concept_id=9201, visit_start_date="2020-03-01", visit_end_date="2020-03-09"
        ),
        "condition_occurrence": pd.concat(
            [
                people.assign(condition_start_date="2019-05-01", condition_source_value="ICD10CM:I10"),
                people.assign(**admitted, condition_source_value="ICD10CM:J18.9", condition_status_concept_id="32890"),
                died.assign(**admitted, condition_source_value="ICD10CM:I46.9"),
            ]
        ),
    }
    (tmp_path / "cdm").mkdir()
    for name, rows in tables.items():
        rows.to_csv(tmp_path / "cdm" / f"{name}.csv", index=False)
    site = phevec.init(tmp_path, cdm=tmp_path / "cdm", overrides={"method": "indicators"})
    phevec.build(site)
    phevec.cohort(site, 1, "SELECT person_id, '2020-03-02' AS cohort_start_date FROM person")
    phevec.train(site)

    def seen(day):
        found = phevec.encode(site, people.assign(index_date=day))["features"]
        return [set(map(frozenset, found[found.index.isin(died.index) == dies])) for dies in (False, True)]

    known = frozenset({"ICD10CM:I10", "ICD10CM:J18.9"})
    assert seen(date(2020, 3, 1)) == seen(date(2020, 3, 8)) == [{known}, {known}]
    assert seen(date(2020, 3, 9)) == [{known}, {known | {"ICD10CM:I46.9"}}]
    assert phevec.embed(site).entries.n_vectors == 200, "a cohort that is older than the model gets its vectors"
    assert {frozenset(dict(row)) for row in published(site, "entry_feature")["features"]} == {known}
