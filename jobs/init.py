"""`phevec init`: write a commented DIR/site.toml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phevec.errors import InputError, SettingsError
from phevec.jobs.cli.site_file import site_file
from phevec.jobs.site import Site, checked_site, overridden
from phevec.warehouse.location import Location

ARGUMENTS: dict[str, dict] = {
    "directory": {"metavar": "DIR"},
    "--cdm": {"required": True, "metavar": "LOCATION", "help": "where the OMOP CDM or the MEDS dataset is"},
}

NEW_SITE = {"method": "timeline", "cdm.drugs_and_tests": True}
"""Written out, so that a site file without these lines keeps its meaning."""


def init(directory: str | Path, *, cdm: str | Path, overrides: Mapping[str, Any] | None = None) -> Path:
    """Write `directory/site.toml` for the CDM at `cdm`. The warehouse and the MLflow store go beside it."""
    path = Path(directory).expanduser().resolve() / "site.toml"
    if path.exists():
        raise SettingsError(f"{path} already exists. Edit it, or choose another folder.")
    location = Site.parse({"cdm": {"location": str(cdm)}}).cdm.location
    if Path(location).is_absolute():
        if not Path(location).exists():
            raise InputError(
                f"There is no folder or file {location}. Give --cdm the one that holds the CDM or MEDS data."
            )
        if Path(location).is_relative_to(path.parent):
            location = str(Path(location).relative_to(path.parent))
    values = overridden({"cdm": {"location": location}}, {**NEW_SITE, **(overrides or {})})
    site = checked_site(values, path.parent)
    Location.of(site.warehouse)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(site_file(site, values), encoding="utf-8")
    return path


def command_line(directory: str, cdm: str, overrides: Mapping[str, Any]) -> str:
    return f"Wrote {init(directory, cdm=cdm, overrides=overrides)}. Next: `phevec check`, then `phevec run`."
