"""Models outside the warehouse give what the warehouse gives."""

import builtins
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import urllib.error
import urllib.request
from datetime import date
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import phevec
from phevec.errors import NotReady
from phevec.jobs.cli import main
from phevec.modeling.methods import METHODS
from phevec.modeling.serving.mlflow_api.saving import save
from phevec.modeling.serving.mlflow_api.store import library
from phevec.modeling.serving.servable import encoder_of
from tests.modeling.methods.test_contract import trained
from tests.published import published
from tests.sent_histories import assert_same_risks, assert_same_subtypes, histories, unnested
from tests.served import view
from tests.servers import free_ports, mlflow_server, server

pytestmark = pytest.mark.slow

SETTINGS = {
    "preset": "demo",
    "methods.timeline": {"width": 16, "dimension": 16, "layers": 1, "steps": 20},
    "evaluate": {"resamples": 50, "min_train_cases": 5, "min_test_cases": 5, "max_phecodes": 8, "few_labels": []},
    "subtypes": {"resamples": 5, "max_cases": 400},
}
ONSET_DAY = date(2023, 12, 31)
STAYS = """SELECT person_id AS subject_id, min(start_date) AS cohort_start_date, DATE '2099-12-31' AS cohort_end_date
FROM visit WHERE year(start_date) >= 2016 AND kind IN ('inpatient', 'emergency-inpatient', 'emergency')
GROUP BY person_id"""


def loaded(site, uri):
    # For models:/ MLflow ignores a URI that is passed to it, and makes a store in the working directory.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", phevec.load_site(site).mlflow.uri)
        return library().pyfunc.load_model(uri)


@pytest.fixture(scope="module")
def site(spark, tmp_path_factory):
    """With three-level names on a separate server, and a package of everything that can be fitted."""
    folder = tmp_path_factory.mktemp("serving")
    with mlflow_server(folder) as port, pytest.MonkeyPatch.context() as patch:
        uri, cdm = f"http://127.0.0.1:{port}", phevec.synth(folder / "cdm", persons=1500, drugs_and_labs=True)
        patch.chdir(elsewhere := tmp_path_factory.mktemp("elsewhere"))
        store = {"mlflow": {"tracking_uri": uri, "registry_uri": uri, "catalog_schema": "main.ehr"}}
        file = phevec.init(folder, cdm=cdm, overrides=SETTINGS | store)
        phevec.build(file)
        for method in ("timeline", "counts"):
            phevec.train(file, method)
            phevec.embed(file, method)
        for task, day in (("onset", ONSET_DAY), ("outcomes", None)):
            phevec.evaluate(file, task, index_date=day)
            phevec.predict(file, task)
        phevec.cohort(file, 1, STAYS)
        phevec.study(file, "stays", target=1, outcomes=["phecode:401", "emergency-visit"], days=[730])
        phevec.predict(file, "stays")
        phevec.subtypes(file, ["401.1", "250.2"])
        assert main(["package", "-c", str(file)]) == 0
        assert not list(elsewhere.iterdir()), "A job fell back on MLflow's default store"
        patch.undo()
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        yield file


@pytest.fixture(scope="module")
def scorer(site):
    return loaded(site, "models:/main.ehr.timeline-scoring@champion")


def ask(port, records):
    body = json.dumps({"dataframe_records": records}).encode()
    request = urllib.request.Request(f"http://127.0.0.1:{port}/invocations", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as answer:
        return json.load(answer)["predictions"]


def test_in_an_environment_of_its_own_requirements_a_model_gives_the_warehouses_answers(site, tmp_path):
    uv = shutil.which("uv", path=f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}")
    if uv is None:
        pytest.skip("uv is not installed")
    scripts, installed, served = tmp_path / "env" / "bin", set(), {}
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYSPARK"))}
    environment |= {"PATH": f"{scripts}{os.pathsep}{os.environ['PATH']}", "PYSPARK_PYTHON": str(scripts / "python")}
    options = {"env": environment, "cwd": tmp_path}
    install = [uv, "pip", "install", "--quiet", "--python", scripts / "python"]
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, scripts.parent], check=True, **options)

    at_risk = published(site, "prediction").query("task == 'onset'")
    tested = published(site, "code_event").dropna(subset="value")["person_id"]
    people = at_risk[at_risk["person_id"].isin(tested)][["person_id", "index_date"]].drop_duplicates().head(20)
    plain, dated = histories(site, people[["person_id"]]), histories(site, people)
    names = ("counts", "timeline", "timeline-scoring")
    sent = {f"models:/main.ehr.{name}@champion": dated if "scoring" in name else plain for name in names}
    for uri, records in sent.items():
        required = Path(library().pyfunc.get_model_dependencies(uri))
        # In this order each needs all that the last did, so one environment holds just its own at every turn.
        assert installed <= (installed := set(required.read_text().split()))
        subprocess.run([*install, "-r", required], check=True, **options)
        (port,), log = free_ports(1), tmp_path / "serve.log"
        serve = [scripts / "mlflow", "models", "serve", "-m", uri, "-h", "127.0.0.1", "-p", port]
        with server([*serve, "--env-manager", "local"], port, log, **options):
            served[uri] = ask(port, records)
            with pytest.raises(urllib.error.HTTPError, match="400") as refused:
                ask(port, [records[0] | {"codes": ["ICD10CM:B20.XYZ"], "dates": ["1987-13-45"]}])
            assert "Row 0" in (said := refused.value.read().decode() + log.read_text())
            assert not [value for value in ("B20.XYZ", "1987-13-45", records[0]["birth_date"]) if value in said]

    subprocess.run([*install, f"pyspark=={metadata.version('pyspark')}"], check=True, **options)
    (exchange := tmp_path / "exchange.json").write_text(json.dumps(sent))
    script = shutil.copy(Path(__file__).with_name("in_fresh_environment.py"), tmp_path)
    subprocess.run([scripts / "python", script, exchange], check=True, **options)
    for name, (uri, answers) in zip(names, json.loads(exchange.read_text()).items(), strict=True):
        for way, found in (answers | {"serve": served[uri]}).items():
            if "scoring" in name:
                risks = unnested(people, found, "risks").query("task == 'onset'").dropna(subset="risk")
                expected = at_risk.merge(people).sort_values(["person_id", "target"])["risk"]
                np.testing.assert_allclose(risks.sort_values(["person_id", "target"])["risk"], expected, atol=1e-5)
            elif name == "counts":
                expected = people.merge(published(site, "person_feature", "counts/1"))["features"].map(dict)
                assert [pytest.approx(row.get("features", row)) for row in found] == list(expected), way
            else:
                expected = people.merge(published(site, "person_embedding", f"{name}/1"))["embedding"]
                np.testing.assert_allclose(found, np.stack(expected), atol=1e-4, err_msg=f"{name}, {way}")


@pytest.mark.parametrize("task", ["onset", "outcomes", "stays"])
def test_a_package_gives_the_warehouses_risks_and_a_reason_for_each_that_it_lacks(site, scorer, task):
    reasons = set(assert_same_risks(site, task, scorer.predict)["reason"])
    assert task == "outcomes" or "had it by the index date" in reasons


def test_a_package_gives_the_warehouses_subtypes(site, scorer):
    assert_same_subtypes(site, scorer.predict)


def test_a_risk_that_needs_more_than_was_given_is_null(scorer):
    patient = scorer.input_example.iloc[0].to_dict() | dict.fromkeys(("race", "ethnicity", "deprivation"), "unknown")
    changes = [
        ({"birth_date": None}, "onset", "needs birth_date"),
        ({"sex": None}, "onset", "needs sex"),
        ({"index_date": "2017-01-01"}, "onset", "no code up to the index date"),
        ({"codes": [], "dates": [], "values": None, "units": None}, "stays", "no code up to the index date"),
        ({"birth_date": "2010-01-01"}, "outcomes", "younger than 18"),
        ({"cohort_ids": []}, "stays", "not in the study's cohort"),
    ]
    answers = scorer.predict([patient, *(patient | change for change, _, _ in changes)])["risks"]
    assert {one["task"] for one in answers[0] if one["risk"]} == {"onset", "outcomes", "stays"}
    for risks, (_, task, reason) in zip(answers[1:], changes, strict=True):
        assert {(one["risk"], one["reason"][: len(reason)]) for one in risks if one["task"] == task} == {(None, reason)}


def test_an_emergency_visit_since_a_studys_entry_ends_its_risk(scorer):
    patient = scorer.input_example.iloc[0].to_dict() | dict.fromkeys(("race", "ethnicity", "deprivation"), "unknown")
    patient |= {"cohort_ids": [1], "cohort_starts": ["2019-06-01"], "admissions": ["2019-09-01"]}
    patient |= {"discharges": ["2019-09-01"]}
    sent = [patient | {"visit_kinds": kinds} for kinds in (["inpatient"], ["emergency"], None)]
    answers = scorer.predict(sent, {"targets": ["emergency-visit@730"]})["risks"]
    assert [(one["reason"] or "")[:11] for (one,) in answers] == ["", "had it by t", "needs visit"]


def test_a_package_changes_only_with_what_the_warehouse_serves(site):
    assert not (whole := phevec.package(site)).is_new
    # These probes are the latest, but not those behind the warehouse's risks.
    phevec.evaluate(phevec.load_site(site, {"evaluate.max_phecodes": 2}), "onset", index_date=ONSET_DAY)
    narrow = phevec.package(site, tasks=["onset"])
    assert (narrow.is_new, narrow.targets) == (True, {"onset": whole.targets["onset"]})
    assert_same_risks(site, "onset", loaded(site, narrow.uri).predict, 20)
    assert phevec.package(site).uri == whole.uri
    with pytest.raises(NotReady, match="phevec evaluate phenotyping"):
        phevec.package(site, tasks=["phenotyping"])


def test_real_patients_get_the_warehouses_risks_from_numbers_without_levels(spark, public_data, tmp_path):
    site, day = phevec.init(tmp_path, cdm=public_data / "nafld", overrides=SETTINGS), date(1999, 12, 31)
    phevec.build(site)
    phevec.train(site)
    entry = f"SELECT person_id AS subject_id, DATE '{day}' AS cohort_start_date, DATE '{day}' AS cohort_end_date"
    phevec.cohort(site, 1, f"{entry} FROM person WHERE person_id % 3 = 0")
    phevec.study(site, "heart", target=1, outcomes=["phecode:428", "phecode:250.2"], days=[1826])
    phevec.predict(site, "heart", index_date=day)
    phevec.subtypes(site, ["250.2"])
    model = loaded(site, phevec.package(site).uri)

    def predict(records, params):
        for record in records:
            record["codes"] = [code.partition(".")[0] if code.startswith("LAB") else code for code in record["codes"]]
        return model.predict(
            [{name: own for name, own in one.items() if "cohort" not in name} for one in records], params
        )

    risks = assert_same_risks(site, "heart", predict)
    shown = risks.merge(view(site, "SELECT person_id, outcome || '@1826' AS target, risk AS shown FROM study_risk"))
    np.testing.assert_allclose(shown["risk"].astype(float), shown["shown"], atol=1e-5)
    assert len(shown) == risks["risk"].count() > 200
    assert_same_subtypes(site, model.predict)


def test_every_methods_requirements_are_the_libraries_that_its_code_imports(tmp_path, monkeypatch):
    imported, original = {}, builtins.__import__

    def recording(name, globals=None, locals=None, fromlist=(), level=0):
        # Compiled code, such as pyarrow's, imports in its caller's name. It passes a list, which no statement does.
        if not isinstance(fromlist, list):
            importer = (globals or {}).get("__name__", "").partition(".")[0]
            imported.setdefault(importer, set()).add(name.partition(".")[0])
        return original(name, globals, locals, fromlist, level)

    for method in METHODS:
        servable = encoder_of(trained(method))
        save(servable, tmp_path / method)
        # Other tests may have loaded the same code.
        for name in [name for name in sys.modules if name.startswith(servable.code.package)]:
            monkeypatch.delitem(sys.modules, name)
        with monkeypatch.context() as patch:
            patch.setattr(builtins, "__import__", recording)
            model = library().pyfunc.load_model(str(tmp_path / method))
            assert len(model.predict(model.input_example)) == 1
        used = imported.pop(servable.code.package) - {servable.code.package, *sys.stdlib_module_names}
        required = {line.partition("==")[0].replace("scikit-learn", "sklearn") for line in servable.code.requirements}
        # MLflow itself needs SciPy.
        assert used | {"scipy"} == required, method
