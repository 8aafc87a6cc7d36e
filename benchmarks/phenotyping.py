"""`evaluate phenotyping` on a real set with a full-size vocabulary, against release 0.1."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import phevec
from benchmarks.processes import Run, command, python
from benchmarks.release import versions
from benchmarks.workloads import Cells

_EVALUATE = ("evaluate", "phenotyping")
# The published size, trained briefly: encoding costs the same however long a network has trained.
_BRIEFLY = [f"--set=methods.three-stage.{stage}.steps=300" for stage in ("vae", "transformer", "siamese")]
_AUROCS = "SELECT task, method, target, value FROM metric WHERE name = 'auroc'"


def phenotyping(folder: Path) -> Iterator[Cells]:
    """Both sides first evaluate a copy of what the release built and trained. Then this version uses its own."""
    if "PHEVEC_TEST_DATA" not in os.environ:
        yield "`evaluate phenotyping`: set PHEVEC_TEST_DATA", "", "", "", ""
        return
    cdm, codes = Path(os.environ["PHEVEC_TEST_DATA"]) / "nhds", versions(folder)
    original = _trained(folder / "nhds", cdm, codes["release"], *_BRIEFLY)
    runs, aurocs = {}, {}
    for name, code in codes.items():
        site = _copy(original, folder / f"nhds-{name}")
        runs[name] = command(site, *_EVALUATE, code=code)
        found = phevec.sql(site / "site.toml", _AUROCS, as_pandas=True)
        aurocs[name] = found.set_index(["task", "method", "target"])["value"]
    yield _row("`evaluate phenotyping` on NHDS, with the map and model of 0.1", runs["current"], runs["release"])
    yield _agreement(aurocs["current"], aurocs["release"])
    own = _copy(_trained(folder / "nhds-defaults", cdm, codes["current"]), folder / "nhds-current")
    yield _row("The same, with the default map and `timeline`", command(own, *_EVALUATE), runs["release"])


def _trained(site: Path, cdm: Path, code: Path, *settings: str) -> Path:
    if not (done := site / "trained").exists():
        shutil.rmtree(site, ignore_errors=True)
        python("-m", "phevec", "init", site, "--cdm", cdm, code=code)
        command(site, "build", code=code)
        command(site, "train", *settings, code=code)
        done.touch()
    return site


def _copy(original: Path, site: Path) -> Path:
    shutil.rmtree(site, ignore_errors=True)
    return shutil.copytree(original, site)


def _row(work: str, ours: Run, theirs: Run) -> Cells:
    return work, ours.cost, theirs.cost, f"{theirs.seconds / ours.seconds:.1f}", "8 or more"


def _agreement(ours: pd.Series, theirs: pd.Series) -> Cells:
    gaps = (ours - theirs).abs().dropna()
    own, other = (f"{len(side):,}, mean {side.mean():.4f}" for side in (ours, theirs))
    spread = f"{len(gaps):,} in common; median gap {gaps.median():.4f}, 99% under {gaps.quantile(0.99):.4f}"
    return "Their AUROCs", own, other, f"{spread}, largest {gaps.max():.4f}", "the same"
