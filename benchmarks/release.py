"""Release 0.1, taken from git's history, as a baseline."""

import compileall
import subprocess
from functools import cache
from pathlib import Path

RELEASE = "bc7c196"
CHECKOUT = Path(__file__).parents[1]


@cache
def versions(folder: Path) -> dict[str, Path]:
    """The code of `current` and of `release`."""
    release = folder / RELEASE
    release.mkdir(parents=True, exist_ok=True)
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", RELEASE], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    return {"current": compiled(CHECKOUT), "release": compiled(release)}


@cache
def compiled(code: Path) -> Path:
    """A checkout with its bytecode written, as an installed package has it."""
    for package in ("phevec", "etl", "modeling", "analytics", "jobs"):
        compileall.compile_dir(code / package, quiet=1)
    return code
