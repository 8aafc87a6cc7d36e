"""`phevec promote` and `phevec rollback`: change a method's champion, and the views with it."""

from collections.abc import Callable
from dataclasses import dataclass

from phevec.errors import NotReady, Unsupported
from phevec.jobs.evaluate import evaluate
from phevec.jobs.model_table import stage_models
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.jobs.vectors import stage_vectors
from phevec.modeling.methods import METHODS
from phevec.modeling.registry import CHAMPION, PREVIOUS, ModelVersion, Registry
from phevec.spark import session
from phevec.warehouse.publish import publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT, PERSON


@dataclass(frozen=True)
class Promotion:
    champion: str
    """The method's champion now."""
    moved: bool
    reason: str

    def __str__(self) -> str:
        return f"{self.reason}\n{self.champion} {'is now' if self.moved else 'stays'} the champion."


def promote(site: SiteLike = "site.toml", model: str | None = None, *, force: bool = False) -> Promotion:
    """Make a candidate the champion if it is no worse on the same test people.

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
        _serve(site, registry, candidate, lambda: None)
        return Promotion(candidate.model_id, False, "There is no other candidate.")
    reason = "No comparison was made."
    if champion is not None and not force:
        accepted, reason = _compare(site, candidate, champion)
        if not accepted:
            return Promotion(champion.model_id, False, reason)

    def move_aliases() -> None:
        if champion is not None:
            registry.set_alias(champion, PREVIOUS)
        registry.set_alias(candidate, CHAMPION)

    _serve(site, registry, candidate, move_aliases)
    return Promotion(candidate.model_id, True, reason)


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
    _serve(site, registry, previous, lambda: registry.set_alias(previous, CHAMPION))
    # Last, so that a killed rollback can be repeated, and a finished one never swaps the two back.
    registry.remove_alias(name, PREVIOUS)
    return Promotion(previous.model_id, True, "Rolled back.")


def _compare(site: Site, candidate: ModelVersion, champion: ModelVersion) -> tuple[bool, str]:
    try:
        evaluated = evaluate(site, site.promote.task, models=[candidate.model_id, champion.model_id])
    except Unsupported as reason:
        raise Unsupported(f"{reason} Compare on another task (setting promote.task), or use --force.") from None
    value, lower, upper = evaluated.difference(candidate.model_id, champion.model_id)
    return value >= -site.promote.tolerance, (
        f"Mean {site.promote.task} AUROC of {candidate.model_id} less that of {champion.model_id}: "
        f"{value:+.4f} (95% interval {lower:+.4f} to {upper:+.4f})."
    )


def _serve(site: Site, registry: Registry, version: ModelVersion, move_aliases: Callable[[], None]) -> None:
    """Vectors first, then the alias, then the views: whichever step a kill falls after, the views are complete."""
    warehouse = Warehouse(site.warehouse)
    with session(site.spark) as spark:
        with publication(spark, warehouse, "promote") as job:
            build_id = warehouse.build.build_id
            if warehouse.manifest.embedded.get(version.model_id) != build_id:
                warehouse.require_unedited([PERSON, CODE_EVENT])
                stage_vectors(job, registry, {version: registry.load(version)}, build_id, reuse=True)
                job.publish(embedded=warehouse.manifest.embedded | {version.model_id: build_id})
        with publication(spark, warehouse, "promote") as job:
            move_aliases()
            stage_models(job, registry, {})
            job.publish(served_model=version.model_id if version.method == site.method else None)
