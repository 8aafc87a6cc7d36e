"""The examples of a released manual still run, word for word."""

import io
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
import tomli_w

import phevec
from phevec.jobs import site as site_file
from phevec.jobs.cli import main
from phevec.jobs.cli.arguments import parser
from phevec.jobs.init import NEW_SITE
from tests import cdm_edits
from tests.releases.write_site import METHODS

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).with_name("format-1-manual.md").read_text()
OTHER_PROGRAMS = ("make", ".", "python", "mlflow", "torchrun", "spark-submit", "spark-sql")
# These need a database, a cluster or minutes of training. Their own tests run them, and here they are only parsed.
PARSED_ONLY = (
    "push",
    "--processes",
    "steps=20000",
    "--persons 20000",
    "--persons 10000",
    "leave-out --out folds --preset",
)


def prepare(folder):
    """The files, cohort and cases that the examples take for granted."""
    settings = tomllib.loads((folder / "site.toml").read_text())
    settings["subtypes"] |= {"min_cases": 480}
    settings["evaluate"] |= {"max_phecodes": 4, "phecodes": ["250.2", "401.1"]}
    settings["multisite"] = {"min_site_people": 100}
    settings["phecodes"] = settings.get("phecodes", {}) | {"categories": "categories.csv"}
    (folder / "site.toml").write_text(tomli_w.dumps(settings))
    (folder / "categories.csv").write_text(
        re.search(r"```csv\n(.*?)```", MANUAL, re.S)[1] + "ICD10CM,I10,Hypertension\n"
    )
    (folder / "report.sql").write_text("SELECT count(*) FROM person")
    (folder / "requests.txt").write_text("9\n")
    header = "cohort_definition_id,subject_id,cohort_start_date,cohort_end_date\n"
    (folder / "atlas_export.csv").write_text(f"{header}1776,42,2020-01-01,2020-02-01\n")
    (folder / "cdm" / "cohort.csv").write_text(f"{header}5,42,2020-01-01,2020-02-01\n")
    cdm_edits.diagnose(folder / "cdm", "ICD10CM:E11.9")
    phevec.refresh(folder)
    phevec.cohort(folder, 12, template="phecode_cases", parameters={"phecode": "401.1"})
    phevec.evaluate(folder, "onset")
    phevec.predict(folder, "onset", targets=["250.2"])
    phevec.subtypes(folder, ["250.2"])


def failing_commands(block, home, monkeypatch, capsys):
    for line in re.sub(r"\\\n|\n +(?=FROM)", " ", block).splitlines():
        for command in line.split(" && "):
            words = shlex.split(command.split(" > ")[0].replace("/data/omop", str(home / "cdm")), comments=True)
            if words[0] == "cd":
                monkeypatch.chdir(words[1])
            elif words[0] not in OTHER_PROGRAMS and any(sign in line for sign in PARSED_ONLY):
                assert parser().parse_args(words[1:]).command == words[1]
            elif words[0] not in OTHER_PROGRAMS:
                stand_in(words, home)
                monkeypatch.setattr("sys.stdin", io.StringIO("SELECT 1;"))
                if main(words[1:]):
                    yield command, capsys.readouterr().err[-400:]


def stand_in(words, home):
    """What would have come from other sites."""
    if words[1] == "pool":
        for name in words[2:]:
            about = shutil.copytree(home.parent / "results", Path(name)) / "result.json"
            about.write_text(about.read_text().replace('"partner"', f'"{name.strip("/")}"', 1))
    if "kit.zip" in words and words[1] != "export" and not Path("kit.zip").exists():
        shutil.copy(home.parent / "kit.zip", "kit.zip")


def test_every_example_runs(release, spark, monkeypatch, capsys):
    home, failed = release / "site", []
    # Tiny networks under every preset.
    monkeypatch.setattr("phevec.modeling.settings._preset_values", lambda _, method: METHODS[method])
    # The manual's new sites take three-stage for granted.
    monkeypatch.setitem(NEW_SITE, "method", "three-stage")
    monkeypatch.chdir(home)
    prepare(home)
    for page in MANUAL.split("\n## ")[1:]:
        monkeypatch.chdir(home)
        for language, block in re.findall(r"```(\w+)\n(.*?)```", page, re.S):
            if language == "sh":
                failed += failing_commands(block, home, monkeypatch, capsys)
            elif language == "sql":
                for statement in filter(str.strip, block.split(";")):
                    phevec.sql(home, statement).collect()
            elif language == "toml":
                assert site_file.checked_site({"cdm": {"location": "cdm"}} | tomllib.loads(block), home)
            elif language == "python":
                monkeypatch.chdir(home if "synth(" not in block else release)
                exec(block, {"spark": spark})
    assert not failed, "\n".join(map(str, failed))
