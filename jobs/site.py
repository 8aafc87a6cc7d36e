"""The site file: every layer's settings, read from TOML."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from phevec.analytics.settings import AnalyticsSettings
from phevec.errors import SettingsError
from phevec.etl.settings import EtlSettings
from phevec.modeling.methods import METHODS
from phevec.settings import Place, merged
from phevec.warehouse.location import is_s3


class Site(AnalyticsSettings, EtlSettings):
    """One CDM and the warehouse built from it."""

    job_log: Place = "job-log"
    """Folder where the command line records how each job ended, for `phevec status`."""

    @model_validator(mode="after")
    def _reaches_s3(self) -> Self:
        places = (self.warehouse, self.cdm.location, self.cdm.vocabulary, self.cdm.deprivation)
        is_needed = any(is_s3(place or "") for place in places)
        return self.model_copy(update={"spark": self.spark.with_s3()}) if is_needed else self


SiteLike = Site | str | Path
"""A site, or the path of its file."""


def load_site(site: SiteLike = "site.toml", overrides: Mapping[str, Any] | None = None) -> Site:
    """Read a site file. `overrides` maps dotted names, such as `spark.memory`, to values."""
    if isinstance(site, Site):
        if not overrides:
            return site
        values, base = site.model_dump(), Path.cwd()
    else:
        path = Path(site, "site.toml") if Path(site).is_dir() else Path(site)
        values, base = _read(path), path.resolve().parent
    return checked_site(overridden(values, overrides or {}), base)


def overridden(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in overrides.items():
        values = merged(values, _nest(name, value))
    return values


def checked_site(values: Mapping[str, Any], base: Path) -> Site:
    """`base` is where relative paths start."""
    loaded = Site.parse(values, base=base)
    if loaded.method not in METHODS:
        raise SettingsError(f"Bad setting method: choose from {', '.join(METHODS)}.")
    for name in loaded.methods:
        loaded.method_settings(name)
    return loaded


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise SettingsError(
            f"There is no site file {path}. Name one with -c, or write one with `phevec init DIR --cdm LOCATION`."
        ) from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path} is not valid TOML: {error}.") from None


def _nest(name: str, value: Any) -> dict[str, Any]:
    # Spark's property names have dots of their own.
    parts = name.split(".", 2 if name.startswith("spark.conf.") else -1)
    for part in reversed(parts):
        value = {part: value}
    return value
