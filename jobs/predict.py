"""`phevec predict`: write everyone's risks from the probes that an evaluation kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from phevec.analytics.evaluation.kept_probes import kept_probes
from phevec.analytics.evaluation.risks import Scoring
from phevec.errors import NotReady
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.evaluation import PREDICTION

ARGUMENTS = {
    "task": {"choices": ["onset", "outcomes", "phenotyping", "phenotyping-hidden"]},
    "--model": {},
    "--target": {"dest": "targets", "action": "append", "metavar": "T", "help": "default: every target"},
    "--index-date": {},
    "--withdraw": {"action": "store_true", "help": "remove these risks, so that refresh stops scoring them"},
}


@dataclass(frozen=True)
class Predicted:
    model_id: str
    index_date: date | None
    """None where the risks were withdrawn."""
    targets: tuple[str, ...]
    rows: int
    follows_data: bool = False

    def __str__(self) -> str:
        if self.index_date is None:
            return f"Withdrew the risks of {len(self.targets):,} targets from {self.model_id}."
        return (
            f"Wrote {self.rows:,} risks of {len(self.targets):,} targets at {self.index_date}, "
            f"from {self.model_id}, to the view prediction. "
            + ("`refresh` moves that date with the data." if self.follows_data else "`refresh` keeps to that date.")
        )


def predict(
    site: SiteLike = "site.toml",
    task: str = "onset",
    *,
    model: str | None = None,
    targets: Sequence[str] = (),
    index_date: date | None = None,
    withdraw: bool = False,
) -> Predicted:
    """Score everyone at risk, on the executors. By default: every target that has a probe, at the end of the data.

    `refresh` keeps these risks current until they are withdrawn.
    """
    context = Context(site)
    registry, (version, loaded) = context.registry, context.model(model)
    if not withdraw:
        kept_probes(registry, version, task, targets)
    with context.publishing("predict") as job:
        if withdraw:
            predicted = Predicted(
                version.model_id, None, _withdraw(job, version.model_id, task, targets, index_date), 0
            )
        else:
            probes = kept_probes(registry, version, task)
            risks, rows = Scoring(job, registry).stage(version, loaded, probes, targets, index_date)
            predicted = Predicted(version.model_id, risks.index_date, risks.subjects, rows.count(), risks.follows_data)
        job.publish()
    return predicted


def _withdraw(
    job: Publication, model_id: str, task: str, targets: Sequence[str], index_date: date | None
) -> tuple[str, ...]:
    kept, gone = [], []
    for result in job.manifest.results:
        # Earlier versions' too, which would otherwise be owed again.
        is_own = model_id in (result.model_id, job.manifest.successor_of(result))
        is_meant = is_own and result.task == task and index_date in (None, result.index_date)
        gone += result.only(targets or result.subjects) if is_meant else []
        kept += result.without(targets or result.subjects) if is_meant else [result]
    if not gone:
        raise NotReady(
            f"There are no such risks of {task} from {model_id}. `phevec status` lists those that there are."
        )
    for result in gone:
        job.drop(PREDICTION, result.scope)
    job.manifest = job.manifest.with_results(kept)
    return tuple(dict.fromkeys(target for result in gone for target in result.subjects))
