"""Settings of evaluation."""

from datetime import date
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from phevec.settings import Settings


class OutcomeSettings(Settings):
    """Who is studied by `phevec evaluate outcomes`, and for what."""

    min_age: int = Field(18, ge=0)
    """Youngest age on the index date."""
    min_age_for_death: int = Field(60, ge=0)
    """Youngest age at which death is predicted."""
    min_conditions: int = Field(2, ge=0)
    """Fewest phecode families recorded up to the index date."""
    washout_days: int = Field(365, ge=0)
    """Fewest days observed up to and including the index date."""
    conditions: dict[str, tuple[str, ...]] = Field(
        default={
            "hypertension": ("401", "CV_401"),
            "diabetes": ("250", "EM_202"),
            "depression": ("296.2", "MB_286.2"),
        }
    )
    """Conditions to predict, both any record and a first-ever one, each with its phecodes in any map."""
    cohorts: tuple[int, ...] = ()
    """Ids in the warehouse's cohort table. Entry to each is predicted too."""


class EvaluateSettings(Settings):
    """How models are compared."""

    everyone_is_tested: ClassVar[bool] = False

    protocol: Literal["held-out", "cross-validation"] = "held-out"
    """held-out tunes each probe on validation people. cross-validation is Beaney et al.'s: 4 folds, a penalty of 1."""
    phecodes: tuple[str, ...] = ()
    """Phecodes to study, as quoted strings. Empty means all."""
    max_phecodes: int | None = Field(None, ge=1)
    """Score only a seeded sample of this many of the phecodes that have enough cases."""
    min_train_cases: int = Field(100, ge=5)
    """A target with fewer training cases, or controls, is skipped."""
    min_test_cases: int = Field(20, ge=5)
    """A target or a subgroup with fewer test cases, or controls, is skipped."""
    min_dates: int = Field(1, ge=1)
    """Days with a code that make a case. Somebody with fewer, but some, is neither case nor control."""
    exclusions: bool = False
    """Leave out people who have a related phecode, by the map's exclusion ranges."""
    sex_restrictions: bool = True
    """Leave out people of the other sex for a phecode of one sex. Unknown sex stays."""
    resamples: int = Field(500, ge=50, le=5000)
    """Bootstrap samples of test people behind each interval."""
    false_discovery_rate: float = Field(0.05, gt=0, lt=1)
    """Expected share of wrong verdicts among those that call a model better or worse than a baseline."""
    few_labels: tuple[Annotated[int, Field(ge=20)], ...] = (100, 1000, 10_000)
    """Numbers of labelled people on the few-label curve. Empty leaves the curve out."""
    headline_targets: int = Field(10, ge=0)
    """The targets with most cases, which make the few-label curve and whose test people's risks are written."""
    max_people: int = Field(200_000, ge=100)
    """A larger population is replaced by a seeded sample of this many people (for state, of person-years)."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds every sample, fold and bootstrap."""
    outcomes: OutcomeSettings = Field(default_factory=dict)  # type: ignore[assignment]


class Question(Settings):
    """What a study asks. Its command checks and orders the values."""

    name: str
    target: int
    """The cohort whose entries are the index dates."""
    outcomes: tuple[str, ...]
    days: tuple[int, ...]
    """The horizons, ascending."""
    washout_days: int = 0
    start_day: int = 1
    keep_earlier_outcomes: bool = False
    first_entry: bool = False
    test_after: date | None = None

    @property
    def cohorts(self) -> tuple[int, ...]:
        """The target, and those that are outcomes."""
        return (self.target, *(int(one.removeprefix("cohort:")) for one in self.outcomes if one.startswith("cohort:")))

    def asks_the_same(self, other: "Question") -> bool:
        """Whether a risk means the same in both, however it was tested."""
        return self.model_copy(update={"test_after": other.test_after}) == other


class StudySettings(EvaluateSettings):
    """All that it takes to run a study again. It travels with the study's probes."""

    question: Question
    min_cell_size: int = 11
    """The site's. No step of a hazard and no leaf of a tree rests on fewer."""


class PromoteSettings(Settings):
    """When a candidate replaces the champion."""

    task: str = "onset"
    """The task of `phevec evaluate` on which the two are compared."""
    tolerance: float = Field(0.0, ge=0, le=1)
    """How much lower the candidate's mean AUROC may be."""
