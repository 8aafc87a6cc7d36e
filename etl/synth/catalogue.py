"""What the simulation draws from: the two TOML files beside this module, typed. They explain the fields."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

Codes = Annotated[tuple[str, ...], BeforeValidator(lambda codes: codes.split() if isinstance(codes, str) else codes)]


class CatalogueEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Condition(CatalogueEntry):
    name: str
    system: str
    chronic: bool
    icd9: Codes
    icd10: Codes
    ages: tuple[float, float, float]
    rate: float = 0
    sex: Literal["female", "male"] | None = None
    after: dict[str, float] = {}
    emergency: float = 0
    admission: float = 0
    mortality: float = 1
    tests: Codes = ()
    treatment: Codes = ()


class CareSite(CatalogueEntry):
    name: str
    share: float
    age: tuple[float, float]
    races: tuple[float, float, float, float]
    hispanic: float
    deprivation: float
    prevalence: dict[str, float]
    recording: float
    usual_code: float
    office_codes: float
    dotted: bool


class Subtype(CatalogueEntry):
    onset_age: tuple[float, float]
    female: float
    hazard: float
    before: tuple[str, ...]
    at_onset: tuple[str, ...]
    later: tuple[str, ...]


class PlantedDisease(CatalogueEntry):
    condition: str
    phecode: str
    share: float
    subtypes: dict[str, Subtype]


@dataclass(frozen=True)
class PlantedGroup:
    """One subtype of one disease. A person belongs to at most one group."""

    disease: PlantedDisease
    name: str
    subtype: Subtype


class Catalogue(CatalogueEntry):
    conditions: tuple[Condition, ...]
    sites: tuple[CareSite, ...]
    planted: tuple[PlantedDisease, ...]

    @property
    def groups(self) -> list[PlantedGroup]:
        return [PlantedGroup(disease, *named) for disease in self.planted for named in disease.subtypes.items()]


@cache
def load_catalogue() -> Catalogue:
    conditions = [
        {"name": name, "system": system, "chronic": course == "chronic", **fields}
        for course, systems in _read("conditions.toml").items()
        for system, entries in systems.items()
        for name, fields in entries.items()
    ]
    return Catalogue.model_validate({"conditions": conditions, **_read("population.toml")})


def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(files("phevec.etl.synth").joinpath(name).read_text(encoding="utf-8"))
