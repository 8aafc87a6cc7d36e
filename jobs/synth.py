"""`phevec synth`: write a synthetic CDM."""

from pathlib import Path
from typing import Any

from phevec.etl.synth import write_cdm

ARGUMENTS: dict[str, dict] = {
    "directory": {"metavar": "DIR"},
    "--persons": {"type": "int", "required": True, "metavar": "N"},
    "--seed": {"type": "int", "metavar": "S"},
    "--drugs-and-labs": {"action": "store_true", "help": "also write drug_exposure and measurement"},
}


def synth(directory: str | Path, *, persons: int, seed: int = 0, drugs_and_labs: bool = False) -> Path:
    """Write a synthetic OMOP CDM 5.4, with its planted truth in `truth/`, and return the folder.

    The folder must be new, empty, or hold nothing but an earlier synthetic CDM, which is replaced.
    """
    folder = Path(directory).expanduser()
    write_cdm(folder, persons=persons, seed=seed, drugs_and_labs=drugs_and_labs)
    return folder


def command_line(**arguments: Any) -> str:
    return f"Wrote a synthetic CDM to {synth(**arguments)}"
