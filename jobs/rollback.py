"""`phevec rollback`: bring back the champion that the last promotion replaced."""

from phevec.analytics.evaluation.succession import Promotion, Succession, stage_champion
from phevec.errors import NotReady
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.registry import CHAMPION, PREVIOUS

ARGUMENTS: dict[str, dict] = {"method": {"nargs": "?", "metavar": "METHOD", "help": "default: the site's method"}}


def rollback(site: SiteLike = "site.toml", method: str | None = None) -> Promotion:
    """Bring back the champion that the last promotion replaced."""
    context = Context(site)
    site, registry = context.site, context.registry
    name = method or site.method
    previous = registry.find(f"{name}@{PREVIOUS}")
    if previous is None:
        raise NotReady(
            f"{name} has no previous champion. `phevec promote {name}/VERSION --force` brings back any version."
        )
    with context.publishing("promote") as job:
        Succession(job, site, registry, previous).stage(registry.find(name))
        job.publish()
    with context.publishing("promote") as job:
        registry.set_alias(previous, CHAMPION)
        stale = stage_champion(job, site, registry, previous)
        job.publish()
    # Last, so that a killed rollback can be repeated, and a finished one never swaps the two back.
    registry.remove_alias(name, PREVIOUS)
    return Promotion(previous.model_id, True, "Rolled back.", stale)
