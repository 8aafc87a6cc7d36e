"""Neighbours and matched controls for a whole cohort among a million people, each side as a whole process."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.processes import Run, command, python
from benchmarks.release import CHECKOUT, versions
from benchmarks.scale import YEARS, embedded_site
from benchmarks.workloads import Cells

PEOPLE, _TOP = 1_000_000, 20
# A prime step spreads the members over the copies of the simulated people.
_MEMBERS = """SELECT person_id AS subject_id, data_through AS cohort_start_date FROM person_embedding
ORDER BY person_id * 7919 % 1000003 LIMIT 1000"""
_CASES = """SELECT person_id AS subject_id, first_date AS cohort_start_date FROM person_phecode
WHERE phecode = '250.2' AND first_date >= (SELECT date_add(min(first_date), 180) FROM person_phecode)
ORDER BY person_id * 7919 % 1000003 LIMIT 10000"""


def nearest(folder: Path) -> Iterator[Cells]:
    site, found = embedded_site(folder, PEOPLE), folder / "faiss.npy"
    command(site, "cohort", "1", _MEMBERS, "--no-encode")
    ours, rows = _asked(site, f"SELECT * FROM similar_to_each(1, {_TOP}) ORDER BY subject_id, rank", CHECKOUT)
    theirs = python(Path(__file__).with_name("faiss_search.py"), site / "warehouse", "1", str(_TOP), found)
    gap = np.abs(rows["similarity"].to_numpy().reshape(-1, _TOP) - np.load(found)).max()
    work = f"The {_TOP} nearest of {PEOPLE:,}, for {len(rows) // _TOP:,} people; cosines within {gap:.0e} of faiss's"
    yield work, ours.cost, theirs.cost, f"{ours.seconds / theirs.seconds:.2f}", "1.5 or less"
    alone = float(theirs.output.split()[-1])
    yield "The same, against faiss with the vectors in memory", "", f"{alone:.1f} s", f"{ours.seconds / alone:.2f}", ""


def matched_controls(folder: Path) -> Iterator[Cells]:
    """Each version builds and embeds the same CDM, and matches by its own default."""
    site, old, release = embedded_site(folder, PEOPLE), folder / f"release-{YEARS}-years", versions(folder)["release"]
    if not (old / "warehouse" / "tables" / "person_embedding").exists():
        if not (old / "site.toml").exists():
            python("-m", "phevec", "init", old, "--cdm", site / "cdm", "--set=preset=demo", code=release)
        for job in ("build", "train", "embed"):
            command(old, job, code=release)
    command(site, "cohort", "2", _CASES, "--no-encode")
    command(old, "cohort", "2", _CASES, code=release)
    theirs = _asked(old, "SELECT * FROM matched_controls(2)", release)
    for work, option in (("`matched_controls`", ""), ("The same with `by_vector`", ", by_vector => true")):
        ours = _asked(site, f"SELECT * FROM matched_controls(2{option})", CHECKOUT)
        own, other = (f"{run.cost}, {rows['control_id'].count():,} controls" for run, rows in (ours, theirs))
        cases, ratio = ours[1]["case_id"].nunique(), theirs[0].seconds / ours[0].seconds
        yield f"{work}, {cases:,} cases among {PEOPLE:,}", own, other, f"{ratio:.1f}", "10 or more"


def _asked(site: Path, query: str, code: Path) -> tuple[Run, pd.DataFrame]:
    run = command(site, "sql", query, "--format=csv", code=code)
    # The output holds the log's lines too.
    table = [line for line in run.output.splitlines() if line.count(",") >= 4 and ", " not in line]
    return run, pd.read_csv(io.StringIO("\n".join(table)))
