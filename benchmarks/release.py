"""Release 0.1, taken from git's history, as a baseline."""

import compileall
import subprocess
from functools import cache
from pathlib import Path

RELEASE = "bc7c196"
CHECKOUT = Path(__file__).parents[1]


@cache
def versions(folder: Path) -> dict[str, Path]:
    """The code of `current` and of `release`. Both are compiled first, as an installed package is."""
    release = folder / RELEASE
    release.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    for code in (CHECKOUT, release):
        for package in ("phevec", "etl", "modeling", "analytics", "jobs"):
            compileall.compile_dir(code / package, quiet=1)
    return {"current": CHECKOUT, "release": release}
