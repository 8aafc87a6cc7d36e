"""Time every command and its Python function: wall time, CPU time over the process tree, and its largest process.

With no option, it times every command and function on meps_b, every command but demo on 100,000 synthetic people,
and the main steps on four awkward shapes. A command is a process of its own. The functions share one, on a second
site, so each finds the imports, the Spark and the memory that earlier ones left.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.calls import Interpreter
from benchmarks.inputs import INPUTS, SHAPES, Input
from benchmarks.processes import Failed, Run, command
from benchmarks.release import CHECKOUT, compiled
from benchmarks.steps import STEPS, matching, with_earlier
from benchmarks.table import print_rows

HEADER = ("Input", "Step", "Command: wall, CPU, peak", "Function: wall, CPU, peak", "Failure")
_WAYS = ("command", "function")
_LIMIT_SECONDS = 600
_USUAL = {
    "meps_b": (list(STEPS), _WAYS),
    "large": ([name for name in STEPS if name != "demo"], ["command"]),
    **dict.fromkeys(SHAPES, (["build", "train", "embed", "sql similar_patients", "explain"], ["command"])),
}


def commands(folder: Path) -> Iterator[Sequence[str]]:
    yield HEADER
    for name, (steps, ways) in _USUAL.items():
        yield from timed(folder, name, with_earlier(steps), ways)


def timed(
    folder: Path,
    name: str,
    steps: Sequence[str],
    ways: Sequence[str],
    limit: float = _LIMIT_SECONDS,
    *,
    reuse: bool = False,
) -> Iterator[Sequence[str]]:
    """One input's rows. Its sites start empty, unless they are reused."""
    try:
        cdm = INPUTS[name].folder(folder / "inputs" / name) / "cdm"
    except KeyError as unset:
        yield name, "", "", "", f"not run: {unset.args[0]} is unset"
        return
    values, sites = _values(INPUTS[name], cdm), {way: folder / "commands" / f"{name}-{way}" for way in ways}
    for site in () if reuse else sites.values():
        shutil.rmtree(site, ignore_errors=True)
    with closing(Interpreter(compiled(CHECKOUT))) as interpreter:
        runners = {"command": _command, "function": interpreter.call}
        for step in steps:
            cells = {
                way: _cells(partial(runners[way], site, STEPS[step].arguments(values | {"site": site}), limit))
                for way, site in sites.items()
                if way == "function" or STEPS[step].has_command
            }
            if cells:
                as_command, as_function = (cells.get(way, ("",))[0] for way in _WAYS)
                yield name, f"`{step}`", as_command, as_function, next(filter(None, (c[1] for c in cells.values())), "")


def _command(site: Path, arguments: Sequence[str], limit: float) -> Run:
    return command(site, *arguments, code=CHECKOUT, limit=limit)


def _cells(work: Callable[[], Run]) -> tuple[str, str]:
    """The figures, and why it failed."""
    try:
        run = work()
    except Failed as failure:
        return f"**failed** after {failure.run.seconds:.1f} s", failure.run.last_line
    stopped = "**stopped** at " * run.was_stopped
    return f"{stopped}{run.seconds:.{1 + (run.seconds < 1)}f} s, {run.cpu_seconds:.1f} s, {run.peak_gb:.1f} GB", ""


def _values(chosen: Input, cdm: Path) -> dict[str, object]:
    """What the steps' lines name."""

    def rows(table: str) -> duckdb.DuckDBPyRelation:
        return duckdb.read_parquet(f"{cdm / table}{'/*' * (cdm / table).is_dir()}.parquet")

    [(people, care_site)] = rows("person").aggregate("count(*), min(care_site_id)").fetchall()
    by_diagnoses = rows("condition_occurrence").aggregate("person_id, count(*) AS n").order("n DESC, person_id")
    person = chosen.person or by_diagnoses.limit(1).fetchall()[0][0]
    return vars(chosen) | {"cdm": cdm, "people": people, "care_site": care_site, "person": person}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", type=Path, help="keeps the inputs and sites; default: a temporary folder")
    parser.add_argument("--input", nargs="+", choices=INPUTS, default=_USUAL)
    known = sorted({*STEPS, *(name.partition(" ")[0] for name in STEPS)})
    parser.add_argument("--step", nargs="+", choices=known, metavar="STEP", help=f"of {', '.join(known)}")
    parser.add_argument("--skip", nargs="+", choices=known, metavar="STEP", default=(), help="unless another needs it")
    parser.add_argument("--way", nargs="+", choices=_WAYS)
    parser.add_argument("--limit", type=float, default=_LIMIT_SECONDS, help="seconds, after which a step is stopped")
    parser.add_argument("--reuse", action="store_true", help="go on in the last run's sites, with no earlier step")
    given = parser.parse_args()

    def rows(folder: Path) -> Iterator[Sequence[str]]:
        for name in given.input:
            steps, ways = _USUAL.get(name, (STEPS, _WAYS))
            steps = [step for step in matching(given.step or steps) if step not in matching(given.skip)]
            steps = steps if given.reuse else with_earlier(steps)
            yield from timed(folder, name, steps, given.way or ways, given.limit, reuse=given.reuse)

    with tempfile.TemporaryDirectory() as scratch:
        print_rows(HEADER, rows((given.dir or Path(scratch)).resolve()))


if __name__ == "__main__":
    main()
