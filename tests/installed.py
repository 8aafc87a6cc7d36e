"""Install the checkout as a user would, into a folder of its own. The libraries are those of the tests."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]


def install(source, target, **variables):
    """Returns the environment in which `target/bin/phevec` runs that installation, and its workers too."""
    command = [*PIP, "install", *OFFLINE, "--no-compile", "--target", target, source]
    subprocess.run(command, env=os.environ | variables, check=True)
    return os.environ | {"PYTHONPATH": str(target)}


def wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))
