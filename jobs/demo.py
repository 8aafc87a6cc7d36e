"""`phevec demo`: write a synthetic CDM and run everything on it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phevec.errors import SettingsError
from phevec.jobs.cli.demo_report import Demo
from phevec.jobs.init import init
from phevec.jobs.run import run
from phevec.jobs.site import load_site
from phevec.jobs.subtypes import subtypes
from phevec.jobs.synth import synth

ARGUMENTS: dict[str, dict] = {
    "directory": {"nargs": "?", "metavar": "DIR", "help": "default: phevec-demo"},
    "--persons": {"type": "int", "metavar": "N", "help": "default: 10000"},
}

PERSONS = 10_000
DISEASES = ("153", "695.42")
"""Colorectal cancer and lupus, whose subtypes are planted."""
SETTINGS = {
    "preset": "demo",
    "spark.small_data": True,
    # So few people gain any one phecode in a year that the usual minimums would leave nothing to score.
    "evaluate.min_train_cases": 20,
    "evaluate.min_test_cases": 5,
}


def demo(
    directory: str | Path = "phevec-demo", *, persons: int = PERSONS, overrides: Mapping[str, Any] | None = None
) -> Demo:
    """Write a synthetic CDM and a site into `directory`, run the main job beside three-stage, and find subtypes."""
    folder = Path(directory).expanduser().resolve()
    file, cdm = folder / "site.toml", folder / "cdm"
    if file.exists() and load_site(file).cdm.location != str(cdm):
        raise SettingsError(f"{folder} holds a site that is not the demo's. Choose another folder.")
    synth(cdm, persons=persons)
    if not file.exists():
        init(folder, cdm=cdm, overrides={**SETTINGS, **(overrides or {})})
    site = load_site(file, overrides)
    return Demo(file, run(site, compare=["three-stage"]), subtypes(site, DISEASES))
