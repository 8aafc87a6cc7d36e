"""`phevec rollback`: bring back the champion that the last promotion replaced."""

from phevec.errors import NotReady
from phevec.jobs.promote import Promotion, _serve
from phevec.jobs.site import SiteLike, load_site
from phevec.modeling.serving.registry import CHAMPION, PREVIOUS, Registry
from phevec.warehouse.store import Warehouse

ARGUMENTS = {"method": {"nargs": "?", "metavar": "METHOD", "help": "default: the site's method"}}


def rollback(site: SiteLike = "site.toml", method: str | None = None) -> Promotion:
    """Bring back the champion that the last promotion replaced."""
    site = load_site(site)
    Warehouse(site.warehouse).require_build()
    registry = Registry(site.mlflow)
    name = method or site.method
    previous = registry.find(f"{name}@{PREVIOUS}")
    if previous is None:
        raise NotReady(
            f"{name} has no previous champion. `phevec promote {name}/VERSION --force` brings back any version."
        )
    stale = _serve(site, registry, previous, registry.find(name), lambda: registry.set_alias(previous, CHAMPION))
    # Last, so that a killed rollback can be repeated, and a finished one never swaps the two back.
    registry.remove_alias(name, PREVIOUS)
    return Promotion(previous.model_id, True, "Rolled back.", stale)
