"""Bad input at the command line. None of it may start Spark or touch the warehouse."""

import inspect
import json
import re
import tomllib
from pathlib import Path

import pytest

import phevec
from phevec.analytics.multisite.validation.run import Validated
from phevec.jobs.cli import main
from phevec.jobs.cli.arguments import parser
from tests.site_results import result_of


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.delenv("PHEVEC_DEBUG", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cdm").mkdir()
    return phevec.init(tmp_path, cdm="cdm")


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("train", 6, "Run `phevec build` first"),
        ("embed", 6, "Run `phevec build` first"),
        ("evaluate onset", 6, "Run `phevec build` first"),
        ("subtypes 153", 6, "Run `phevec build` first"),
        ("sql SELECT", 6, "Run `phevec build` first"),
        ("predict onset", 6, "Run `phevec build` first"),
        ("refresh", 6, "Run `phevec build` first"),
        ("promote", 6, "Run `phevec build` first"),
        ("prune --keep-days -1", 2, "--keep-days must lie between"),
        ("forget", 5, "Name between 1 and"),
        ("forget -12 1e5", 5, "Id number 2 is not one person_id"),
        ("train bert", 2, "no method 'bert'. Choose from three-stage"),
        ("build -c other.toml", 2, "no site file other.toml"),
        ("-c other.toml build", 2, "no site file other.toml"),
        ("build --set split.tset=0.3", 2, "Unknown setting split.tset. Did you mean test?"),
        ("--set splt.test=0.3 build --set tokens=codes", 2, "Unknown setting splt. Did you mean split?"),
        ("build --set split.test=2", 2, "Bad setting split.test: Input should be less than 1"),
        ("run --compare bert", 2, "no method 'bert'"),
        ("run --set methods.three-stage.sed=1", 2, "Unknown setting methods.three-stage.sed. Did you mean seed?"),
        ("run --set method=bert", 2, "Bad setting method"),
        ("init . --cdm cdm", 2, "already exists"),
        ("init new --cdm nowhere", 5, "no folder"),
        ("cohort 3000000000 SELECT", 2, "between 0 and 2147483647"),
    ],
)
def test_bad_input_gets_one_short_message_and_changes_nothing(site, capsys, arguments, exit_code, message):
    assert main(arguments.split()) == exit_code
    out, err = capsys.readouterr()
    assert out == ""
    assert message in err
    assert len(err.splitlines()) == 1
    assert {path.name for path in site.parent.iterdir()} - {"job-log"} == {"cdm", "site.toml"}


def test_a_broken_site_file_is_named_with_its_line(site, capsys):
    site.write_text("[cdm]\nlocation = cdm\n")
    assert main(["build"]) == 2
    assert "site.toml is not valid TOML: Invalid value (at line 2" in capsys.readouterr().err


def test_an_unexpected_error_shows_no_value(site, monkeypatch, capsys):
    monkeypatch.setattr("phevec.jobs.train.train", lambda site: {}[987654321])
    assert main(["train"]) == 1
    err = capsys.readouterr().err
    assert "Unexpected KeyError" in err
    assert "987654321" not in err


def test_json_logs_end_with_the_exit_code(site, capsys):
    assert main(["refresh", "--log-format", "json"]) == 6
    (entry,) = map(json.loads, capsys.readouterr().err.splitlines())
    assert (entry["level"], entry["command"], entry["exit_code"]) == ("error", "refresh", 6)


def test_status_shows_the_last_failure_even_before_a_build(site, capsys):
    main(["embed"])
    assert main(["status"]) == 0
    assert re.search(
        r"No build yet.*Last failure: embed .* exit code 6.\nThere is no build", capsys.readouterr().out, re.S
    )


def test_a_job_that_returns_a_failure_is_on_record_as_failed(site, monkeypatch):
    result = result_of("leeds", {}, is_scored=False, notes=("It was not scored.",))
    monkeypatch.setattr("phevec.jobs.validate.validate", lambda site, **_: Validated(Path("results"), result))
    assert main(["validate", "kit.zip", "--out", "results"]) == 5
    failure = phevec.status(site).last_failure
    assert (failure.command, failure.exit_code, failure.message) == ("validate", 5, "It was not scored.")


def test_the_demo_does_not_take_over_a_real_site(site, capsys):
    site.write_text('[cdm]\nlocation = "real"\n')
    assert main(["demo", "."]) == 2
    assert "not the demo's" in capsys.readouterr().err


def test_paths_start_at_the_site_file_wherever_the_job_runs(site, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    loaded = phevec.load_site(site)
    assert (loaded.cdm.location, loaded.warehouse) == (str(site.parent / "cdm"), str(site.parent / "warehouse"))
    assert loaded.mlflow.uri == f"sqlite:///{site.parent}/mlflow/mlflow.db"


def test_the_commented_defaults_are_the_real_ones(site):
    before = phevec.load_site(site)
    text = re.sub(r"^# (?=\w+ = .|\[)", "", site.read_text(), flags=re.MULTILINE)
    assert tomllib.loads(text)["split"]["test"] == 0.2
    site.write_text(text)
    assert phevec.load_site(site).model_dump(exclude={"methods"}) == before.model_dump(exclude={"methods"})


def test_a_site_file_saved_on_windows_reads_the_same(site):
    before = phevec.load_site(site)
    site.write_text(site.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert phevec.load_site(site) == before


def test_a_new_site_has_timeline_drugs_and_tests_and_a_file_without_those_lines_keeps_its_meaning(site):
    def meaning(overrides=None):
        loaded = phevec.load_site(site, overrides)
        return loaded.method, loaded.cdm.reads_drugs, loaded.cdm.reads_measurements, loaded.cdm.supplementary

    assert meaning() == ("timeline", True, True, ("DRUG", "LAB"))
    assert meaning({"cdm.drugs": True}) == ("timeline", True, True, ("LAB",))
    assert meaning({"cdm.measurements": False}) == ("timeline", True, False, ("DRUG",))
    site.write_text('[cdm]\nlocation = "cdm"')
    assert meaning() == ("three-stage", False, False, ())
    assert meaning({"cdm.drugs": True}) == ("three-stage", True, False, ())


def test_init_keeps_what_was_set(site):
    assert main(["init", "new", "--cdm", "cdm", "--set", "split.test=0.3", "--set", "split.salt=010"]) == 0
    assert tomllib.loads((site.parent / "new" / "site.toml").read_text())["split"] == {"test": 0.3, "salt": "010"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cohort 2 --name X Q", {"cohort_id": 2, "name": "X", "query": "Q"}),
        ("cohort 2 --param a=1 Q --param b=2", {"query": "Q", "parameters": [("a", "1"), ("b", "2")]}),
        ("cohort 2 --name X -- --Q", {"cohort_id": 2, "query": "--Q"}),
        ("forget 1 -c site -2 3", {"person_ids": ["1", "-2", "3"], "config": "site"}),
        ("export-meds --study a -- -folder", {"directory": "-folder", "studies": ["a"]}),
    ],
)
def test_an_option_may_come_between_positional_arguments(line, expected):
    found = vars(parser().parse_args(line.split()))
    assert {name: found[name] for name in expected} == expected


def test_every_command_is_a_python_function_that_takes_its_arguments():
    (commands,) = parser()._subparsers._group_actions
    for name, command in commands.choices.items():
        arguments = {action.dest for action in command._actions} - {
            "help",
            "config",
            "overrides",
            "format",
            "log_format",
        }
        assert arguments <= set(inspect.signature(getattr(phevec, command.get_default("module"))).parameters), name


def test_every_function_of_jobs_is_listed_for_type_checkers():
    listed = re.findall(r"import (\w+) as \1", inspect.getsource(phevec))
    assert sorted(listed) == phevec.__all__


def test_a_site_may_lie_in_a_folder_that_only_its_warehouse_could_not(tmp_path, capsys):
    (tmp_path / "cdm").mkdir()
    site = phevec.init(
        tmp_path / "study [50%]", cdm=tmp_path / "cdm", overrides={"warehouse": str(tmp_path / "warehouse")}
    )
    assert main(["embed", "-c", str(site)]) == 6
    assert phevec.status(site).last_failure.command == "embed"
