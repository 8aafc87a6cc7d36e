"""The text of a new site file, in which every setting has its meaning and its default."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import tomli_w

from phevec.jobs.site import Site
from phevec.settings import Settings

_HEADER = """\
# A phevec site. A commented setting shows its default. Relative paths start at this file's folder.
# Keep secrets in the environment, not here.
"""
_METHODS_EXAMPLE = """\
## A method's own settings, over those of the preset.
# [methods.timeline]
# seed = 0
"""


def site_file(site: Site, values: Mapping[str, Any]) -> str:
    """`values` are those that were given for `site`. The other settings are commented out."""
    methods = tomli_w.dumps({"methods": site.methods}) if site.methods else _METHODS_EXAMPLE
    return "\n".join([_HEADER, *_lines(site, values), methods])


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
