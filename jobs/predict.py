"""`phevec predict`: write everyone's risks from the probes that an evaluation or a study kept."""

from collections.abc import Sequence

from phevec.analytics.evaluation.kept_probes import kept_probes
from phevec.analytics.evaluation.risks import Predicted, Scoring, withdraw_risks
from phevec.analytics.evaluation.studies.question import model_of
from phevec.analytics.evaluation.tasks.catalogue import form_named
from phevec.dates import DateLike, as_date
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike

ARGUMENTS: dict[str, dict] = {
    "task": {"help": "whose probes to use, such as onset, outcomes, phenotyping-hidden or a study's name"},
    "--model": {},
    "--target": {"dest": "targets", "action": "append", "metavar": "T", "help": "default: every target"},
    "--index-date": {},
    "--withdraw": {"action": "store_true", "help": "remove these risks, so that refresh stops scoring them"},
}


def predict(
    site: SiteLike = "site.toml",
    task: str = "onset",
    *,
    model: str | None = None,
    targets: Sequence[str] = (),
    index_date: DateLike | None = None,
    withdraw: bool = False,
) -> Predicted:
    """Score everyone at risk. By default: every target that has a probe, at the end of the data.

    `refresh` keeps these risks current until they are withdrawn.
    """
    index_date = as_date(index_date, "index_date")
    context = Context(site)
    with context.publishing("predict") as job:
        loaded = model_of(job, context.registry, form_named(task).name, model, default=context.site.method)
        if withdraw:
            predicted = withdraw_risks(job, loaded.model_id, task, targets, index_date)
        else:
            probes = kept_probes(context.registry, loaded.version, task, targets)
            predicted = Scoring(job, context.registry).stage(loaded, probes, targets, index_date)
        job.publish()
    return predicted
