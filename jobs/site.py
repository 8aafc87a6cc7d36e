"""The site file: every layer's settings, read from TOML."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import Field, ValidationInfo, field_validator

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.multisite.settings import MultisiteSettings
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.errors import SettingsError
from phevec.etl.phecodes.settings import PhecodeSettings
from phevec.etl.results import ResultsSettings
from phevec.etl.settings import CdmSettings, CheckSettings
from phevec.jobs.upkeep_settings import PromoteSettings, RefreshSettings
from phevec.modeling.method import MethodSettings
from phevec.modeling.methods import DEFAULT_METHOD, METHODS, method_named
from phevec.modeling.serving.registry import MlflowSettings
from phevec.modeling.vocabulary import TokenKind
from phevec.settings import Place, Settings, SparkSettings
from phevec.split import SplitSettings
from phevec.warehouse.location import is_s3

Preset = Literal["paper", "demo"]


class Site(Settings):
    """One CDM and the warehouse built from it."""

    warehouse: Place = "warehouse"
    """Folder of the Delta tables, or an s3:// URL. It holds patient data."""
    method: str = DEFAULT_METHOD
    """The method that is trained by default, and whose champion the embedding views show."""
    preset: Preset = "paper"
    """Model sizes: paper for the published ones, demo for minutes on a laptop."""
    tokens: TokenKind = "codes"
    """What a new model reads: codes, phecodes, or the site's own categories."""
    min_cell_size: int = Field(11, ge=1)
    """Fewest people behind a token of a model, or behind a count in a report."""
    checkpoint_seconds: float = Field(60, ge=0)
    """How often training saves its state, to go on from after a kill."""
    job_log: Place = "job-log"
    """Folder where the command line records how each job ended, for `phevec status`."""
    forgotten: Place = "forgotten.json"
    """The site's own copy of who was erased, which keeps them out of a new warehouse too."""
    cdm: CdmSettings
    phecodes: PhecodeSettings = Field(default_factory=dict)  # type: ignore[assignment]
    checks: CheckSettings = Field(default_factory=dict)  # type: ignore[assignment]
    split: SplitSettings = Field(default_factory=dict)  # type: ignore[assignment]
    evaluate: EvaluateSettings = Field(default_factory=dict)  # type: ignore[assignment]
    subtypes: SubtypeSettings = Field(default_factory=dict)  # type: ignore[assignment]
    multisite: MultisiteSettings = Field(default_factory=dict)  # type: ignore[assignment]
    refresh: RefreshSettings = Field(default_factory=dict)  # type: ignore[assignment]
    promote: PromoteSettings = Field(default_factory=dict)  # type: ignore[assignment]
    results: ResultsSettings = Field(default_factory=dict)  # type: ignore[assignment]
    spark: SparkSettings = Field(default_factory=dict)  # type: ignore[assignment]
    mlflow: MlflowSettings = Field(default_factory=dict)  # type: ignore[assignment]
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Settings of a method, over those of the preset, under [methods.NAME]."""

    @field_validator("spark")
    @classmethod
    def _reaches_s3(cls, spark: SparkSettings, info: ValidationInfo) -> SparkSettings:
        cdm = info.data.get("cdm")
        places = (info.data.get("warehouse"), *((cdm.location, cdm.vocabulary, cdm.deprivation) if cdm else ()))
        return spark.with_s3() if any(is_s3(place or "") for place in places) else spark

    def method_settings(self, name: str, preset: str | None = None) -> MethodSettings:
        method = method_named(name)
        values = _merge(_preset_values(preset or self.preset, name), self.methods.get(name, {}))
        return method.settings.parse(values, section=f"methods.{name}")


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
        values = _merge(values, _nest(name, value))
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


def _preset_values(preset: str, method: str) -> dict[str, Any]:
    """A preset holds only what differs from the declared defaults, which are the published sizes."""
    if preset not in get_args(Preset):
        raise SettingsError(f"There is no preset {preset!r}. Choose from {', '.join(get_args(Preset))}.")
    file = files("phevec") / "conf" / "presets" / preset / f"{method}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}


def _nest(name: str, value: Any) -> dict[str, Any]:
    # Spark's property names have dots of their own.
    parts = name.split(".", 2 if name.startswith("spark.conf.") else -1)
    for part in reversed(parts):
        value = {part: value}
    return value


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(name), Mapping)
        merged[name] = _merge(merged[name], value) if both_tables else value
    return merged
