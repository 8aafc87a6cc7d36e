"""`phevec demo`: write a synthetic CDM and run everything on it."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phevec.analytics.subtypes.summary import Subtyped
from phevec.errors import SettingsError
from phevec.jobs.init import init
from phevec.jobs.run import Ran, run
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
QUERIES = {
    "The commonest phecodes": (
        "SELECT phecode, name, count(*) AS people FROM person_phecode JOIN phecode USING (phecode) "
        "GROUP BY ALL ORDER BY people DESC LIMIT 10"
    ),
    "Patient vectors": "SELECT person_id, data_through, n_events, embedding FROM person_embedding LIMIT 5",
    "Patients like person 1": "SELECT * FROM similar_patients(1, 5)",
}


@dataclass(frozen=True)
class Demo:
    site: Path
    ran: Ran
    subtyped: Subtyped

    def __str__(self) -> str:
        site = load_site(self.site)
        lines = [str(self.ran), "", str(self.subtyped), "", "Every patient and figure here is synthetic. Try these:"]
        for title, query in QUERIES.items():
            lines += ["", f"  # {title}", f"  {shlex.join(['phevec', 'sql', '-c', str(self.site), query])}"]
        lines += [
            "",
            "  # Training curves",
            f"  {shlex.join(['mlflow', 'ui', '--backend-store-uri', site.mlflow.uri])}",
        ]
        pages = [self.subtyped.explorer, *([self.ran.evaluated.report] if self.ran.evaluated else [])]
        return "\n".join([*lines, "", "And open these in a browser:", *(f"  {page}" for page in pages)])


def demo(
    directory: str | Path = "phevec-demo", *, persons: int = PERSONS, overrides: Mapping[str, Any] | None = None
) -> Demo:
    """Write a synthetic CDM and a site into `directory`, run the main job there, and find subtypes."""
    folder = Path(directory).expanduser().resolve()
    file, cdm = folder / "site.toml", folder / "cdm"
    if file.exists() and load_site(file).cdm.location != str(cdm):
        raise SettingsError(f"{folder} holds a site that is not the demo's. Choose another folder.")
    synth(cdm, persons=persons)
    if not file.exists():
        init(folder, cdm=cdm, overrides={**SETTINGS, **(overrides or {})})
    site = load_site(file, overrides)
    return Demo(file, run(site), subtypes(site, DISEASES))
