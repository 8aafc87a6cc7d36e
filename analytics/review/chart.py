"""What the models say of one reviewed person."""

from dataclasses import dataclass, field
from datetime import date
from itertools import groupby
from typing import NamedTuple

from phevec.analytics.review.rows_by_person import Row
from phevec.warehouse.results import Result
from phevec.warehouse.reviews import chart_file


class Driver(NamedTuple):
    code: str
    effect: float
    """The score with the code, less the score without. NaN for a marker."""


@dataclass(kw_only=True)
class Finding:
    person_id: int
    known_by: date
    """The last day that the model saw."""
    towards: list[Driver] = field(default_factory=list)
    away: list[Driver] = field(default_factory=list)
    is_explained: bool = False
    is_external: bool = False
    """It rests on imported vectors, which no code can be left out of."""


@dataclass(kw_only=True)
class Risk(Finding):
    result: Result
    question: str
    """What is predicted, as a heading."""
    target: str
    name: str
    risk: float
    mean: float
    """Over everyone who was scored."""
    n_targets: int
    """How many risks this question gives the person. Only the highest are listed."""

    @property
    def label(self) -> str:
        result = self.result
        when = "from entry" if result.cohorts else f"at {result.index_date}"
        return f"{self.name} ({self.target}, {result.task} {when}, {result.model_id})"


@dataclass(kw_only=True)
class Place(Finding):
    """A person's subtype, or their stratum on one axis of a disease that has no subtypes."""

    analysis_id: str
    model_id: str
    phecode: str
    disease: str
    label: str
    group: int
    n_groups: int
    axis: int = 0
    """Zero for a subtype."""
    probability: float | None = None
    caution: str | None = None
    is_marked: bool = False
    """Its drivers are the codes of the subtypes' markers."""
    low_end: str | None = None
    """What is commoner at that end of the axis."""
    high_end: str | None = None

    @property
    def name(self) -> str:
        if self.axis:
            return f"stratum {self.group} of {self.n_groups} on axis {self.axis}"
        if self.n_groups < 2:
            return "no subtypes"
        return f"{'unconfirmed cluster' if self.caution else 'subtype'} {self.group} of {self.n_groups}"


@dataclass(frozen=True)
class Chart:
    person: Row
    risks: list[Risk]
    places: list[Place]

    @property
    def person_id(self) -> int:
        return int(self.person["person_id"])

    @property
    def file(self) -> str:
        return chart_file(self.person["number"])

    @property
    def groups(self) -> list[str]:
        """A few words for each disease."""
        found = []
        for (disease, _), grouped in groupby(self.places, lambda place: (place.disease, place.analysis_id)):
            first, *others = places = list(grouped)
            strata, axes = (", ".join(str(getattr(place, part)) for place in places) for part in ("group", "axis"))
            found.append(f"{disease}: {f'strata {strata} on axes {axes}' if others and first.axis else first.name}")
        return found

    @property
    def highest_risk(self) -> Risk | None:
        return max(self.risks, key=lambda one: one.risk, default=None)
