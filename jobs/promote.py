"""`phevec promote`: make a candidate the champion if it is no worse."""

from phevec.analytics.evaluation.succession import Promotion, Succession, candidate_named, stage_champion
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.registry import CHAMPION, PREVIOUS

ARGUMENTS: dict[str, dict] = {
    "model": {"nargs": "?", "metavar": "M", "help": "default: the latest version of the site's method"},
    "--force": {"action": "store_true", "help": "skip the comparison"},
}


def promote(site: SiteLike = "site.toml", model: str | None = None, *, force: bool = False) -> Promotion:
    """Make a candidate the champion if it is no worse on the same validation people.

    A method's bare name means its latest version here. `force` skips the comparison.
    """
    context = Context(site)
    site, registry = context.site, context.registry
    candidate = candidate_named(registry, model or site.method)
    champion = registry.find(candidate.method)
    moves = champion is None or champion.version != candidate.version
    reason = "No comparison was made." if moves else "There is no other candidate."
    with context.publishing("promote") as job:
        succession = Succession(job, site, registry, candidate)
        rival = champion if moves and not force else None
        if rival:
            accepted, reason = succession.compare(rival)
            if not accepted:
                return Promotion(rival.model_id, False, reason)
        succession.stage(champion, with_probes=rival is not None)
        job.publish()
    with context.publishing("promote") as job:
        if moves:
            if champion:
                registry.set_alias(champion, PREVIOUS)
            registry.set_alias(candidate, CHAMPION)
        stale = stage_champion(job, site, registry, candidate)
        job.publish()
    return Promotion(candidate.model_id, moves, reason, stale)
