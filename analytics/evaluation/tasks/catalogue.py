"""Every task, by name."""

from collections.abc import Sequence

from phevec.analytics.evaluation.tasks.onset import ONSET
from phevec.analytics.evaluation.tasks.outcomes import OUTCOMES
from phevec.analytics.evaluation.tasks.phenotyping import PHENOTYPING
from phevec.analytics.evaluation.tasks.state import STATE
from phevec.analytics.evaluation.tasks.task import ScoringRule, Task
from phevec.errors import SettingsError

TASKS = [
    ONSET,
    PHENOTYPING,
    OUTCOMES,
    STATE,
]


def task_named(name: str, others: Sequence[str] = ()) -> Task:
    """`others` are further names that the caller takes."""
    tasks = {task.name: task for task in TASKS}
    if name not in tasks:
        raise SettingsError(f"There is no task {name!r}. Choose from {', '.join([*tasks, *others])}.")
    return tasks[name]


def task_forms() -> dict[str, Task]:
    """The tasks and their hidden forms, by the name that a study, its probes and its rows carry."""
    return {form.name: form for task in TASKS for form in task.forms}


def scored_tasks() -> dict[str, Task]:
    """Those of `task_forms` whose probes give risks."""
    return {name: form for name, form in task_forms().items() if form.to_score}


def scoring_rule(name: str) -> ScoringRule:
    form = task_forms().get(name)
    if form is None or form.to_score is None:
        raise SettingsError(f"There are no risks for the task {name!r}. Choose from {', '.join(scored_tasks())}.")
    return form.to_score


def task_that_fits(form: str) -> Task:
    """The task whose evaluation fits the probes of this form."""
    return task_named(form.removesuffix("-hidden"))
