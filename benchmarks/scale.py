"""Build, train, embed and query millions of people, with `timeline` and the demo preset, and see how the time grows.

The people are copies of 10,000 simulated ones, with 50 events each. A finished step's figures are kept in DIR, and
a later run goes on after it. So a size can be run alone, and its site deleted to make room for the next.
"""

import argparse
import json
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import phevec
from benchmarks.populations import GROUP, write_copies
from benchmarks.processes import Failed, command
from benchmarks.release import CHECKOUT, compiled
from benchmarks.steps import QUERIES
from benchmarks.table import print_rows
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT

HEADER = ("Step", "Wall, CPU", "Largest Python, Java", "Disk: most taken, warehouse", "Growth of wall, CPU")
SIZES, YEARS = (1_000_000, 10_000_000), 2
STEPS = {
    **{name: [name] for name in ("build", "train", "embed", "status")},
    **{
        name: ["sql", QUERIES[name].format(person=42, phecode="250.2")]
        for name in ("phecode_status", "similar_patients")
    },
    "explain": ["explain", "42"],
}
_LEAST_FREE_BYTES = 2e9
Figures = dict[str, dict[str, float]]


def scale(folder: Path) -> Iterator[Sequence[str]]:
    yield HEADER
    yield from grown(folder, SIZES, YEARS, list(STEPS))


def grown(folder: Path, sizes: Sequence[int], years: int, steps: Sequence[str]) -> Iterator[Sequence[str]]:
    """Growth is against the next smaller size that has been run. A size ends at its first step that fails."""
    (folder := folder / f"scale-{years}-years").mkdir(parents=True, exist_ok=True)
    for persons in sorted(sizes):
        record, site = folder / f"{persons}.json", folder / str(persons)
        smaller = max((n for file in folder.glob("*.json") if (n := int(file.stem)) < persons), default=0)
        figures, before = _kept(record), _kept(folder / f"{smaller}.json")
        for step in steps:
            work = f"`{step}`, {persons:,} people"
            if step not in figures:
                try:
                    figures[step] = _measured(_site(site, persons, years), step)
                except Failed as failure:
                    run = failure.run
                    (site / f"{step}.log").write_text(run.output)
                    yield work, f"**failed** after {run.seconds:.0f} s", f"{run.peak_gb:.1f} GB", run.last_line, ""
                    break
                record.write_text(json.dumps(figures, indent=2))
            yield _row(work, figures[step], before.get(step), smaller)


def embedded_site(folder: Path, persons: int) -> Path:
    """The site of that size, taken as far as its vectors."""
    *_, last = grown(folder, [persons], YEARS, ["build", "train", "embed"])
    if "failed" in last[1]:
        raise RuntimeError(" ".join(last))
    return folder / f"scale-{YEARS}-years" / str(persons)


def _kept(record: Path) -> Figures:
    return json.loads(record.read_text()) if record.exists() else {}


def _site(site: Path, persons: int, years: int) -> Path:
    if not (site / "site.toml").exists():
        write_copies(site / "cdm", persons, years)
        phevec.init(site, cdm=site / "cdm", overrides={"preset": "demo"})
    return site


def _measured(site: Path, step: str) -> dict[str, float]:
    """The disk is watched as a whole, since Spark's shuffle files lie outside the warehouse."""
    least_free = free = shutil.disk_usage(site).free

    def has_room() -> bool:
        nonlocal least_free
        least_free = min(least_free, shutil.disk_usage(site).free)
        return least_free > _LEAST_FREE_BYTES

    run = command(site, *STEPS[step], code=compiled(CHECKOUT), may_go_on=has_room)
    (site / f"{step}.log").write_text(run.output)
    if run.was_stopped:
        raise Failed(
            run._replace(output=f"{run.output}\nStopped before the disk, with {free / 1e9:.0f} GB free, filled.")
        )
    figures = {name: getattr(run, name) for name in ("seconds", "cpu_seconds", "python_gb", "java_gb")}
    warehouse = Warehouse(str(site / "warehouse"))
    if step == "build":
        with warehouse.connect() as db:
            figures["events"] = len(db.read(CODE_EVENT))
    return figures | {"taken_gb": (free - least_free) / 1e9, "kept_gb": warehouse.location.size() / 1e9}


def _row(work: str, own: dict[str, float], before: dict[str, float] | None, smaller: int) -> Sequence[str]:
    growth = before and ", ".join(f"{own[name] / before[name]:.1f}" for name in ("seconds", "cpu_seconds"))
    return (
        work + (f", {own['events']:,} events" if "events" in own else ""),
        "{seconds:.1f} s, {cpu_seconds:.1f} s".format_map(own),
        "{python_gb:.1f} GB, {java_gb:.1f} GB".format_map(own),
        "{taken_gb:.1f} GB, {kept_gb:.1f} GB".format_map(own),
        f"{growth} times that of {smaller:,}" if growth else "",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--people", type=int, nargs="+", default=SIZES, help=f"multiples of {GROUP}")
    parser.add_argument("--years", type=int, default=YEARS, help="calendar years of records; each adds a vector each")
    parser.add_argument("--step", nargs="+", choices=STEPS, default=STEPS)
    given = parser.parse_args()
    if any(persons < 1 or persons % GROUP for persons in given.people) or given.years < 1:
        parser.error(f"--people takes multiples of {GROUP}, and --years at least 1")
    print_rows(HEADER, grown(given.dir.resolve(), given.people, given.years, [s for s in STEPS if s in given.step]))


if __name__ == "__main__":
    main()
