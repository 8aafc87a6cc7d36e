"""A stored result about people, with what it was made from. `Manifest.is_current` judges it."""

from collections.abc import Collection, Iterable
from datetime import date
from typing import Literal

from pydantic import BaseModel

from phevec.split import SplitSettings

Kind = Literal["vectors", "risks", "subtypes"]
Scope = dict[str, list[str]]
"""Picks the rows whose every named column holds one of the given values."""


class Result(BaseModel, frozen=True):
    """One model's vectors, its risks for one task and index date, or its subtype assignments."""

    kind: Kind
    model_id: str
    subjects: tuple[str, ...] = ()
    """The targets of risks, or the diseases of subtypes."""
    task: str | None = None
    index_date: date | None = None
    follows_data: bool = False
    """The index date is the end of the data, and moves with it."""
    cohorts: tuple[int, ...] = ()
    """For the risks of a study, its target and its outcome cohorts. Each person then has an index date of their own."""
    fitted_by: str | None = None
    """The name under which its probes or mixtures are pinned with the model."""
    is_scheduled: bool = True
    """False for the test people's risks that an evaluation in format 1 left here, which nobody asked for."""

    encoded_cohorts: tuple[int, ...] = ()
    """Of vectors: the stored cohorts whose vectors at entry they include."""

    job_id: str = ""
    build_id: str = ""
    data: str = ""
    """The fingerprint of that build. Empty once the rows are gone."""
    phecode_map_hash: str | None = None
    split: SplitSettings | None = None
    """The split that the model was trained under. None for another site's model."""

    @property
    def method(self) -> str:
        return self.model_id.partition("/")[0]

    @property
    def scope(self) -> Scope:
        """Its rows in the tables of its kind."""
        scope = {"model_id": [self.model_id]}
        if self.kind == "risks":
            day = {} if self.cohorts else {"index_date": [str(self.index_date)]}
            return scope | {"task": [str(self.task)], "target": [*self.subjects], **day}
        return scope | ({"phecode": [*self.subjects]} if self.kind == "subtypes" else {})

    def precedes(self, model_id: str | None) -> bool:
        """Whether `model_id` is a later version of this result's method."""
        (method, _, version), (other, _, later) = self.model_id.partition("/"), (model_id or "").partition("/")
        return method == other and int(version) < int(later)

    def asks_the_same(self, other: "Result") -> bool:
        """Whether the two answer one question, whatever their models and subjects."""
        same_day = self.index_date == other.index_date or (self.follows_data and other.follows_data)
        return (self.kind, self.task) == (other.kind, other.task) and (same_day or bool(self.cohorts))

    def only(self, subjects: Collection[str]) -> list["Result"]:
        """The part about these subjects, if there is one."""
        kept = tuple(subject for subject in self.subjects if subject in subjects)
        return [self.model_copy(update={"subjects": kept})] if kept else []

    def without(self, subjects: Iterable[str]) -> list["Result"]:
        return self.only(set(self.subjects).difference(subjects))

    def emptied(self) -> "Result":
        return self.model_copy(update={"data": ""})


def cohort_subjects(cohort_id: int) -> tuple[str, str]:
    """What risks and subtypes call a cohort."""
    return f"cohort-{cohort_id}", f"cohort:{cohort_id}"
