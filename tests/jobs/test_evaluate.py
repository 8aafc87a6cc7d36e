import os
import shutil
import subprocess
import sys
from datetime import date
from types import SimpleNamespace

import mlflow
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import phevec
from phevec.analytics.evaluation.kept_probes import kept_probes
from phevec.analytics.evaluation.tasks import catalogue
from phevec.analytics.evaluation.tasks.population import WITHOUT_HISTORY, everyone_on, select, with_history
from phevec.analytics.evaluation.tasks.study import CaseDefinition, Study, Target, label
from phevec.analytics.evaluation.tasks.task import PreparedStudy, Task
from phevec.errors import InputError, NotReady, SettingsError
from phevec.jobs.cli import main
from phevec.jobs.evaluate import evaluate
from phevec.jobs.predict import predict
from phevec.jobs.site import load_site
from phevec.modeling.serving.model_table import require_unseen_test_people
from phevec.modeling.serving.registry import Registry
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.manifest import Build
from phevec.warehouse.store import Warehouse

SMALL = {
    "method": "svd",
    "evaluate": {"min_train_cases": 5, "min_test_cases": 5, "resamples": 50, "few_labels": [], "headline_targets": 2},
}


def query(site, text):
    return phevec.sql(site, text).toPandas()


@pytest.fixture(scope="module")
def site(new_site):
    """With svd/1 on codes, the champion, and svd/2 on phecodes."""
    loaded = load_site(new_site(), SMALL)
    phevec.train(loaded)
    phevec.train(load_site(loaded, {"tokens": "phecodes"}))
    return loaded


@pytest.fixture(scope="module")
def onset(site):
    return evaluate(site, "onset", models=["svd/2", "svd"])


@pytest.fixture(scope="module")
def metric(site, onset):
    return query(site, "SELECT * FROM metric")


def test_metric_has_one_row_for_each_method_target_and_name_with_the_baselines_beside_the_models(metric):
    assert set(zip(metric["method"], metric["model_id"], metric["tokens"], strict=True)) == {
        ("svd", "svd/1", "codes"),
        ("svd/2", "svd/2", "phecodes"),
        ("counts", "counts/1", "codes"),
        ("demographics", "demographics/1", "codes"),
    }
    assert not metric.duplicated(["task", "method", "target", "name"]).any()
    assert set(metric.query("name == 'auroc'").groupby(["target", "n_cases", "n_controls"]).size()) == {4}


def test_the_result_gives_the_paired_difference_and_a_report(onset, metric):
    means = metric.query("name == 'auroc'").groupby("model_id")["value"].mean()
    value, lower, upper = onset.difference("svd/2", "svd/1")
    assert lower <= value == pytest.approx(means["svd/2"] - means["svd/1"])
    assert value <= upper
    assert onset.index_date == date(2024, 12, 31)
    assert "Synthetic data" in onset.report.read_text(encoding="utf-8")
    assert str(onset).endswith(str(onset.report))


def test_every_phecode_is_scored_or_skipped_and_every_view_has_rows(site, metric):
    views = ("phecode", "skipped_target", "metric_summary", "metric_difference", "calibration_curve", "metric_subgroup")
    counts = query(site, "SELECT " + ", ".join(f"(SELECT count(*) FROM {view}) AS {view}" for view in views)).iloc[0]
    assert counts["phecode"] == counts["skipped_target"] + metric["target"].nunique()
    assert counts.min() > 0


def test_mlflow_holds_the_mean_figures(site, metric):
    client = mlflow.MlflowClient(site.mlflow.uri)
    experiment = client.get_experiment_by_name("phevec").experiment_id
    (run,) = client.search_runs([experiment], "attributes.run_name = 'evaluate onset'")
    mean = metric.query("name == 'auroc' and method == 'svd'")["value"].mean()
    assert run.data.metrics["onset/svd/1/mean_auroc"] == pytest.approx(mean, abs=1e-4)


def test_kept_probes_give_the_evaluations_risks_and_sql_can_check_its_auroc(site, onset, metric):
    risks = """
        SELECT person_id, target, risk, split, year(first_date) <=> 2025 AS is_case
        FROM {} JOIN person USING (person_id)
        LEFT JOIN (SELECT person_id, phecode AS target, first_date FROM person_phecode) USING (person_id, target)
        WHERE model_id = 'svd/1'
    """
    tested = query(site, risks.format("evaluation_prediction"))
    target = tested["target"].iloc[0]
    tested = tested[tested["target"] == target]
    reported = metric.set_index(["method", "target", "name"])["value"]["svd", target, "auroc"]
    assert roc_auc_score(tested["is_case"], tested["risk"]) == pytest.approx(reported)

    predict(site, "onset", targets=[target], index_date=onset.index_date)
    everyone = query(site, risks.format("prediction"))
    assert set(everyone.loc[everyone["target"] == target, "split"]) == {"train", "validation", "test"}
    again = tested.merge(everyone, on=["person_id", "target"], how="left")
    np.testing.assert_allclose(again["risk_x"], again["risk_y"], rtol=1e-4)


def test_a_probe_leans_on_a_phecodes_own_codes_unless_they_are_hidden(site, onset):
    chosen = load_site(site, {"evaluate.phecodes": ["250.2", "401.1"], "evaluate.headline_targets": 0})
    evaluate(chosen, "phenotyping", models=["counts"])
    registry = Registry(site.mlflow)
    (counts,) = registry.versions("counts")
    names = registry.load(counts).vocabulary.names
    diabetes, hypertension = (names.index(code) - len(names) for code in ("ICD10CM:E11.9", "ICD10CM:I10"))
    visible, hidden = (
        kept_probes(registry, counts, task).fitted.weights for task in ("phenotyping", "phenotyping-hidden")
    )
    assert min(visible[diabetes, 0], visible[hypertension, 1]) > 1
    assert hidden[diabetes, 0] == hidden[hypertension, 1] == 0
    assert hidden[diabetes, 1] != 0


def test_another_protocol_leaves_metric_alone(site, onset):
    chosen = load_site(site, {"evaluate.protocol": "cross-validation", "evaluate.max_phecodes": 2})
    figures = evaluate(chosen, "state").figures
    assert figures.groupby("protocol")["target"].nunique().tolist() == [2, 2]
    assert query(site, "SELECT * FROM metric WHERE task = 'state'").empty


def test_a_new_task_is_one_declaration_and_one_line(site, onset, monkeypatch):
    def studies(data, index_date, settings):
        people = select(
            data, with_history(data, everyone_on(data, index_date)), WITHOUT_HISTORY, settings, columns=("n_events",)
        )
        busy = CaseDefinition(Target("busy", "A long record", "use"), people.rows["n_events"].to_numpy() > 100, {})
        study = Study("record-length", index_date, people.rows, label(people.rows, [busy], settings), people.attrition)
        return [PreparedStudy(study, people.histories)]

    words = {"title": "Record length", "heading": "Who has a long record", "question": "Is the record long?"}
    task = Task(name="record-length", studies=studies, targets_are_phecodes=False, **words)
    monkeypatch.setattr(catalogue, "TASKS", [*catalogue.TASKS, task])
    evaluated = evaluate(load_site(site, {"promote.task": task.name}), task.name)
    assert evaluated.summary.startswith("Record length at 2025-12-31")
    assert task.question in evaluated.report.read_text(encoding="utf-8")
    aurocs = query(site, "SELECT value FROM metric WHERE task = 'record-length' AND name = 'auroc'")["value"]
    assert (aurocs > 0.8).tolist() == [True] * 3
    with pytest.raises(SettingsError, match="no risks for the task 'record-length'"):
        predict(site, task.name)


def test_an_evaluation_and_the_training_of_its_baselines_need_no_java_and_no_snapshot(new_served_site, tmp_path):
    file = new_served_site()
    shutil.rmtree(Snapshot.of(Warehouse(load_site(file).warehouse)).location.path)
    command = [sys.executable, "-m", "phevec", "evaluate", "outcomes", "-c", file]
    done = subprocess.run(
        command,
        env={"PATH": str(tmp_path), "PYTHONPATH": os.environ.get("PYTHONPATH", "")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout.startswith("Outcomes at 2024-12-31"), done.stderr
    assert "Training counts" in done.stderr


def test_a_model_from_another_split_is_refused_before_any_work(new_site, site):
    other = load_site(new_site(), SMALL | {"mlflow.folder": site.mlflow.folder})
    warehouse = Warehouse(other.warehouse)
    build = warehouse.build.model_copy(update={"split": other.split.model_copy(update={"salt": "new"})})
    warehouse.write_manifest(warehouse.manifest.model_copy(update={"build": build}))
    with pytest.raises(InputError, match=r"svd/1 was fitted on people who are now test people.*split\.salt"):
        evaluate(other)


def test_a_test_share_may_shrink_but_not_grow():
    small, large = (Build(build_id="", split={"test": n}, phecodes="", phecode_map_hash="") for n in (0.1, 0.3))
    require_unseen_test_people("svd/1", SimpleNamespace(build=large, is_foreign=False), build=small)
    with pytest.raises(InputError, match=r"split\.test was 0\.1, and it is now 0\.3"):
        require_unseen_test_people("svd/1", SimpleNamespace(build=small, is_foreign=False), build=large)


def test_mistakes_are_named(new_site, site, onset, capsys):
    assert main(["evaluate", "survival", "-c", str(new_site())]) == 2
    assert "There is no task 'survival'. Choose from onset, phenotyping" in capsys.readouterr().err
    with pytest.raises(NotReady, match="phevec evaluate outcomes --model svd/1"):
        predict(site, "outcomes")
    with pytest.raises(SettingsError, match="no onset probe for 0"):
        predict(site, "onset", targets=["0"])
