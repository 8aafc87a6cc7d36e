"""Settings of subtyping."""

from typing import Self

from pydantic import Field, model_validator

from phevec.settings import Settings


class SubtypeSettings(Settings):
    """How subtypes are found and described."""

    min_cases: int = Field(100, ge=20)
    """Fewest cases in which subtypes are looked for. `--all` takes every phecode that has this many."""
    max_cases: int = Field(20_000, ge=100, le=200_000)
    """A disease with more cases is fitted and described on a seeded sample of this size. Every case is assigned."""
    landmark_years: int = Field(0, ge=0, le=20)
    """Vectors see the record up to the end of this many calendar years after the onset year. Follow-up starts there."""
    follow_up_years: int = Field(10, ge=1, le=50)
    """Length of the survival curves and of the trajectories."""
    death_grace_days: int = Field(60, ge=0)
    """A death counts if it comes within this many days of the end of observation. Otherwise follow-up is censored."""
    dimensions: int = Field(5, ge=1, le=50)
    """Principal components of the cases' vectors that the mixture is fitted on."""
    max_components: int = Field(8, ge=1, le=12)
    """Most Gaussian components that BIC may choose."""
    max_valley: float = Field(0.5, gt=0, le=1)
    """Components are one subtype unless the density between them falls below this share of the lower peak."""
    min_coherence: float = Field(0.7, ge=0, lt=1)
    """Two clusters are one subtype unless the codes that set them apart go together this much. One code has 0."""
    min_cover: float = Field(0.85, gt=0.5)
    """Unrelated conditions are subtypes if this share has exactly one of them. A case with more counts half."""
    min_share: float = Field(0.03, ge=0, lt=0.5)
    """Smallest subtype, as a share of the cases. A subtype also needs 15 cases, and the minimum cell size."""
    count: int | None = Field(None, ge=2, le=12)
    """Fit this many components and merge none, in place of choosing. The verdict still judges them."""
    resamples: int = Field(20, ge=5, le=1000)
    """Refits, each on two thirds of the cases, that measure stability."""
    min_stability: float = Field(0.75, ge=0, le=1)
    """Mean Jaccard overlap with its match in the refits that every subtype must reach."""
    stability_margin: float = Field(0.05, ge=0, le=1)
    """A finer division is chosen only if its stability is within this of the best. Raise it for more subtypes."""
    max_explained: float = Field(0.5, gt=0, le=1)
    """Subtypes only mirror site, record length or onset year if it explains more than this share of their entropy."""
    axes: int = Field(3, ge=1, le=10)
    """Where there are no subtypes, the most axes that get strata. Unstable ones are dropped."""
    strata: int = Field(3, ge=2, le=10)
    """Equal parts that each axis is cut into."""
    min_holders: int = Field(11, ge=1)
    """A comorbidity is tested if at least this many cases have it and this many do not."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds every random draw."""

    @model_validator(mode="after")
    def _sample_is_large_enough(self) -> Self:
        if self.max_cases < self.min_cases:
            raise ValueError("max_cases must be at least min_cases")
        return self
