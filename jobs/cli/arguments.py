"""The command line's grammar. It imports nothing heavy, so that help is instant."""

import argparse
import tomllib
from collections.abc import Callable
from datetime import date
from importlib.metadata import version
from typing import Any

from phevec.jobs.cli.sql_arguments import add_sql_commands

_MODEL = "a method's name (its champion), name@alias or name/version"
_SCORED_TASKS = ("onset", "outcomes", "phenotyping", "phenotyping-hidden")


def parser() -> argparse.ArgumentParser:
    """Each argument's name is that of the Python function's parameter."""
    top = argparse.ArgumentParser(prog="phevec", description="Patient embeddings for an OMOP warehouse.")
    top.add_argument("--version", action="version", version=f"phevec {version('phevec')}")
    _add_site_options(top)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, does: str) -> argparse.ArgumentParser:
        # An argument that is left out is not passed on, so the function's default is the only one.
        added = commands.add_parser(name, help=does, description=does, argument_default=argparse.SUPPRESS)
        _add_site_options(added)
        return added

    demo = command("demo", "write a synthetic CDM and run everything on it")
    demo.add_argument("directory", nargs="?", metavar="DIR", help="default: phevec-demo")
    demo.add_argument("--persons", type=int, metavar="N", help="default: 10000")

    synth = command("synth", "write a synthetic CDM")
    synth.add_argument("directory", metavar="DIR")
    synth.add_argument("--persons", type=int, required=True, metavar="N")
    synth.add_argument("--seed", type=int, metavar="S")
    synth.add_argument("--drugs-and-labs", action="store_true", help="also write drug_exposure and measurement")

    init = command("init", "write a commented DIR/site.toml")
    init.add_argument("directory", metavar="DIR")
    init.add_argument("--cdm", required=True, metavar="LOCATION", help="where the OMOP CDM is")

    command("check", "look at the CDM before a long build, and say what to fix")

    run = command("run", "build, train, embed and report")
    _add_preset(run)

    _add_as_of(command("build", "turn the CDM into validated Delta tables"))

    train = command("train", "train and register a model")
    train.add_argument("method", nargs="?", metavar="METHOD", help="default: the site's method")
    _add_preset(train)
    train.add_argument("--processes", type=int, metavar="N", help="train data-parallel, on Spark; one per GPU")

    embed = command("embed", "write a model's embedding tables")
    embed.add_argument("--model", metavar="M", help=_MODEL)

    evaluate = command("evaluate", "compare models with counts and demographics")
    evaluate.add_argument("task", choices=("onset", "phenotyping", "outcomes", "state"))
    evaluate.add_argument("--model", dest="models", action="append", metavar="M", help=f"{_MODEL}; repeat to compare")
    evaluate.add_argument("--index-date", type=_date, metavar="DATE", help="the last day that predictions may see")

    predict = command("predict", "write everyone's risks from the probes that an evaluation kept")
    predict.add_argument("task", choices=_SCORED_TASKS)
    predict.add_argument("--model", metavar="M", help=_MODEL)
    predict.add_argument("--target", dest="targets", action="append", metavar="T", help="default: every target")
    predict.add_argument("--index-date", type=_date, metavar="DATE", help="the last day that predictions may see")

    predict.add_argument(
        "--withdraw", action="store_true", help="remove these risks, so that refresh stops scoring them"
    )

    subtypes = command("subtypes", "find and describe subtypes of a disease")
    subtypes.add_argument("phecodes", nargs="*", metavar="PHECODE", help="a phecode or its name")
    subtypes.add_argument("--model", metavar="M", help=_MODEL)
    subtypes.add_argument("--cohort", type=int, metavar="ID", help="use an OHDSI cohort instead of a phecode")
    subtypes.add_argument("--all", dest="every", action="store_true", help="every phecode with enough cases")
    subtypes.add_argument("--assign", action="store_true", help="use the stored subtypes instead of fitting new ones")
    subtypes.add_argument("--figures", metavar="DIR", help="also save each figure there as SVG and PNG")

    explain = command("explain", "list the codes that most move a person's or a subtype's similarity or risk")
    explain.add_argument("person_id", nargs="?", metavar="PERSON_ID")
    explain.add_argument("--subtype", metavar="PHECODE:N", help="explain a subtype instead of a person")
    explain.add_argument("--like", metavar="PERSON_ID", help="the similarity to this person")
    explain.add_argument("--risk", metavar="TARGET", help="the risk of this phecode or outcome")
    explain.add_argument("--task", choices=_SCORED_TASKS, help="whose probe gives the risk; default: onset")
    explain.add_argument("--model", metavar="M", help=_MODEL)
    explain.add_argument("--top", type=int, metavar="N", help="default: 15")

    add_sql_commands(command, _pair)
    _add_upkeep(command)
    _add_multisite(command)
    return top


def _add_multisite(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    export = command("export", "write a model, its probes and its subtypes as a kit for other sites")
    export.add_argument("kit", metavar="KIT", help="the zip file to write")
    export.add_argument("--model", metavar="M", help=_MODEL)

    validate = command("validate", "measure a kit on this site's people, and write what may be sent back")
    validate.add_argument("kit", metavar="KIT")
    validate.add_argument("--name", metavar="NAME", help="this site's name in the results; default: its folder's")
    _add_validation(validate)

    command("import", "register a kit's model here, and write its vectors").add_argument("kit", metavar="KIT")

    pool = command("pool", "combine sites' results in one page")
    pool.add_argument("directories", nargs="+", metavar="DIR")
    pool.add_argument("--out", metavar="FILE", help="default: pooled.html")

    leave_out = command("leave-out", "train without each care site in turn, and validate there")
    leave_out.add_argument("care_sites", nargs="*", metavar="CARE_SITE_ID", help="default: each that is large enough")
    leave_out.add_argument("--method", metavar="METHOD", help="default: the site's method")
    leave_out.add_argument(
        "--subtypes", dest="phecodes", action="append", metavar="PHECODE", help="also replicate its subtypes"
    )
    _add_preset(leave_out)
    _add_validation(leave_out)


def _add_validation(target: argparse.ArgumentParser) -> None:
    target.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
    target.add_argument(
        "--task", dest="tasks", action="append", choices=("onset", "phenotyping", "outcomes"), help="default: all"
    )
    target.add_argument("--index-date", type=_date, metavar="DATE", help="the last day that predictions may see")


def _add_upkeep(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    _add_as_of(command("refresh", "rebuild, and bring vectors, risks and subtypes up to date"))

    command("status", "show builds, models, freshness and the last failure")

    promote = command("promote", "make a candidate the champion if it is no worse")
    promote.add_argument("model", nargs="?", metavar="M", help="default: the latest version of the site's method")
    promote.add_argument("--force", action="store_true", help="skip the comparison")

    rollback = command("rollback", "bring back the champion that the last promotion replaced")
    rollback.add_argument("method", nargs="?", metavar="METHOD", help="default: the site's method")

    command("upgrade-map", "move to the latest edition of the phecode map: rebuild, retrain and promote")

    forget = command("forget", "erase people, and keep them out of later builds")
    forget.add_argument("person_ids", nargs="*", metavar="PERSON_ID")
    forget.add_argument("--file", metavar="FILE", help="one id per line, which keeps them out of the shell's history")

    prune = command("prune", "free the space of old versions and snapshots")
    prune.add_argument("--keep-days", type=int, metavar="N", help="keep what was replaced since then; default: 7")
    prune.add_argument("--models", action="store_true", help="also drop the vectors of models with no alias")


def _add_as_of(target: argparse.ArgumentParser) -> None:
    target.add_argument("--as-of", type=_date, metavar="DATE", help="leave out all that came after this day")


def _add_site_options(target: argparse.ArgumentParser) -> None:
    target.add_argument("-c", "--config", metavar="SITE.toml", default=argparse.SUPPRESS, help="default: ./site.toml")
    target.add_argument("--log-format", choices=("text", "json"), default=argparse.SUPPRESS, help="default: text")
    # argparse would let a command's list replace the one given before the command.
    target.add_argument(
        "--set",
        dest="overrides" if target.prog != "phevec" else "early_overrides",
        type=_assignment,
        action="append",
        default=argparse.SUPPRESS,
        metavar="KEY=VALUE",
        help="override one setting",
    )


def _add_preset(target: argparse.ArgumentParser) -> None:
    target.add_argument("--preset", choices=("paper", "demo"), help="model sizes; default: the site's preset")


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.strip():
        raise argparse.ArgumentTypeError("write a name, = and a value")
    return name.strip(), value


def _assignment(text: str) -> tuple[str, Any]:
    """Lists and tables are TOML. Anything else stays text, and the setting's own type reads it."""
    name, value = _pair(text)
    if not value.startswith(("[", "{", '"', "'")):
        return name, value
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        raise argparse.ArgumentTypeError(f"the value of {name} is not valid TOML") from None


def _date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("write the date as 2020-12-31") from None
