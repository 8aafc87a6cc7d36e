"""The demo as a newcomer runs it: from a wheel, outside the checkout, and then the queries that it suggests."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

import phevec
from phevec.jobs.cli import main
from tests.installed import install, wheel
from tests.served import view

pytestmark = pytest.mark.slow


def test_the_demo_runs_and_no_evaluation_puts_a_known_case_among_the_missing_diagnoses(spark, tmp_path, capsys):
    installed = install(wheel(tmp_path), tmp_path / "installed")
    command = [tmp_path / "installed" / "bin" / "phevec", "demo"]
    done = subprocess.run(command, cwd=tmp_path, env=installed, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    lines = [line.strip() for line in done.stdout.splitlines()]
    queries = [shlex.split(line)[1:] for line in lines if line.startswith("phevec sql")]
    assert [main(query) for query in queries] == [0, 0, 0]
    assert "Essential hypertension" in capsys.readouterr().out
    index = Path(lines[-1])
    linked = re.findall(r'href="\./([^"]+)"', index.read_text())
    assert {name.partition("-")[0] for name in linked} >= {"onset", "subtypes"}
    assert all((index.parent / name).is_file() for name in linked)

    site = phevec.load_site(tmp_path / "phevec-demo", {"evaluate": {"phecodes": ["250.2"], "few_labels": []}})
    assert view(site, "SELECT DISTINCT model_id FROM person_embedding")["model_id"].tolist() == ["timeline/1"]
    assert set(view(site, "SELECT DISTINCT method FROM metric")["method"]) >= {"timeline", "three-stage", "counts"}
    phevec.evaluate(site, "phenotyping")
    phevec.predict(site, "phenotyping-hidden")
    phevec.evaluate(site, "phenotyping")
    missing = view(site, "SELECT person_id FROM high_risk('250.2', of_task => 'phenotyping-hidden')")["person_id"]
    cases = view(site, "SELECT person_id FROM person_phecode WHERE phecode = '250.2'")["person_id"]
    assert (len(missing), missing.isin(cases).sum()) == (100, 0)
