"""What a task reads from, and what it hands to the job that encodes."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pyspark.sql import DataFrame

from phevec.analytics.evaluation.tasks.study import Study
from phevec.warehouse.recording import Recording, diagnoses
from phevec.warehouse.table import Table
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, PHECODE_MAP, VISIT

NEVER = int(np.iinfo(np.int32).max)
"""The day of something that did not happen. Days count from 1970-01-01."""
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Source:
    read: Callable[[Table], DataFrame]
    keep: Callable[[DataFrame], DataFrame]
    """Computes a frame once, for frames that are read several times."""
    as_of: date | None = None

    @cached_property
    def diagnoses(self) -> Recording | None:
        return Recording.read(diagnoses(self.read(CODE_EVENT), self.read(PHECODE_MAP)), "event_date")

    @cached_property
    def visits(self) -> Recording | None:
        return Recording.read(self.read(VISIT), "start_date")

    @cached_property
    def deaths(self) -> Recording | None:
        return Recording.read(self.read(PERSON), "death_date")


class Prepared(NamedTuple):
    study: Study
    histories: DataFrame
    """The rows of `history_rows` for the study's people, with no event after the index date."""
    hidden: DataFrame | None = None
    """The changed histories of each `part` of the study. Their person_id is `part * len(rows) + row`."""


def day_of(when: date) -> int:
    return (when - _EPOCH).days


def date_of(day: int) -> date:
    return _EPOCH + timedelta(days=day)
