"""Something that can happen to a person, and how long after an index date it did."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import SettingsError
from phevec.warehouse.database import Relation
from phevec.warehouse.recording import Recording

CENSORED, EVENT, COMPETING = 0, 1, 2
"""How a row's follow-up ends. Death competes with every other outcome."""

_LONGEST_GRACE_DAYS = 60


class Outcome(ABC):
    id: str
    records: ClassVar[str]
    """The source that it is read from, in the plural."""
    recurs: ClassVar[bool] = False
    """Whether an earlier one never leaves a person out."""

    @staticmethod
    def parse(text: str) -> "Outcome":
        kind, _, rest = (part.strip() for part in text.partition(":"))
        kind = kind.lower()
        if kind == "death" and not rest:
            return Death()
        if kind in ("emergency-visit", "emergency-admission") and not rest:
            return EmergencyCare(kind)
        if kind == "cohort" and re.fullmatch(r"[0-9]{1,9}", rest):
            return CohortEntry(f"cohort:{int(rest)}", int(rest))
        if kind == "phecode" and rest and "@" not in rest:
            return Diagnosis(f"phecode:{rest}", (rest,))
        raise SettingsError(
            f"There is no outcome {text!r}. Write death, emergency-visit, emergency-admission, cohort:ID or "
            "phecode:PHECODE, such as phecode:428."
        )

    @abstractmethod
    def name(self, data: StudyData) -> str:
        """In words. It refuses an outcome that the warehouse does not know."""

    @abstractmethod
    def episodes(self, data: StudyData) -> Relation:
        """person_id, start_date and end_date."""

    @abstractmethod
    def recording(self, data: StudyData) -> Recording | None:
        """When its source was being filled."""


@dataclass(frozen=True)
class Death(Outcome):
    id: str = "death"
    records = "deaths"

    def name(self, data: StudyData) -> str:
        return "Death"

    def episodes(self, data: StudyData) -> Relation:
        return data.sql(
            """SELECT person_id, death_date AS start_date, death_date AS end_date
            FROM {person} WHERE death_date IS NOT NULL"""
        )

    def recording(self, data: StudyData) -> Recording | None:
        return data.deaths


@dataclass(frozen=True)
class EmergencyCare(Outcome):
    id: str
    records, recurs = "visits", True

    def name(self, data: StudyData) -> str:
        return self.id.replace("-", " ").capitalize()

    def episodes(self, data: StudyData) -> Relation:
        if self.id == "emergency-visit":
            return data.sql("FROM {visit} WHERE kind IN ('emergency', 'emergency-inpatient')")
        return data.sql(
            """FROM {visit} WHERE kind = 'emergency-inpatient'
            UNION ALL
            -- Many CDMs record it as two visits: an emergency, and a stay that starts by the day after it ends.
            SELECT stay.* FROM {visit} stay JOIN {visit} arrival USING (person_id)
            WHERE stay.kind = 'inpatient' AND arrival.kind = 'emergency'
              AND stay.start_date BETWEEN arrival.start_date AND arrival.end_date + 1"""
        )

    def recording(self, data: StudyData) -> Recording | None:
        return data.visits


@dataclass(frozen=True)
class Diagnosis(Outcome):
    """A code of any of `phecodes`."""

    id: str
    phecodes: Sequence[str]
    records = "diagnoses"

    def name(self, data: StudyData) -> str:
        query = "SELECT name FROM {phecode} WHERE phecode IN {phecodes} ORDER BY phecode"
        for (name,) in data.sql(query, phecodes=self.phecodes).fetchall():
            return str(name)
        raise SettingsError(
            f"The phecode map has no {', '.join(self.phecodes)}. Write it as the view phecode does, with its "
            "leading zeros."
        )

    def episodes(self, data: StudyData) -> Relation:
        return data.sql(
            """SELECT person_id, event_date AS start_date, event_date AS end_date FROM {code_event}
            SEMI JOIN (FROM {phecode_map} WHERE phecode IN {phecodes}) USING (vocabulary_id, code)""",
            phecodes=self.phecodes,
        )

    def recording(self, data: StudyData) -> Recording | None:
        return data.diagnoses


@dataclass(frozen=True)
class CohortEntry(Outcome):
    id: str
    cohort_id: int
    records = "its entries"

    def name(self, data: StudyData) -> str:
        if not len(self.episodes(data)):
            raise SettingsError(
                f"The cohort table has nobody in cohort {self.cohort_id}. Create it with `phevec cohort`. The view "
                "cohort_definition lists those that there are."
            )
        query = "SELECT cohort_definition_name FROM {cohort_definition} WHERE cohort_definition_id = {id}"
        return next((name for (name,) in data.sql(query, id=self.cohort_id).fetchall()), f"Cohort {self.cohort_id}")

    def episodes(self, data: StudyData) -> Relation:
        return data.sql(
            """SELECT subject_id AS person_id, cohort_start_date AS start_date, cohort_end_date AS end_date
            FROM {cohort} WHERE cohort_definition_id = {id}""",
            id=self.cohort_id,
        )

    def recording(self, data: StudyData) -> Recording | None:
        # A stored cohort is frozen, so its entries may end long before the warehouse's records do.
        return Recording.read(self.episodes(data), "start_date")


class TimeToEvent(NamedTuple):
    """One value for each row. Days count from its index date."""

    days: np.ndarray
    """Until follow-up ends. It is 0 for a row that has none."""
    status: np.ndarray
    had_it: np.ndarray
    """On or before the index date."""
    leaves: np.ndarray
    """Until the person leaves observation, or dies."""
    recorded: np.ndarray
    """Until the data ends. Unlike the others, the index date alone decides it."""

    def take(self, rows: np.ndarray) -> "TimeToEvent":
        return TimeToEvent(*(values[rows] for values in self))

    def until(self, last: np.ndarray) -> "TimeToEvent":
        """As if the data ended this many days after each row's index date."""
        status = np.where(self.days <= last, self.status, CENSORED).astype(np.int8)
        return self._replace(days=np.minimum(self.days, last), status=status, recorded=np.minimum(self.recorded, last))


def occurrences(data: StudyData, rows: pd.DataFrame, outcome: Outcome, start_day: int = 1) -> pd.DataFrame:
    """For each of `rows`, with person_id and index_date: `had_it`, `is_inside` an episode, and the days to the `next`.

    That is the first from `start_day` on, or infinity.
    """
    found = data.sql(
        """SELECT coalesce(bool_or(start_date <= index_date), false) AS had_it,
          coalesce(bool_or(index_date BETWEEN start_date AND end_date), false) AS is_inside,
          coalesce(min(start_date - index_date) FILTER (start_date - index_date >= {start_day})::DOUBLE, 'inf') AS next
        FROM {rows} LEFT JOIN {episodes} USING (person_id) GROUP BY row ORDER BY row""",
        rows=numbered(rows),
        episodes=outcome.episodes(data),
        start_day=start_day,
    )
    return found.to_arrow_table().to_pandas()


def follow(data: StudyData, rows: pd.DataFrame, outcome: Outcome, start_day: int = 1) -> TimeToEvent:
    """Follow each of `rows`, with person_id and index_date, to its first outcome from `start_day` on.

    Follow-up ends with the observation period that holds the index date, or with the outcome's own source.
    """
    recording, lag, is_death = outcome.recording(data), data.death_lag, isinstance(outcome, Death)
    spans = data.sql(
        """SELECT coalesce(end_date - index_date, 0) AS observed,
          coalesce((death_date - index_date)::DOUBLE, 'inf') AS death,
          least({source_end}, (SELECT max(end_date) FROM {observation_period}) + {lag}, {as_of}) - index_date AS data
        FROM {rows} JOIN {person} USING (person_id)
        LEFT JOIN {observation_period} period
          ON period.person_id = person.person_id AND index_date BETWEEN start_date AND end_date
        ORDER BY row""",
        rows=numbered(rows),
        source_end=recording and recording.followed_until,
        lag=lag if is_death else 0,
        as_of=data.as_of,
    )
    observed, death, recorded = (column.to_numpy() for column in spans.to_arrow_table().columns)
    found = occurrences(data, rows, outcome, start_day)
    recorded = np.maximum(recorded, 0) * (recording is not None)
    leaves = np.maximum(np.minimum(observed + lag * is_death, death), 0)
    last = np.minimum(leaves, recorded)
    is_event = found["next"].to_numpy() <= last
    dies = (death > 0) & (death <= np.minimum(observed + min(lag, _LONGEST_GRACE_DAYS), recorded))
    status = np.select([is_event, dies], [EVENT, COMPETING], CENSORED).astype(np.int8)
    days = np.where(is_event, found["next"], np.maximum(last, dies))
    days, leaves, recorded = (values.astype(np.int64) for values in (days, leaves, recorded))
    return TimeToEvent(days, status, found["had_it"].to_numpy(), leaves, recorded)


def numbered(rows: pd.DataFrame) -> pa.Table:
    index_date = pa.array(rows["index_date"]).cast(pa.date32())
    return pa.table({"row": np.arange(len(rows)), "person_id": rows["person_id"].to_numpy(), "index_date": index_date})
