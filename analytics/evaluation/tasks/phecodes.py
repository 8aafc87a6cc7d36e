"""The phecodes that are targets, and who has each since when."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.index_date import NEVER
from phevec.analytics.evaluation.tasks.population import FEWER_PEOPLE
from phevec.analytics.evaluation.tasks.study import Target
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.errors import SettingsError
from phevec.query.in_process import view
from phevec.warehouse.database import Relation, collect

MAX_DIAGNOSES = 40_000_000


@dataclass(frozen=True)
class Phecode:
    target: Target
    wrong_sex: str | None = None
    """The sex that is left out for it."""
    family: str = ""
    exclusions: tuple[str, ...] = ()


class PhecodeRecord(NamedTuple):
    """Of one phecode, for each person."""

    first_day: np.ndarray
    n_dates: np.ndarray


def read_phecodes(data: StudyData, settings: EvaluateSettings) -> list[Phecode]:
    rows = data.sql(
        """SELECT phecode, name, category, wrong_sex.sex, family, exclusions
        FROM {phecode} LEFT JOIN {wrong_sex} USING (phecode) ORDER BY phecode""",
        wrong_sex=_wrong_sex(data, settings),
    )
    found = {
        phecode: Phecode(Target(phecode, name, category), wrong_sex, family, tuple(exclusions))
        for phecode, name, category, wrong_sex, family, exclusions in rows.fetchall()
    }
    if unknown := [phecode for phecode in settings.phecodes if phecode not in found]:
        raise SettingsError(
            f"The phecode map has no {', '.join(unknown)} (setting evaluate.phecodes). Write each as the view phecode "
            "does, with its leading zeros."
        )
    return [one for phecode, one in found.items() if phecode in settings.phecodes or not settings.phecodes]


def phecodes_of(data: StudyData, events: Relation) -> Relation:
    """`person_phecode` as it would be with only these events."""
    return data.sql(
        """SELECT person_id, phecode, min(event_date) AS first_date, count(DISTINCT event_date) AS n_dates
        FROM {events} JOIN {phecode_map} USING (vocabulary_id, code) GROUP BY ALL""",
        events=events,
    )


def ruled_out(
    data: StudyData,
    people: Relation,
    barring: Mapping[str, Sequence[str]],
    index_date: date,
    settings: EvaluateSettings,
) -> Relation:
    """As in `ToScore`, for the wrong sex and for those who by the index date have a phecode that bars the target."""
    targets = pa.table({"target": list(barring), "barring": pa.array(barring.values(), pa.list_(pa.string()))})
    return data.sql(
        """SELECT person_id, target, 'of the other sex' AS reason
        FROM {targets} JOIN {wrong_sex} ON phecode = target JOIN {people} USING (sex)
        UNION
        SELECT person_id, target, IF(phecode = target, 'had it', 'had a related phecode') || ' by the index date'
        FROM (SELECT target, unnest(barring) AS phecode FROM {targets})
        JOIN {phecode_map} USING (phecode) JOIN {code_event} USING (vocabulary_id, code)
        WHERE event_date <= {index_date}""",
        targets=targets,
        wrong_sex=_wrong_sex(data, settings),
        people=people,
        index_date=index_date,
    )


def wrong_sex_of(data: StudyData, phecode: str, settings: EvaluateSettings) -> str | None:
    query = "SELECT sex FROM {wrong_sex} WHERE phecode = {phecode}"
    return next(
        (sex for (sex,) in data.sql(query, wrong_sex=_wrong_sex(data, settings), phecode=phecode).fetchall()), None
    )


def _wrong_sex(data: StudyData, settings: EvaluateSettings) -> Relation:
    return view(data.db, "wrong_sex").filter(str(settings.sex_restrictions))


class Diagnoses:
    """Every phecode of the people in `rows`."""

    def __init__(self, rows: pd.DataFrame, found: pd.DataFrame) -> None:
        """`found` has person_id, phecode, first_day and n_dates."""
        self._sex = {sex: (rows["sex"] == sex).to_numpy() for sex in ("female", "male")}
        self._size = len(rows)
        self._row = np.searchsorted(rows["person_id"].to_numpy(), found["person_id"].to_numpy())
        self._first_day, self._n_dates = found["first_day"].to_numpy(), found["n_dates"].to_numpy()
        self._entries = found.groupby("phecode", observed=True).indices

    @classmethod
    def collect(cls, rows: pd.DataFrame, person_phecode: Relation) -> Self:
        wanted = person_phecode.select("person_id, phecode, first_date - DATE '1970-01-01' AS first_day, n_dates")
        found = collect(wanted, limit=MAX_DIAGNOSES, what="pairs of a person and a phecode", remedy=FEWER_PEOPLE)
        return cls(rows, found.to_pandas(categories=["phecode"]))

    def of(self, phecode: str) -> PhecodeRecord:
        record = PhecodeRecord(np.full(self._size, NEVER, np.int32), np.zeros(self._size, np.int32))
        entries = self._entries.get(phecode, [])
        record.first_day[self._row[entries]] = self._first_day[entries]
        record.n_dates[self._row[entries]] = self._n_dates[entries]
        return record

    def any_by(self, phecodes: Iterable[str], day: int) -> np.ndarray:
        """Who has one of these on or before `day`."""
        found = np.zeros(self._size, bool)
        for entries in (self._entries[phecode] for phecode in phecodes if phecode in self._entries):
            found[self._row[entries[self._first_day[entries] <= day]]] = True
        return found

    def other_sex(self, phecode: Phecode) -> dict[str, np.ndarray]:
        return {"of the other sex": self._sex[phecode.wrong_sex]} if phecode.wrong_sex else {}


def unconfirmed(suspects: np.ndarray, record: PhecodeRecord, settings: EvaluateSettings) -> dict[str, np.ndarray]:
    """Those who would be cases but for the number of their dates."""
    if settings.min_dates == 1:
        return {}
    return {f"coded on fewer than {settings.min_dates} days": suspects & (record.n_dates < settings.min_dates)}
