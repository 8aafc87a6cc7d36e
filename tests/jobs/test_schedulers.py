"""conf/airflow_dag.py under a real Airflow, and conf/databricks.yml against Databricks' own classes."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
import yaml

import phevec
from phevec.errors import LockHeld, SetupError
from phevec.jobs.cli.arguments import parser
from phevec.warehouse.store import Warehouse

ROOT = Path(__file__).parents[2]
# Airflow's Python runs the DAG once for each of its arguments, with that as phevec's command.
RUNS = """
import json, os, sys
from datetime import UTC, datetime
from types import SimpleNamespace
sys.path.insert(0, os.environ["AIRFLOW__CORE__DAGS_FOLDER"])
from airflow_dag import dag

runs = []
for command in sys.argv[1:]:
    os.environ["AIRFLOW_VAR_PHEVEC_COMMAND"] = command
    run = dag.test()
    runs.append([run.state, {task.task_id: task.try_number for task in run.get_task_instances() if task.try_number}])
gate = dag.get_task("is_time_to_retrain").python_callable
week = [SimpleNamespace(run_type="scheduled", run_after=datetime(2024, 1, day, 2, tzinfo=UTC)) for day in range(1, 8)]
json.dump({"runs": runs, "at_once": dag.max_active_runs, "retrains": list(map(gate, week))}, open("seen.json", "w"))
"""
# The command flock takes another kind of lock than phevec does.
WITH_LOCK = """
import fcntl, subprocess, sys
with open(sys.argv[1], "a") as lock:
    fcntl.lockf(lock, fcntl.LOCK_EX)
    sys.exit(subprocess.call(sys.argv[2:]))
"""


@pytest.fixture(scope="module")
def run_dag(tmp_path_factory):
    if not (airflow := os.environ.get("PHEVEC_TEST_AIRFLOW")):
        pytest.skip("PHEVEC_TEST_AIRFLOW does not name the `airflow` of an environment with Airflow 3")
    home = tmp_path_factory.mktemp("airflow")
    (home / "dags").mkdir()
    shutil.copy(ROOT / "conf" / "airflow_dag.py", home / "dags")
    settings = {"DAGS_FOLDER": home / "dags", "LOAD_EXAMPLES": False, "DEFAULT_TASK_RETRY_DELAY": 0}
    base = {"AIRFLOW_HOME": str(home), **{f"AIRFLOW__CORE__{name}": str(value) for name, value in settings.items()}}

    def call(*command, **variables):
        done = subprocess.run(command, cwd=home, env=os.environ | base | variables, capture_output=True, text=True)
        assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]

    def run(site, *scripts):
        commands = [home / f"phevec-{number}" for number in range(len(scripts))]
        for command, script in zip(commands, scripts, strict=True):
            shutil.rmtree(f"{command}.seen", ignore_errors=True)
            command.write_text(f'#!/bin/bash\nmkdir -p "$0.seen" && cd "$0.seen"\n{script}\n')
            command.chmod(0o755)
        call(Path(airflow).with_name("python"), "-c", RUNS, *commands, AIRFLOW_VAR_PHEVEC_SITE=str(site))
        return json.loads((home / "seen.json").read_text())

    call(airflow, "db", "migrate")
    return run


@pytest.mark.slow
def test_airflow_retries_only_what_another_try_can_mend(run_dag):
    passing = f"""echo >> $1; case $1$(wc -l < $1) in
        refresh1) exit {LockHeld.exit_code};; train1) exit {SetupError.exit_code};; promote1) kill -9 $$;; esac"""
    lasting = [1, 2, 3, 5, 6]
    seen = run_dag("site.toml", passing, *(f"exit {code}" for code in lasting))
    assert seen["runs"] == [
        ["success", {"refresh": 2, "is_time_to_retrain": 1, "train": 2, "promote": 2, "prune": 1}],
        *[["failed", {"refresh": 1}]] * len(lasting),
    ]
    assert seen["at_once"] == 1
    assert seen["retrains"] == [False] * 6 + [True]


@pytest.mark.slow
def test_airflow_waits_for_the_lock_then_refreshes_retrains_and_promotes(run_dag, new_served_site):
    site = new_served_site()
    real = f'{sys.executable} -m phevec "$@" --set spark.small_data=true'
    locking = f"{sys.executable} -c '{WITH_LOCK}' {site.parent}/warehouse/lock"
    locked_at_first = f"if mkdir tried; then exec {locking} {real}; else exec {real}; fi"
    assert run_dag(site, locked_at_first)["runs"] == [
        ["success", {"refresh": 2, "is_time_to_retrain": 1, "train": 1, "promote": 1, "prune": 1}]
    ]
    assert Warehouse(phevec.load_site(site).warehouse).manifest.served_model == "svd/2"


def databricks_job(text):
    from databricks.bundles.jobs import Job

    return Job.from_dict(yaml.safe_load(text)["resources"]["jobs"]["phevec"])


def test_the_databricks_job_fits_its_schema_and_phevecs_commands():
    text = (ROOT / "conf" / "databricks.yml").read_text()
    job = databricks_job(text)
    tasks = [task.python_wheel_task for task in job.tasks if task.python_wheel_task]
    commands = [parser().parse_args(list(map(str, task.parameters))).command for task in tasks]
    assert commands == ["refresh", "train", "promote", "prune"]
    assert job.max_concurrent_runs == 1
    assert [[one.task_key for one in task.depends_on] for task in job.tasks[1:]] == [
        [task.task_key] for task in job.tasks[:-1]
    ]
    for right, wrong in [("max_concurrent_runs", "max_concurent_runs"), ("num_workers", "workers"), ("whl:", "whel:")]:
        with pytest.raises(ValueError, match=wrong.rstrip(":")):
            databricks_job(text.replace(right, wrong))


def test_a_wheel_task_fails_only_when_its_command_does(tmp_path, monkeypatch):
    """Databricks calls the entry point, ignores its result, and fails the task on any exception."""
    (task, *_) = databricks_job((ROOT / "conf" / "databricks.yml").read_text()).tasks
    name = task.python_wheel_task.entry_point
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    entry_point = EntryPoint(name, scripts[name], "console_scripts").load()
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    monkeypatch.setattr(sys, "argv", [name, "synth", str(tmp_path / "cdm"), "--persons", "20"])
    entry_point()
    assert (tmp_path / "cdm").is_dir()
    monkeypatch.setattr(sys, "argv", [name, "refresh", "-c", str(tmp_path / "missing.toml")])
    with pytest.raises(SystemExit) as caught:
        entry_point()
    assert caught.value.code == 2
