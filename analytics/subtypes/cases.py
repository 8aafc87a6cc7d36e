"""The cases of one disease, and the arrays that the analyses read."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from phevec.analytics.evaluation.tasks.outcome import CENSORED, EVENT
from phevec.modeling.method import Vectors

YEAR = 365.25


@dataclass(frozen=True)
class Disease:
    phecode: str
    """A phecode, or `cohort:ID`."""
    name: str
    family: str | None = None


class Holdings(NamedTuple):
    """Who has what by their landmark."""

    matrix: sparse.csr_array
    """Ones, by case and name."""
    names: pd.Index

    @classmethod
    def of(cls, case: np.ndarray, name: np.ndarray, n_cases: int) -> "Holdings":
        column, names = pd.factorize(pd.Index(name), sort=True)
        return cls(sparse.csr_array((np.ones(len(case)), (case, column)), (n_cases, len(names))), names)

    def take(self, cases: np.ndarray) -> "Holdings":
        return Holdings(self.matrix[cases], self.names)


@dataclass(frozen=True)
class FollowUp:
    """Each case's time from the landmark to one outcome."""

    outcome: str
    name: str
    years: np.ndarray
    """Zero for a case that is not alive and observed after the landmark."""
    status: np.ndarray
    had_before: np.ndarray
    """By the landmark, which leaves the case out."""
    note: str | None = None
    """Why nobody is followed."""


@dataclass(frozen=True)
class Cases:
    people: pd.DataFrame
    """onset_age, onset_year, sex, race, ethnicity, site, n_events and n_codes (distinct; both to the landmark),
    in_stay (onset lies in a hospital stay), died_in_stay, died_by_landmark, follow_up (years from the landmark; 0 if
    not at risk there), died (at its end), died_later, and years_after_onset."""
    phecodes: pd.DataFrame
    """One row per case and phecode: case (a position), phecode, years_after_onset of its first code, by_landmark."""
    vectors: Vectors
    """At the landmark."""
    later_vectors: Vectors
    """The mean of the yearly vectors after the landmark; zero where there is none."""
    codes: sparse.csr_array | None = None
    """Ones, by case and code up to the landmark. A diagnosis counts as one family of phecodes."""
    outcomes: Sequence[FollowUp] = ()
    """Those that were asked for."""
    trained_on: np.ndarray | None = None
    """Which cases' outcomes the model learned to predict. None for a model that learns no outcome."""

    def __len__(self) -> int:
        return len(self.people)

    @cached_property
    def held(self) -> Holdings:
        """Phecodes."""
        known = self.phecodes[self.phecodes["by_landmark"]]
        return Holdings.of(known["case"].to_numpy(), known["phecode"].to_numpy(), len(self))

    @property
    def deaths(self) -> FollowUp:
        """As the survival curves count them."""
        status = np.where(self.people["died"], EVENT, CENSORED)
        return FollowUp("death", "Death", self.people["follow_up"].to_numpy(), status, np.zeros(len(self), bool))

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
        # The vector of a case in hospital at the landmark saw diagnoses that were only written at discharge.
        is_fair = ~rows["sees_ahead"].to_numpy()
        at_risk = is_fair & (period_end >= landmark) & ~(death <= landmark) & ~(deaths_end < landmark)
        died = at_risk & (death <= np.fmin(period_end + death_grace_days, deaths_end))
        censored = np.fmin(period_end, deaths_end)
        last_diagnosable = np.fmin(np.fmin(death, np.fmax(last_end, onset)), diagnoses_end)
        people = rows.select(["sex", "race", "ethnicity", "site", "n_events", "n_codes"]).to_pandas()
        people = people.assign(
            onset_age=np.maximum(onset - birth, 0) / YEAR,
            onset_year=pc.year(rows["onset_date"]).to_numpy(),
            in_stay=~np.isnan(discharge := _days(rows["discharge"])),
            died_in_stay=death <= discharge,
            died_by_landmark=death <= landmark,
            follow_up=np.where(at_risk, np.where(died, death, censored) - landmark, 0) / YEAR,
            died=died,
            died_later=(death > landmark) & ~died & is_fair,
            years_after_onset=np.fmax(last_diagnosable - onset, 0) / YEAR,
        )
        case, first = pc.index_in(held["person_id"], rows["person_id"]).to_numpy(), _days(held["first_date"])
        phecodes = {
            "case": case,
            "phecode": held["phecode"].to_numpy(),
            "years_after_onset": (first - onset[case]) / YEAR,
            "by_landmark": first <= landmark[case],
        }
        return cls(people, pd.DataFrame(phecodes), *vectors)


def _days(dates: pa.ChunkedArray) -> np.ndarray:
    """NaN where there is no date, so that every comparison with it is false."""
    return dates.cast(pa.int32()).cast(pa.float64()).to_numpy()
