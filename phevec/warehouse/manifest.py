"""The manifest: which version of each table is published, and which results are current. Writing it publishes a job."""

from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import Any

from pydantic import BaseModel, Field, computed_field

from phevec.errors import NotReady
from phevec.split import SplitSettings
from phevec.warehouse.external import ExternalVectors
from phevec.warehouse.results import Kind, Result, cohort_subjects
from phevec.warehouse.tables.build import TABLES as BUILD_TABLES

FORMAT_VERSION = 2


class Build(BaseModel, frozen=True):
    """What later jobs need to know about the published build."""

    build_id: str
    as_of: date | None = None
    split: SplitSettings
    phecodes: str
    """Name of the phecode map."""
    phecode_map_hash: str
    last_month: date | None = None
    """The end of the last month with an event or a death. Format 1 did not record it."""
    synthetic: bool = False
    """The CDM came from `phevec synth`, which reports must say."""
    supplementary: tuple[str, ...] = ()
    """The vocabularies among its events that the published methods are trained without."""
    versions: dict[str, int] = Field(default_factory=dict)
    """Delta version of each table that the build wrote; filled in when it is published."""

    @property
    def last_day(self) -> date:
        """A model that was trained on this build has seen nothing later."""
        return min(self.last_month or self.started.date(), self.as_of or date.max)

    @property
    def started(self) -> datetime:
        return datetime.fromisoformat(self.build_id.split("-")[0])


class Manifest(BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    sequence: int = 0
    """One more with each manifest that is written."""
    versions: dict[str, int] = Field(default_factory=dict)
    build: Build | None = None
    data: str = ""
    """The build's fingerprint: equal for the same people, split, events, visits, periods and phecode map."""
    inputs: str = ""
    """A digest of the source files and settings that the build read. Empty where that cannot be known."""
    earlier_builds: tuple[str, ...] = ()
    """The build_ids before this one, newest first."""
    results: tuple[Result, ...] = ()
    stored_cohorts: tuple[int, ...] = ()
    cohorts: dict[int, str] = Field(default_factory=dict)
    """For each cohort, the job that last gave it other members."""
    redefined: dict[int, str] = Field(default_factory=dict)
    """For each cohort, the job that last changed it by more than later entries. A study of it then no longer holds."""
    champions: dict[str, str] = Field(default_factory=dict)
    """For each method, the model_id that had that alias at the last job."""
    served_model: str | None = None
    """The model_id that the embedding views show."""
    external: tuple[ExternalVectors, ...] = ()
    """Every import of vectors made elsewhere, oldest first. They are input, like cohorts, so no build outdates them."""

    def is_current(self, result: Result) -> bool:
        """The one rule. Models and kept probes never change, and replacing a cohort empties what was made from it."""
        return bool(result.data) and result.data == self.data

    @computed_field  # type: ignore[prop-decorator]
    @property
    def current_builds(self) -> list[str]:
        """A vector, risk or subtype is served if its row names one of these."""
        return sorted({result.build_id for result in self.results if self.is_current(result)})

    @property
    def stale(self) -> list[Result]:
        return [result for result in self.results if not self.is_current(result)]

    def of_kind(self, kind: Kind) -> list[Result]:
        return [result for result in self.results if result.kind == kind]

    def vectors_of(self, model_id: str) -> Result | None:
        return next((result for result in self.of_kind("vectors") if result.model_id == model_id), None)

    @property
    def stored_external(self) -> list[ExternalVectors]:
        return [one for one in self.external if not one.is_removed]

    def is_external(self, model_id: str | None) -> bool:
        return any(one.model_id == model_id for one in self.external)

    def external_named(self, reference: str) -> ExternalVectors | None:
        """`name`, which means the latest, or `name/version`. None if no vectors were imported under that name."""
        name = reference.lower().replace("@", "/").partition("/")[0]
        if all(one.name != name for one in self.external):
            return None
        stored = [one for one in self.stored_external if one.name == name]
        if found := [one for one in stored if reference.lower() in (name, one.model_id)]:
            return found[-1]
        others = f"Name {' or '.join(one.model_id for one in stored)}" if stored else "They were removed"
        raise NotReady(f"There are no vectors {reference}. {others}; `phevec import-vectors` stores a file of them.")

    @property
    def cohorts_without_vectors(self) -> list[int]:
        """The stored cohorts that the served model's vectors, though current, lack at entry."""
        vectors = self.vectors_of(self.served_model or "")
        if vectors is None or not self.is_current(vectors):
            return []
        return sorted({*self.stored_cohorts} - {*vectors.encoded_cohorts})

    def cohorts_replaced_since(self, job_id: str) -> set[str]:
        """As subjects of results. Job ids sort by time."""
        return {name for number, by in self.cohorts.items() if by > job_id for name in cohort_subjects(number)}

    def redefined_since(self, job_id: str, cohorts: Iterable[int]) -> list[int]:
        return [number for number in cohorts if self.redefined.get(number, "") > job_id]

    def successor_of(self, result: Result) -> str | None:
        """The champion of the result's method, if that is a later version than the one that gave it."""
        champion = self.champions.get(result.method)
        return champion if result.precedes(champion) else None

    def taken_over(self, result: Result) -> set[str]:
        """The subjects of `result` that a later version of its method also answers, up to the champion."""
        champion = self.successor_of(result)
        later = (new for new in self.results if result.precedes(new.model_id) and new.asks_the_same(result))
        return {one for new in later if new.model_id == champion or new.precedes(champion) for one in new.subjects}

    def displaced_by(self, new: Result) -> list[Result]:
        """The parts of stored results that `new` takes the place of."""
        rivals = (old for old in self.results if old.model_id == new.model_id and old.asks_the_same(new))
        return [part for old in rivals for part in (old.only(new.subjects) if old.subjects else [old])]

    def with_result(self, new: Result) -> "Manifest":
        kept = (
            part
            for old in self.results
            for part in (
                old.without(new.subjects) if old.model_id == new.model_id and old.asks_the_same(new) else [old]
            )
        )
        return self.with_results([*kept, new])

    def with_results(self, results: Iterable[Result]) -> "Manifest":
        return self.changed(results=tuple(results))

    def with_build(self, build: Build, data: str, inputs: str = "") -> "Manifest":
        earlier = (self.build.build_id, *self.earlier_builds) if self.build else ()
        return self.changed(build=build, data=data, inputs=inputs, earlier_builds=earlier)

    def with_versions(self, versions: Mapping[str, int]) -> "Manifest":
        merged = {**self.versions, **versions}
        pinned = {table.name: merged[table.name] for table in BUILD_TABLES if table.name in merged}
        return self.changed(versions=merged, build=self.build and self.build.model_copy(update={"versions": pinned}))

    def changed(self, **values: Any) -> "Manifest":
        return self.model_copy(update=values)
