"""One way to divide a disease's cases, with its names and colours: the subtypes, or the strata of one axis."""

from dataclasses import dataclass
from functools import cached_property

from phevec.analytics.pages.palette import colour, ramp
from phevec.analytics.pages.plots import Key
from phevec.analytics.subtypes.groups import Axis
from phevec.analytics.subtypes.shown import ShownAnalysis, ShownGroups

_CONTINUUM = ("#1a9c8c", "#4c6fc0", "#962a78")
"""Strata run through one scale of colour, so that they never look like subtypes."""


@dataclass(frozen=True)
class Division:
    shown: ShownGroups
    noun: str
    subject: str
    """What a saved figure says of it."""
    axis: Axis | None = None

    @property
    def id(self) -> str:
        return f"axis{self.axis.number}" if self.axis else "subtype"

    @property
    def heading(self) -> str:
        return f"Strata on axis {self.axis.number}" if self.axis else f"{self.noun}s"

    @cached_property
    def labels(self) -> list[str]:
        return self.shown.analysis.profiles["label"].tolist()

    @property
    def is_divided(self) -> bool:
        return len(self.labels) > 1

    def figure_name(self, name: str) -> str:
        return f"{self.id}-{name}" if self.axis else name

    def group(self, number: int) -> int | None:
        """For `Marks.group`. Figures of all the cases stay as they are when a stratum is picked."""
        return int(number) if self.is_divided else None

    def colour(self, number: int) -> str:
        return ramp(_CONTINUUM, (number - 1) / (len(self.labels) - 1)) if self.axis else colour(int(number) - 1)

    def name(self, number: int) -> str:
        ends = {1: " (low)", len(self.labels): " (high)"} if self.axis else {}
        return f"{self.noun} {number:.0f}{ends.get(number, '')}" if self.is_divided else "All cases"

    def title(self, number: int) -> str:
        is_labelled = self.is_divided and not self.axis
        return f"{self.name(number)}: {self.labels[int(number) - 1]}" if is_labelled else self.name(number)

    def key(self, only_in: str | None = None) -> list[Key]:
        numbers = self.shown.profiles["subtype"] if self.is_divided else ()
        return [Key(self.title(number), self.colour(number), only_in) for number in numbers]


def divisions_of(shown: ShownAnalysis) -> list[Division]:
    """The subtypes, even if there is only one, and then each axis."""
    disease, verdict = shown.analysis.disease, shown.analysis.verdict
    subject = f"{disease.name} ({disease.phecode})"
    noun, caveat = ("Cluster", f", verdict: {verdict.outcome}") if verdict.flagged else ("Subtype", "")
    return [
        Division(shown, noun, subject + caveat),
        *(
            Division(one, "Stratum", f"{subject}, axis {one.analysis.number}: cuts through a continuum", one.analysis)
            for one in shown.axes
        ),
    ]
