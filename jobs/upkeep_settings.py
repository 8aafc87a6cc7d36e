"""Settings of the scheduled jobs."""

from typing import Literal

from pydantic import Field

from phevec.settings import Settings


class RefreshSettings(Settings):
    """How far the data may move from a model's training data before `refresh` stops publishing."""

    max_unknown_increase: float = Field(0.05, ge=0, le=1)
    """Largest rise, since training, in the share of events whose code the model does not know."""
    max_drift: float = Field(0.5, gt=0)
    """Largest distance of the mean vector from training's, in units of the spread between people."""


class PromoteSettings(Settings):
    """When a candidate replaces the champion."""

    task: Literal["onset", "phenotyping", "outcomes", "state"] = "onset"
    """The evaluation on which the two are compared."""
    tolerance: float = Field(0.0, ge=0, le=1)
    """How much lower the candidate's mean AUROC may be."""
