"""`phevec study`: predict outcomes in a cohort, from each person's own index date."""

from collections.abc import Sequence

from phevec.analytics.evaluation.analysis import Evaluated
from phevec.analytics.evaluation.studies.check import Checked, StudyCheck
from phevec.analytics.evaluation.studies.question import (
    QUESTION_OPTIONS,
    known_study,
    model_of,
    question_from,
    require_study_name,
)
from phevec.analytics.evaluation.studies.run import StudyRun
from phevec.dates import DateLike, as_date
from phevec.errors import SettingsError
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike

ARGUMENTS: dict[str, dict] = {
    "name": {"metavar": "NAME", "help": "what to call it; alone, it runs that study again"},
    "--target": {"type": "int", "metavar": "ID", "help": "the cohort whose entries are the index dates"},
    "--outcome": {
        "dest": "outcomes",
        "action": "append",
        "metavar": "O",
        "help": "such as death, cohort:2 or phecode:433",
    },
    "--days": {"type": "int", "action": "append", "metavar": "N", "help": "a horizon; default: 365"},
    "--model": {"dest": "models", "action": "append"},
    "--washout-days": {"type": "int", "metavar": "N", "help": "prior observation that an entry needs; default: 0"},
    "--start-day": {"type": "int", "metavar": "N", "help": "the first day at risk after entry; default: 1"},
    "--keep-earlier-outcomes": {"action": "store_true", "help": "keep people who had an outcome before entry"},
    "--first-entry": {"action": "store_true", "help": "use only each person's first entry"},
    "--test-after": {
        "type": "date",
        "metavar": "DATE",
        "help": "fit on records up to this day, and test on later entries",
    },
    "--check": {"action": "store_true", "help": "test the frozen study on people who have entered since"},
    "--recalibrate": {"action": "store_true", "help": "check it, and fit its risks to those people"},
}


def study(
    site: SiteLike,
    name: str,
    *,
    target: int | None = None,
    outcomes: Sequence[str] | None = None,
    days: Sequence[int] | int | None = None,
    models: Sequence[str] = (),
    washout_days: int | None = None,
    start_day: int | None = None,
    keep_earlier_outcomes: bool | None = None,
    first_entry: bool | None = None,
    test_after: DateLike | None = None,
    check: bool = False,
    recalibrate: bool = False,
) -> Evaluated | Checked:
    """Fit and test absolute risks for the models and three baselines, or `check` a study that was fitted.

    Without a `target`, the other arguments change the question that was last asked under this name.
    """
    test_after = as_date(test_after, "test_after")
    question = {key: value for key, value in locals().items() if key in QUESTION_OPTIONS and value is not None}
    require_study_name(name)
    if (check or recalibrate) and (question or len(models) > 1):
        raise SettingsError("A check tests a study as it was fitted. Give only its name, and at most one --model.")
    context = Context(site)
    with context.publishing("study") as job:
        if check or recalibrate:
            loaded = model_of(job, context.registry, name, *models, default=context.site.method)
            checking = StudyCheck(job, context.site, context.registry, loaded, name)
            checked = checking.stage(recalibrate=recalibrate)
            job.publish()
            checking.keep()
            return checked
        asked = question_from(name, question, known_study(job, context.registry, name))
        run = StudyRun(job, context.site, context.registry, asked)
        run.stage_study(models or [context.site.method])
        job.publish()
        return run.finish()
