"""The rules that every job keeps, on one site that is built and embedded, changes, and is run again."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

import phevec
from phevec.jobs.cli import main
from phevec.modeling.method import Split
from phevec.modeling.serving.mlflow_api.store import library
from phevec.modeling.serving.registry import Registry
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import TABLES
from tests import cdm_edits
from tests.cdm_edits import PLANTED_CODE, PLANTED_DATE, PLANTED_ID, PLANTED_TEXT
from tests.jobs.conftest import FEW_CASES
from tests.plain_data import is_plain_data
from tests.published import files_holding, manifest, published

QUICK = {f"methods.three-stage.{stage}.steps": 20 for stage in ("vae", "transformer", "siamese")}
CUT_OFF = date(2020, 6, 30)


@dataclass
class Story:
    site: Path
    cdm: Path
    removed: set[int]
    early_years: pd.DataFrame
    out: str
    err: str


@pytest.fixture(scope="module")
def story(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("story")
    cdm = phevec.synth(folder / "cdm", persons=1500, seed=3)
    cdm_edits.plant(cdm)
    site = phevec.init(folder, cdm=cdm, overrides={"method": "three-stage", "preset": "demo", **QUICK, **FEW_CASES})
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        for command in (["build", "--as-of", str(CUT_OFF)], ["train"], ["embed"]):
            assert main([*command, "-c", str(site)]) == 0, err.getvalue()
        early_years = published(site, "person_year_embedding")
        removed = set(early_years["person_id"].unique()[:25].tolist())
        cdm_edits.remove_people(cdm, removed)
        assert main(["run", "-c", str(site)]) == 0, err.getvalue()
    return Story(site, cdm, removed, early_years, out.getvalue(), err.getvalue())


def vectors(rows):
    return np.stack(rows["embedding"])


def test_every_source_row_is_kept_or_counted(story):
    counted = published(story.site, "source_audit").groupby("source_table")["n_rows"].sum()
    assert {"person", "condition_occurrence", "procedure_occurrence", "observation"} <= set(counted.index)
    assert counted.to_dict() == {table: cdm_edits.read(story.cdm, table).num_rows for table in counted.index}


def test_every_published_table_was_validated(story):
    results = published(story.site, "validation_result")
    assert results["success"].all()
    assert set(results["table_name"]) == manifest(story.site).versions.keys() - {"validation_result"}


def test_later_events_and_other_people_leave_earlier_vectors_unchanged(story):
    early = story.early_years[story.early_years["year"] < CUT_OFF.year]
    both = early.merge(published(story.site, "person_year_embedding", "three-stage/1"), on=["person_id", "year"])
    assert len(both) == (~early["person_id"].isin(story.removed)).sum() > 1000
    assert (both["data_through_x"] == both["data_through_y"]).all()
    np.testing.assert_allclose(np.stack(both["embedding_x"]), np.stack(both["embedding_y"]), atol=1e-5)


def test_a_persons_vector_is_the_mean_of_their_years(story):
    people = published(story.site, "person_embedding", "three-stage/1")
    years = published(story.site, "person_year_embedding", "three-stage/1").groupby("person_id")
    assert vectors(people).shape == (published(story.site, "code_event")["person_id"].nunique(), 50)
    np.testing.assert_allclose(vectors(people), [vectors(own).mean(axis=0) for _, own in years], atol=1e-5)
    np.testing.assert_allclose(people["norm"], np.linalg.norm(vectors(people), axis=1), rtol=1e-5)
    assert people["n_events"].tolist() == years["n_events"].sum().tolist()
    assert people["data_through"].tolist() == years["data_through"].max().tolist()


def test_as_of_a_date_is_one_vector_from_an_earlier_year(story):
    query = "SELECT person_id, year FROM person_year_embedding WHERE DATE'2018-12-31' BETWEEN valid_from AND valid_to"
    years = published(story.site, "person_year_sequence")
    expected = years[years["year"] < 2018].groupby("person_id")["year"].max()
    assert sorted(map(tuple, phevec.sql(story.site, query).collect())) == list(expected.items())


def test_the_views_show_the_champion_on_the_new_build(story):
    shown = phevec.sql(story.site, "SELECT DISTINCT model_id, build_id FROM person_embedding").collect()
    assert list(map(tuple, shown)) == [("three-stage/1", manifest(story.site).build.build_id)]
    models = published(story.site, "model").set_index("model_id")
    assert models.loc[["three-stage/1", "three-stage/2"], "alias"].tolist() == ["champion", None]


def test_deleted_rows_never_reach_training(story):
    folder = story.site.parent / "warehouse"
    files = (folder / "tables" / "code_event").glob("*.parquet")
    assert story.removed <= set(pd.concat(map(pd.read_parquet, files))["person_id"]), "old files still hold them"
    people = published(story.site, "person").merge(published(story.site, "code_event")[["person_id"]].drop_duplicates())
    for split in get_args(Split):
        streamed = np.concatenate([batch.person_id for batch in Snapshot.of(Warehouse(folder)).histories(split)])
        assert sorted(streamed) == people.loc[people["split"] == split, "person_id"].tolist()
        assert not story.removed & set(streamed.tolist())


def test_the_vocabulary_comes_from_training_people_alone(story):
    events = published(story.site, "code_event").merge(published(story.site, "person").query("split == 'train'"))
    holders = events.groupby(events["vocabulary_id"] + ":" + events["code"])["person_id"].nunique()
    registry = Registry(phevec.load_site(story.site).mlflow)
    vocabulary = registry.load(registry.resolve("three-stage/2")).vocabulary
    assert dict(zip(vocabulary.names[1:], vocabulary.people[1:], strict=True)) == holders[holders >= 11].to_dict()
    codes = published(story.site, "code_embedding", "three-stage/2")
    assert sorted(codes["vocabulary_id"] + ":" + codes["code"]) == list(vocabulary.names[1:])


def test_mlflow_turns_code_lists_into_the_tables_vectors(story, tmp_path):
    events = published(story.site, "code_event")
    events["codes"] = events["vocabulary_id"] + ":" + events["code"]
    people = events.groupby("person_id").agg(codes=("codes", list), dates=("event_date", list)).head(30)
    people.to_parquet(tmp_path / "people.parquet")
    program = f"""
import mlflow, numpy, pandas
mlflow.set_tracking_uri({phevec.load_site(story.site).mlflow.uri!r})
model = mlflow.pyfunc.load_model("models:/three-stage@champion")
numpy.save("vectors.npy", model.predict(pandas.read_parquet("people.parquet")))
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    expected = vectors(published(story.site, "person_embedding", "three-stage/1").head(30))
    np.testing.assert_allclose(np.load(tmp_path / "vectors.npy"), expected, atol=1e-5)


def test_mlflow_has_the_settings_curves_figures_and_data_version(story):
    settings = phevec.load_site(story.site).mlflow
    run = library().MlflowClient(settings.uri).get_run(Registry(settings).resolve("three-stage/2").run_id).data
    build = manifest(story.site).build
    assert run.params["data.build_id"] == build.build_id
    assert run.params["data.versions.code_event"] == str(build.versions["code_event"])
    assert run.params["transformer.steps"] == "20"
    assert sum(name.endswith("/validation_loss") for name in run.metrics) == 3
    assert any("auroc" in name for name in run.metrics)


def test_no_stored_file_is_a_pickle(story):
    files = [file for file in (story.site.parent / "mlflow" / "artifacts").rglob("*") if file.is_file()]
    assert any(file.name == "weights.safetensors" for file in files)
    assert [file.name for file in files if not is_plain_data(file.name, file.read_bytes())] == []


@pytest.mark.parametrize("value", [PLANTED_ID, PLANTED_CODE, PLANTED_TEXT, PLANTED_DATE])
def test_a_planted_value_appears_in_no_log_mlflow_record_report_or_expectation_result(story, value):
    events = published(story.site, "code_event")
    assert events.query(f"person_id == {PLANTED_ID}")["code"].tolist() == [PLANTED_CODE, "I10"]
    assert str(value) not in story.out + story.err
    for place in ("mlflow", "job-log", "warehouse/reports", "warehouse/tables/validation_result"):
        assert (story.site.parent / place).is_dir()
        assert files_holding(story.site.parent / place, value) == []


def test_training_on_a_snapshot_needs_no_java(story, tmp_path):
    command = [sys.executable, "-m", "phevec", "train", "svd", "-c", story.site]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True, check=False)
    assert done.stdout.startswith("Registered svd/1 (champion)"), done.stderr
    assert [line.split(" on ")[0] for line in done.stderr.splitlines()] == ["Training svd"]


def test_tables_have_their_declared_columns(story):
    for name in manifest(story.site).versions:
        assert sorted(published(story.site, name).columns) == sorted(TABLES[name].names)
