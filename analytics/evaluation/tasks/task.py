"""What a task declares. Probes, metrics, reports, risks and kits all follow from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

import pyarrow as pa

from phevec.analytics.evaluation.settings import EvaluateSettings, StudySettings
from phevec.analytics.evaluation.tasks.index_date import Coverage, index_date_of
from phevec.analytics.evaluation.tasks.study import Study
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.warehouse.database import Relation

_DERIVED_PERIODS = (
    "The CDM has no observation periods, so only people with a later event count as followed. "
    "They are the sicker ones, and risks will be too high for the rest."
)


class PreparedStudy(NamedTuple):
    study: Study
    histories: Callable[[], Iterator[pa.RecordBatch]]
    """Streams the histories of the study's people, in the order of its rows, with no event after the index date."""
    hidden: Callable[[range], Iterator[pa.RecordBatch]] | None = None
    """Streams the changed histories of these parts of the study, in order of part and row."""


class ToScore(NamedTuple):
    """Whom a kept probe may score: people like those it was fitted on, by what is known on the index date."""

    people: Relation
    """With the columns of `person`, their `index_date`, `age`, `n_events` and `n_codes`."""
    ruled_out: Relation
    """The pairs of person_id and target that get no risk, each with its `reason`. A null target stands for all."""


ScoringRule = Callable[[StudyData, Sequence[str], date, EvaluateSettings], ToScore]


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    title: str
    """Names its study in the terminal and in the report."""
    heading: str
    """What it predicts, as the heading of a page or a section."""
    question: str
    """The report's first paragraph."""
    studies: Callable[[StudyData, date, EvaluateSettings], list[PreparedStudy]]
    """Its study at an index date, and then that of its hidden form."""
    to_score: ScoringRule | None = None
    """Whom `predict` scores for these targets. Without it the task gives no risks, and no kit carries its probes."""
    is_forecast: bool = False
    """Whether it needs a year of follow-up after the index date."""
    reads_visits_and_deaths: bool = False
    """Whether some of its outcomes can be followed after the diagnoses end."""
    targets_are_phecodes: bool = True
    """A mean over phecodes says how a method does on a disease. Other targets are unrelated, and reported singly."""
    hidden_form: "Task | None" = None
    """The same task, named `NAME-hidden`, on histories without the codes that give the answer away."""

    @property
    def forms(self) -> list["Task"]:
        return [self, self.hidden_form] if self.hidden_form else [self]

    def prepare(self, data: StudyData, index_date: date | None, settings: EvaluateSettings) -> list[PreparedStudy]:
        """The task's studies, at the given index date or the default one."""
        coverage = Coverage.read(data)
        if self.is_forecast:
            others = (data.visits, data.deaths) if self.reads_visits_and_deaths else ()
            index_date = index_date_of(
                data, index_date, lambda day: coverage.forecast_index(day, [*filter(None, others)])
            )
        else:
            index_date = index_date_of(data, index_date, coverage.history_index)
        notes = (
            [_DERIVED_PERIODS]
            if (self.is_forecast or isinstance(settings, StudySettings)) and coverage.periods["derived"].any()
            else []
        )
        studies = self.studies(data, index_date, settings)
        return [one._replace(study=replace(one.study, notes=[*one.study.notes, *notes])) for one in studies]
