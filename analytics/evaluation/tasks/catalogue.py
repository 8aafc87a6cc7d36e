"""Every task, by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date

from phevec.analytics.evaluation.settings import EvaluateSettings
from phevec.analytics.evaluation.tasks.index_date import Coverage
from phevec.analytics.evaluation.tasks.onset import prepare_onset
from phevec.analytics.evaluation.tasks.outcomes import prepare_outcomes
from phevec.analytics.evaluation.tasks.phenotyping import prepare_phenotyping
from phevec.analytics.evaluation.tasks.source import Prepared, Source
from phevec.analytics.evaluation.tasks.state import prepare_state
from phevec.errors import SettingsError

_DERIVED = (
    "The CDM has no observation periods, so only people with a later event count as followed. "
    "They are the sicker ones, and risks will be too high for the rest."
)


@dataclass(frozen=True)
class Task:
    name: str
    studies: Callable[[Source, date, EvaluateSettings], list[Prepared]]
    is_forecast: bool
    reads_visits_and_deaths: bool = False
    """Whether some of its outcomes can be followed after the diagnoses end."""

    def prepare(self, source: Source, index_date: date | None, settings: EvaluateSettings) -> list[Prepared]:
        """The task's studies, at the given index date or the default one."""
        coverage = Coverage.read(source)
        if self.is_forecast:
            others = (source.visits, source.deaths) if self.reads_visits_and_deaths else ()
            index_date = coverage.forecast_index(index_date, [other for other in others if other])
        else:
            index_date = coverage.history_index(index_date)
        studies = self.studies(source, index_date, settings)
        if self.is_forecast and coverage.periods_are_derived:
            return [one._replace(study=replace(one.study, notes=[*one.study.notes, _DERIVED])) for one in studies]
        return studies


TASKS = {
    task.name: task
    for task in (
        Task("onset", prepare_onset, is_forecast=True),
        Task("phenotyping", prepare_phenotyping, is_forecast=False),
        Task("state", prepare_state, is_forecast=False),
        Task("outcomes", prepare_outcomes, is_forecast=True, reads_visits_and_deaths=True),
    )
}


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise SettingsError(f"There is no task {name!r}. Choose from {', '.join(TASKS)}.")
    return TASKS[name]
