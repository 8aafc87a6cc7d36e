"""The part of the site file that training and serving read."""

import tomllib
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from phevec.errors import SettingsError
from phevec.modeling.methods import DEFAULT_METHOD, method_named
from phevec.settings import Place, Settings, merged
from phevec.warehouse.settings import WarehouseSettings

if TYPE_CHECKING:
    from phevec.modeling.method import MethodSettings

Preset = Literal["paper", "demo"]
TokenKind = Literal["codes", "phecodes", "categories"]


class MlflowSettings(Settings):
    """Where runs and models are kept. Credentials come from MLflow's own environment variables."""

    folder: Place = "mlflow"
    """Folder of the embedded store: a SQLite file and the artifacts. With a server, of what it could not be sent."""
    tracking_uri: str | None = None
    """A tracking server to use instead of the embedded store."""
    registry_uri: str | None = None
    """Where models are registered, if not where runs are: another server, or `databricks-uc` for Unity Catalog."""
    catalog_schema: str | None = Field(None, pattern=r"^[\w-]+\.[\w-]+$")
    """Such as `main.phevec`, which gives three-level names: `main.phevec.timeline`. Unity Catalog needs it."""
    experiment: str = "phevec"
    """The experiment that runs are logged to. On Databricks it is a path, such as `/Shared/phevec`."""
    prefix: str = Field("", pattern=r"^[\w.-]*$")
    """Put before each registered model's name, where several warehouses share a server."""
    wait_seconds: float = Field(300, ge=0)
    """How long a running job waits for a server that has gone away, when it cannot go on without it."""

    @property
    def uri(self) -> str:
        return self.tracking_uri or f"sqlite:///{self.folder}/mlflow.db"

    def registered_name(self, method: str) -> str:
        return (f"{self.catalog_schema}." if self.catalog_schema else "") + self.prefix + method

    @model_validator(mode="after")
    def _can_register(self) -> Self:
        scheme = (self.registry_uri or "").partition(":")[0]
        if scheme == "databricks-uc" and self.registered_name("").count(".") != 2:
            raise ValueError("Unity Catalog needs three-level names. Set mlflow.catalog_schema, as in main.phevec")
        if scheme == "uc":
            raise ValueError("the open-source Unity Catalog has no aliases, and so no champion. Name another registry")
        if scheme in ("http", "https") and not self.tracking_uri:
            raise ValueError("a registry's server cannot reach the embedded store's files. Set mlflow.tracking_uri too")
        return self


class RefreshSettings(Settings):
    """How far the data may move from a model's training data before `refresh` stops publishing."""

    max_unknown_increase: float = Field(0.05, ge=0, le=1)
    """Largest rise, since training, in the share of events whose code the model does not know."""
    max_drift: float = Field(0.5, gt=0)
    """Largest distance of the mean vector from training's, in units of the spread between people."""


class ModelingSettings(WarehouseSettings):
    method: str = DEFAULT_METHOD
    """The method that is trained by default, and whose champion the embedding views show. New sites name timeline."""
    preset: Preset = "paper"
    """Model sizes: paper for the published ones, demo for minutes on a laptop."""
    tokens: TokenKind = "codes"
    """What a new model reads: codes, phecodes, or the site's own categories."""
    checkpoint_seconds: float = Field(60, ge=0)
    """How often training saves its state, to go on from after a kill."""
    refresh: RefreshSettings = Field(default_factory=dict)  # type: ignore[assignment]
    mlflow: MlflowSettings = Field(default_factory=dict)  # type: ignore[assignment]
    methods: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Settings of a method, over those of the preset, under [methods.NAME]."""

    def method_settings(self, name: str, preset: str | None = None) -> "MethodSettings":
        method = method_named(name)
        values = merged(_preset_values(preset or self.preset, name), self.methods.get(name, {}))
        return method.settings.parse(values, section=f"methods.{name}")


def _preset_values(preset: str, method: str) -> dict[str, Any]:
    """A preset holds only what differs from the declared defaults, which are the published sizes."""
    if preset not in get_args(Preset):
        raise SettingsError(f"There is no preset {preset!r}. Choose from {', '.join(get_args(Preset))}.")
    file = files("phevec") / "conf" / "presets" / preset / f"{method}.toml"
    return tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}
