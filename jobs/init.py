"""`phevec init`: write a commented DIR/site.toml."""

import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from phevec.errors import InputError, SettingsError
from phevec.jobs.site import Site, checked_site, overridden
from phevec.settings import Settings
from phevec.warehouse.location import Location

ARGUMENTS = {
    "directory": {"metavar": "DIR"},
    "--cdm": {"required": True, "metavar": "LOCATION", "help": "where the OMOP CDM is"},
}

_HEADER = """\
# A phevec site. A commented setting shows its default. Relative paths start at this file's folder.
# Keep secrets in the environment, not here.
"""
_METHODS_EXAMPLE = """\
## A method's own settings, over those of the preset.
# [methods.three-stage]
# seed = 0
"""


def init(directory: str | Path, *, cdm: str | Path, overrides: Mapping[str, Any] | None = None) -> Path:
    """Write `directory/site.toml` for the CDM at `cdm`. The warehouse and the MLflow store go beside it."""
    path = Path(directory).expanduser().resolve() / "site.toml"
    if path.exists():
        raise SettingsError(f"{path} already exists. Edit it, or choose another folder.")
    location = Site.parse({"cdm": {"location": str(cdm)}}).cdm.location
    if Path(location).is_absolute():
        if not Path(location).exists():
            raise InputError(f"There is no folder or file {location}. Give --cdm the one that holds the CDM's tables.")
        if Path(location).is_relative_to(path.parent):
            location = str(Path(location).relative_to(path.parent))
    values = overridden({"cdm": {"location": location}}, overrides or {})
    site = checked_site(values, path.parent)
    Location.of(site.warehouse)
    methods = tomli_w.dumps({"methods": site.methods}) if site.methods else _METHODS_EXAMPLE
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([_HEADER, *_lines(site, values), methods]), encoding="utf-8")
    return path


def command_line(directory: str, cdm: str, overrides: Mapping[str, Any]) -> str:
    return f"Wrote {init(directory, cdm=cdm, overrides=overrides)}. Next: `phevec check`, then `phevec run`."


def _lines(group: Settings, values: Mapping[str, Any], section: str = "") -> Iterator[str]:
    for name, (default, meaning) in group.entries().items():
        if name == "methods":
            continue
        yield from _comment(meaning)
        if name in values:
            # Text stays as given, so that a relative path stays relative. Other values are written as their type.
            typed = group.model_dump(mode="json")[name]
            yield _assignment(name, str(values[name]) if isinstance(typed, str) else typed)
        else:
            yield f"# {name} =" if default is None else f"# {_assignment(name, default)}"
        yield ""
    for name, inner in group.groups().items():
        yield f"[{section}{name}]"
        yield from _comment(inner.__doc__ or "")
        yield ""
        yield from _lines(getattr(group, name), values.get(name, {}), f"{section}{name}.")


def _comment(text: str) -> list[str]:
    return textwrap.wrap(" ".join(text.split()), 116, initial_indent="## ", subsequent_indent="## ")


def _assignment(name: str, value: Any) -> str:
    return f"{name} = {toml_value(value)}"


def toml_value(value: Any) -> str:
    """`value` as TOML, on one line."""
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{toml_value(name)} = {toml_value(item)}' for name, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return tomli_w.dumps({"value": value}).removeprefix("value = ").strip()
