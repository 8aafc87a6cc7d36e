"""`phevec evaluate`: compare models with counts and demographics."""

from collections.abc import Sequence

from phevec.analytics.evaluation.analysis import Evaluated, Evaluation
from phevec.analytics.evaluation.tasks.catalogue import task_named
from phevec.dates import DateLike, as_date
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike

ARGUMENTS: dict[str, dict] = {
    "task": {"help": "what to predict, such as onset, phenotyping, outcomes or state; or similarity"},
    "--model": {"dest": "models", "action": "append"},
    "--index-date": {},
}
SIMILARITY = "similarity"


def evaluate(
    site: SiteLike = "site.toml", task: str = "onset", *, models: Sequence[str] = (), index_date: DateLike | None = None
) -> Evaluated:
    """Fit and test a probe for every target and model. `models` defaults to the champion of the default method.

    The task `similarity` fits nothing. It asks how much a patient's nearest neighbours have in common with them.
    """
    index_date = as_date(index_date, "index_date")
    chosen, context = None if task == SIMILARITY else task_named(task, [SIMILARITY]), Context(site)
    with context.publishing("evaluate") as job:
        if chosen is None:
            from phevec.analytics.evaluation.similarity.analysis import evaluate_similarity

            return evaluate_similarity(job, context.site, context.registry, models or [context.site.method], index_date)
        evaluation = Evaluation(job, context.site, context.registry)
        evaluation.stage(chosen, models or [context.site.method], index_date)
        job.publish()
        return evaluation.finish()
