"""The cases of one disease, and the arrays that the analyses read."""

from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from phevec.modeling.method import Vectors

_YEAR = 365.25


@dataclass(frozen=True)
class Disease:
    phecode: str
    """A phecode, or `cohort:ID`."""
    name: str
    family: str | None = None


@dataclass(frozen=True)
class Cases:
    people: pd.DataFrame
    """onset_age, onset_year, sex, race, ethnicity, site, n_events (to the landmark), died_by_landmark, follow_up
    (years from the landmark; 0 if not at risk there), died (at its end), died_later, and years_after_onset."""
    phecodes: pd.DataFrame
    """One row per case and phecode: case (a position), phecode, years_after_onset of its first code, by_landmark."""
    vectors: Vectors
    """At the landmark."""
    later_vectors: Vectors
    """The mean of the yearly vectors after the landmark; zero where there is none."""

    def __len__(self) -> int:
        return len(self.people)

    @classmethod
    def from_arrow(
        cls,
        rows: pa.Table,
        held: pa.Table,
        vectors: tuple[Vectors, Vectors],
        followed_until: tuple[date | None, date | None],
        death_grace_days: int,
    ) -> Self:
        """From the cases with their traits and observation, and their rows of `person_phecode`.

        `followed_until` is where the warehouse stops recording deaths, and diagnoses.
        """
        birth, onset, landmark, death, period_end, last_end = (
            _days(rows[name])
            for name in ("birth_date", "onset_date", "landmark", "death_date", "observed_until", "last_observed")
        )
        deaths_end, diagnoses_end = _days(pa.chunked_array([followed_until], pa.date32()))
        at_risk = (period_end >= landmark) & ~(death <= landmark) & ~(deaths_end < landmark)
        died = at_risk & (death <= np.fmin(period_end + death_grace_days, deaths_end))
        censored = np.fmin(period_end, deaths_end)
        last_diagnosable = np.fmin(np.fmin(death, np.fmax(last_end, onset)), diagnoses_end)
        people = rows.select(["sex", "race", "ethnicity", "site", "n_events"]).to_pandas()
        people = people.assign(
            onset_age=np.maximum(onset - birth, 0) / _YEAR,
            onset_year=pc.year(rows["onset_date"]).to_numpy(),
            died_by_landmark=death <= landmark,
            follow_up=np.where(at_risk, np.where(died, death, censored) - landmark, 0) / _YEAR,
            died=died,
            died_later=(death > landmark) & ~died,
            years_after_onset=np.fmax(last_diagnosable - onset, 0) / _YEAR,
        )
        case, first = pc.index_in(held["person_id"], rows["person_id"]).to_numpy(), _days(held["first_date"])
        phecodes = {
            "case": case,
            "phecode": held["phecode"].to_numpy(),
            "years_after_onset": (first - onset[case]) / _YEAR,
            "by_landmark": first <= landmark[case],
        }
        return cls(people, pd.DataFrame(phecodes), *vectors)


def _days(dates: pa.ChunkedArray) -> np.ndarray:
    """NaN where there is no date, so that every comparison with it is false."""
    return dates.cast(pa.int32()).cast(pa.float64()).to_numpy()
