"""The phecodes that are targets, and who has each since when."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.population import FEWER_PEOPLE, events_up_to
from phevec.analytics.evaluation.tasks.source import NEVER, Source
from phevec.analytics.evaluation.tasks.study import Target
from phevec.driver import collect
from phevec.errors import SettingsError
from phevec.warehouse.tables.build import PHECODE, PHECODE_MAP

MAX_DIAGNOSES = 40_000_000
_OTHER_SEX = {"female": "male", "male": "female"}


@dataclass(frozen=True)
class Phecode:
    target: Target
    sex: str = "both"
    family: str = ""
    exclusions: tuple[str, ...] = ()


class Record(NamedTuple):
    """Of one phecode, for each person."""

    first_day: np.ndarray
    n_dates: np.ndarray


def read_phecodes(source: Source, settings: EvaluateSettings) -> list[Phecode]:
    rows = {row["phecode"]: row for row in source.read(PHECODE).toArrow().to_pylist()}
    if unknown := [phecode for phecode in settings.phecodes if phecode not in rows]:
        raise SettingsError(
            f"The phecode map has no {', '.join(unknown)} (setting evaluate.phecodes). Write each as the view phecode "
            "does, with its leading zeros."
        )
    return [
        Phecode(Target(phecode, row["name"], row["category"]), row["sex"], row["family"], tuple(row["exclusions"]))
        for phecode, row in sorted(rows.items())
        if phecode in settings.phecodes or not settings.phecodes
    ]


def phecodes_up_to(source: Source, index_date: date) -> DataFrame:
    """`person_phecode` as it would be with no event after the index date."""
    return (
        events_up_to(source, index_date)
        .join(F.broadcast(source.read(PHECODE_MAP)), ["vocabulary_id", "code"])
        .groupBy("person_id", "phecode")
        .agg(F.min("event_date").alias("first_date"), F.size(F.collect_set("event_date")).alias("n_dates"))
    )


class Diagnoses:
    """Every phecode of the people in `rows`."""

    def __init__(self, rows: pd.DataFrame, found: pd.DataFrame) -> None:
        """`found` has person_id, phecode, first_day and n_dates."""
        self._sex = {sex: (rows["sex"] == sex).to_numpy() for sex in _OTHER_SEX}
        self._size = len(rows)
        self._row = np.searchsorted(rows["person_id"].to_numpy(), found["person_id"].to_numpy())
        self._first_day, self._n_dates = found["first_day"].to_numpy(), found["n_dates"].to_numpy()
        self._entries = found.groupby("phecode", observed=True).indices

    @classmethod
    def collect(cls, rows: pd.DataFrame, person_phecode: DataFrame) -> Self:
        wanted = person_phecode.select("person_id", "phecode", F.unix_date("first_date").alias("first_day"), "n_dates")
        found = collect(wanted, limit=MAX_DIAGNOSES, what="pairs of a person and a phecode", remedy=FEWER_PEOPLE)
        return cls(rows, found.to_pandas(categories=["phecode"]))

    def of(self, phecode: str) -> Record:
        record = Record(np.full(self._size, NEVER, np.int32), np.zeros(self._size, np.int32))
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

    def other_sex(self, phecode: Phecode, settings: EvaluateSettings) -> dict[str, np.ndarray]:
        if not settings.sex_restrictions or phecode.sex not in _OTHER_SEX:
            return {}
        return {"of the other sex": self._sex[_OTHER_SEX[phecode.sex]]}


def unconfirmed(suspects: np.ndarray, record: Record, settings: EvaluateSettings) -> dict[str, np.ndarray]:
    """Those who would be cases but for the number of their dates."""
    if settings.min_dates == 1:
        return {}
    return {f"coded on fewer than {settings.min_dates} days": suspects & (record.n_dates < settings.min_dates)}
