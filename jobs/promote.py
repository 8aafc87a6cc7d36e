"""`phevec promote`: make a candidate the champion if it is no worse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from phevec.analytics.evaluation.succession import Succession
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.modeling.methods import METHODS
from phevec.modeling.serving.model_table import stage_models
from phevec.modeling.serving.registry import CHAMPION, PREVIOUS, ModelVersion, Registry
from phevec.warehouse.out_of_date import OutOfDate, out_of_date, stale_listing
from phevec.warehouse.store import Warehouse

ARGUMENTS = {
    "model": {"nargs": "?", "metavar": "M", "help": "default: the latest version of the site's method"},
    "--force": {"action": "store_true", "help": "skip the comparison"},
}


@dataclass(frozen=True)
class Promotion:
    champion: str
    """The method's champion now."""
    moved: bool
    reason: str
    stale: tuple[OutOfDate, ...] = ()

    def __str__(self) -> str:
        verdict = f"{self.reason}\n{self.champion} {'is now' if self.moved else 'stays'} the champion."
        return "\n\n".join(filter(None, [verdict, stale_listing(self.stale)]))


def promote(site: SiteLike = "site.toml", model: str | None = None, *, force: bool = False) -> Promotion:
    """Make a candidate the champion if it is no worse on the same validation people.

    A method's bare name means its latest version here. `force` skips the comparison.
    """
    site = load_site(site)
    Warehouse(site.warehouse).require_build()
    registry = Registry(site.mlflow)
    reference = model or site.method
    versions = registry.versions(reference) if reference in METHODS else []
    candidate = versions[-1] if versions else registry.resolve(reference)
    champion = registry.find(candidate.method)
    if champion is not None and champion.version == candidate.version:
        stale = _serve(site, registry, candidate, None, lambda: None)
        return Promotion(candidate.model_id, False, "There is no other candidate.", stale)
    reason, compared = "No comparison was made.", []
    if champion is not None and not force:
        with Context(site).publishing("promote") as job:
            accepted, reason = Succession(job, site, registry, candidate).compare(champion)
        if not accepted:
            return Promotion(champion.model_id, False, reason)
        compared = [site.promote.task]

    def move_aliases() -> None:
        if champion is not None:
            registry.set_alias(champion, PREVIOUS)
        registry.set_alias(candidate, CHAMPION)

    return Promotion(
        candidate.model_id, True, reason, _serve(site, registry, candidate, champion, move_aliases, compared)
    )


def _serve(
    site: Site,
    registry: Registry,
    version: ModelVersion,
    outgoing: ModelVersion | None,
    move_aliases: Callable[[], None],
    tasks: Sequence[str] = (),
) -> tuple[OutOfDate, ...]:
    """Results first, then the alias, then the views: whichever step a kill falls after, the views are complete."""
    context = Context(site)
    warehouse = context.warehouse
    if True:
        with context.publishing("promote") as job:
            Succession(job, site, registry, version).stage(outgoing, tasks)
            job.publish()
        with context.publishing("promote") as job:
            move_aliases()
            stage_models(job, registry, {})
            if version.method == site.method:
                job.serve(version.model_id)
            job.publish()
    return tuple(one for one in out_of_date(warehouse.manifest) if one.result.model_id == version.model_id)
