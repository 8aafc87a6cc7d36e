"""One division of a disease's cases, into subtypes or into strata, with what describes it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from phevec.analytics.subtypes.outcomes import OutcomeComparison


@dataclass(frozen=True)
class Groups:
    """Every frame numbers the groups in its column `subtype`. One that cannot be computed is empty."""

    subtype: np.ndarray
    """Each case's group, counted from 1."""
    profiles: pd.DataFrame
    """One row per group."""
    associations: pd.DataFrame
    enrichment: pd.DataFrame
    outcomes: list[OutcomeComparison]


@dataclass(frozen=True)
class Axis(Groups):
    """The strata along one axis, from its low end to its high end."""

    number: int
    scores: np.ndarray
    """Each case's place on it."""
    low_end: str
    high_end: str
    """The conditions that are commoner there than at the other end. Either may be empty."""
    variance_share: float
    stability: float
    """Of its weakest stratum."""
    is_stable: bool
    caution: str | None
    """Why not to rely on it."""


def profiles(
    people: pd.DataFrame, group: np.ndarray, labels: Sequence[str], stability: Sequence[float] | None, years: int
) -> pd.DataFrame:
    rows = []
    for number, label in enumerate(labels, start=1):
        members = people[group == number]
        ages, seen = members["onset_age"], members["years_after_onset"]
        rows.append(
            {
                "subtype": number,
                "label": label,
                "n_cases": len(members),
                "n_female": (members["sex"] == "female").sum(),
                "n_male": (members["sex"] == "male").sum(),
                "stability": stability[number - 1] if stability else np.nan,
                **{f"onset_age_p{percent}": ages.quantile(percent / 100) for percent in (10, 25, 50, 75, 90)},
                "median_events": members["n_events"].median(),
                "mean_years_after_onset": seen[seen > 0].clip(upper=years).mean(),
                "n_died_by_landmark": members["died_by_landmark"].sum(),
                "n_at_risk": (members["follow_up"] > 0).sum(),
                "n_deaths": (members["died"] & (members["follow_up"] <= years)).sum(),
                "n_deaths_unobserved": members["died_later"].sum(),
            }
        )
    return pd.DataFrame(rows)
