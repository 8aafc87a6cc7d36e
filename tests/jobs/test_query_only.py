"""Somebody who only queries needs no more than requirements-query.txt, and no Java."""

import os
import subprocess
import sys
from importlib.metadata import packages_distributions, requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import phevec
from phevec.jobs.cli import main
from phevec.modeling.serving.registry import Registry
from tests.installed import ROOT

ANALYST = """
import sys
from importlib.machinery import PathFinder
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in sys.argv[1:] else find_spec(name, *more)
import phevec
from phevec.jobs.cli import main
print(len(phevec.sql(".", "SELECT * FROM similar_patients(42, top => 7)", as_pandas=True)), file=sys.stderr)
commands = [
    ["status"],
    ["status", "--set", "mlflow.tracking_uri=sqlite:///other.db"],
    ["sql", "SELECT count(*) AS n FROM person_embedding"],
    ["cohort", "1", "--template", "phecode_cases", "--param", "phecode=250.2"],
    ["cohort", "2", "--template", "matched_controls", "--param", "cohort=1"],
    ["build"],
]
print([main(command) for command in commands], file=sys.stderr)
"""


def with_dependencies(names):
    found, waiting = set(), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            needed = map(Requirement, requires(name) or ())
            waiting += [one.name for one in needed if not one.marker or one.marker.evaluate({"extra": ""})]
    return found


@pytest.mark.slow
def test_queries_status_and_cohorts_need_no_torch_spark_or_java(new_served_site):
    listed = [line for line in (ROOT / "requirements-query.txt").read_text().splitlines() if line[0] not in "#-"]
    installed = with_dependencies(listed) | {"phevec"}
    absent = [name for name, of in packages_distributions().items() if not installed & {*map(canonicalize_name, of)}]
    assert {"torch", "pyspark", "py4j", "mlflow"} <= {*absent}
    command, folder = [sys.executable, "-c", ANALYST, *absent], new_served_site().parent
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PATH": ""}, capture_output=True, text=True)
    lines = done.stderr.splitlines()
    assert (lines[0], lines[-1]) == ("7", "[0, 0, 0, 0, 0, 7]"), done.stderr
    assert "which is not installed. For all of phevec, run `pip install .`" in lines[-2]


@pytest.mark.slow
def test_a_cohort_stored_without_the_model_gets_its_vectors_from_the_next_embed(new_served_site, monkeypatch, capsys):
    site, query = new_served_site(), "SELECT count(*) AS n FROM entry_embedding"
    with monkeypatch.context() as patch:
        patch.delattr(Registry, "load")
        cases = ["--template", "phecode_cases", "--param", "phecode=250.2"]
        assert main(["cohort", "1", "-c", str(site), *cases, "--no-encode"]) == 0
    assert "no vectors at entry until `phevec refresh`" in capsys.readouterr().err
    phevec.embed(site)
    assert phevec.sql(site, query, as_pandas=True)["n"][0] > 0
    # A decimal is Spark's to compute.
    on_spark = phevec.sql(site, "SELECT person_id, 1.5 AS d FROM person ORDER BY 1 DESC LIMIT 3", as_pandas=True)
    here = phevec.sql(site, "SELECT person_id FROM person ORDER BY 1 DESC LIMIT 3", as_pandas=True)
    assert on_spark["person_id"].tolist() == here["person_id"].tolist()
