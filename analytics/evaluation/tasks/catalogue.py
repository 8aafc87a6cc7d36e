"""Every task, by name."""

import re
from collections.abc import Sequence
from dataclasses import replace

from phevec.analytics.evaluation.tasks.cohort_study import STUDY
from phevec.analytics.evaluation.tasks.onset import ONSET
from phevec.analytics.evaluation.tasks.outcomes import OUTCOMES
from phevec.analytics.evaluation.tasks.phenotyping import PHENOTYPING
from phevec.analytics.evaluation.tasks.state import STATE
from phevec.analytics.evaluation.tasks.task import ScoringRule, Task
from phevec.errors import SettingsError

STUDY_NAME = r"[A-Za-z][A-Za-z0-9_-]{0,59}"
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


def form_named(name: str) -> Task:
    """One of `task_forms`, or else the study of that name."""
    if name in (forms := task_forms()):
        return forms[name]
    if not re.fullmatch(STUDY_NAME, name):
        raise SettingsError(
            f"{name!r} is no task, and cannot name a study. Use a letter and up to 59 more letters, digits, - or _."
        )
    return replace(STUDY, name=name, title=f"Study {name}")


def is_study(name: str) -> bool:
    return name not in task_forms()


def scoring_rule(name: str) -> ScoringRule:
    if (rule := form_named(name).to_score) is None:
        raise SettingsError(f"There are no risks for the task {name!r}. Choose from {', '.join(scored_tasks())}.")
    return rule


def task_that_fits(form: str) -> Task:
    """The task whose evaluation fits the probes of this form."""
    return form_named(form) if is_study(form) else task_named(form.removesuffix("-hidden"))
