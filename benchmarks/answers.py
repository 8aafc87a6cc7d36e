"""How long a person waits for an answer, against release 0.1 on the same site, each as a whole process."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.populations import write_copies
from benchmarks.processes import Run, command, python
from benchmarks.release import CHECKOUT, versions
from benchmarks.steps import QUERIES
from benchmarks.workloads import Cells

_QUERIES = {
    name: query.format(person=42, phecode="250.2", vocabulary="ICD10CM", code="E11.9")
    for name, query in QUERIES.items()
}
_SEARCH = _QUERIES["similar_patients"]
_CASES = ["cohort", "1", "--template", "phecode_cases", "--param", "phecode=153"]
# In an order in which each finds what it reads: the arguments, and the ratio to reach on the demo's site.
_COMMANDS = {
    "`cohort`": (_CASES, 5),
    "`evaluate onset`": (["evaluate", "onset"], 3),
    "`subtypes 401.1`": (["subtypes", "401.1"], 3),
    "`explain`": (["explain", "42"], 5),
    "`status`": (["status"], 10),
    **{f"`sql`, {name}": (["sql", query], 10) for name, query in _QUERIES.items()},
    "`refresh`, nothing changed": (["refresh"], 10),
}
_TURNS, _SHORT_SECONDS, _LEAST_LIMIT = 5, 3, 60


def answers(folder: Path) -> Iterator[Cells]:
    sides = {code: folder / f"demo-{name}" for name, code in versions(folder).items()}
    for site in sides.values():
        shutil.rmtree(site, ignore_errors=True)
    yield _row("`demo`", *(python("-m", "phevec", "demo", site, code=code) for code, site in sides.items()), "2")
    for work, (arguments, target) in _COMMANDS.items():
        yield _row(work, *(_typical(code, site, arguments) for code, site in sides.items()), str(target))
    site, bare = sides[CHECKOUT], Path(__file__).with_name("bare_search.py")
    ours = _typical(CHECKOUT, site, ["sql", _SEARCH]).seconds
    floor = median(python(bare, site / "warehouse", "42").seconds for _ in range(_TURNS))
    yield (
        "That search, against a bare DuckDB script",
        f"{ours:.2f} s",
        f"{floor:.2f} s",
        f"{ours / floor:.1f}",
        "2 or less",
    )


def answers_at_scale(folder: Path) -> Iterator[Cells]:
    """Each side works on a copy of what the release built. A command of the release is stopped once it has lost."""
    codes, original = versions(folder), folder / "million"
    if not (original / "warehouse" / "tables" / "person_embedding").exists():
        write_copies(original / "cdm", 1_000_000, years=6)
        python("-m", "phevec", "init", original, "--cdm", original / "cdm", "--set=preset=demo", code=codes["release"])
        for job in ("build", "train", "embed"):
            command(original, job, code=codes["release"])
    sides = {code: folder / f"million-{name}" for name, code in codes.items()}
    for site in sides.values():
        shutil.rmtree(site, ignore_errors=True)
        shutil.copytree(original, site)
    for work, (arguments, _) in _COMMANDS.items():
        if arguments == ["refresh"]:
            # The release kept no record of the files that it read.
            first = command(sides[CHECKOUT], *arguments)
            peaks = f"{first.python_gb:.1f} GB, and {first.java_gb:.1f} GB of Java"
            yield f"The first `refresh`, which builds, peak {peaks}", f"{first.seconds:.0f} s", "", "", ""
        ours = command(sides[CHECKOUT], *arguments)
        limit = max(_LEAST_LIMIT, 1.5 * ours.seconds)
        theirs = command(sides[codes["release"]], *arguments, code=codes["release"], limit=limit)
        yield _row(f"{work}, 1M people, peak {ours.python_gb:.1f} GB", ours, theirs, "1")


def _typical(code: Path, site: Path, arguments: list[str]) -> Run:
    """A short run is mostly noise, so it is the median of several."""
    runs = [command(site, *arguments, code=code)]
    runs += [command(site, *arguments, code=code) for _ in range(_TURNS - 1) if runs[0].seconds < _SHORT_SECONDS]
    return sorted(runs)[len(runs) // 2]


def _row(work: str, ours: Run, theirs: Run, target: str) -> Cells:
    ratio, over = theirs.seconds / ours.seconds, "over " * theirs.was_stopped
    return work, f"{ours.seconds:.2f} s", f"{over}{theirs.seconds:.1f} s", f"{over}{ratio:.1f}", f"{target} or more"
