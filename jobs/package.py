"""`phevec package`: register a model with its risks and subtypes, so that MLflow can score a patient."""

from collections.abc import Sequence

from phevec.analytics.serving.packing import Packaged, register_package
from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike

ARGUMENTS: dict[str, dict] = {
    "--model": {},
    "--task": {
        "dest": "tasks",
        "action": "append",
        "metavar": "T",
        "help": "a task or a study to give risks of; default: all that the model has",
    },
}


def package(site: SiteLike = "site.toml", *, model: str | None = None, tasks: Sequence[str] = ()) -> Packaged:
    """Add a version of `METHOD-scoring`, unless it has one with the same content.

    It holds the model, the probes and subtypes behind the warehouse's own, and the phecode map.
    """
    context = Context(site)
    named = [tasks] if isinstance(tasks, str) else list(tasks)
    return register_package(context.warehouse, context.registry, context.model(model), named)
