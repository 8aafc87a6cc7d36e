"""`phevec embed`: write a model's embedding tables."""

from dataclasses import dataclass

from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.registry import CHAMPION
from phevec.modeling.serving.vectors import stage_vectors

ARGUMENTS = {"--model": {}}


@dataclass(frozen=True)
class Embedded:
    model_id: str
    rows: dict[str, int]
    """Rows written, by table."""
    served: bool
    """Whether the views show this model."""

    def __str__(self) -> str:
        prefix = "" if self.served else "all_"
        lines = [f"Embedded with {self.model_id}:", *(f"  {prefix}{name}: {n:,} rows" for name, n in self.rows.items())]
        if not self.served:
            lines.append("The views without all_ show the champion of the default method, which this is not.")
        return "\n".join(lines)


def embed(site: SiteLike = "site.toml", model: str | None = None) -> Embedded:
    """Write code, person-year and person vectors. `model` defaults to the champion of the default method."""
    context = Context(site)
    site, warehouse, registry, (version, loaded) = (
        context.site,
        context.warehouse,
        context.registry,
        context.model(model),
    )
    served = version.method == site.method and CHAMPION in version.aliases
    with context.publishing("embed") as job:
        staged = stage_vectors(job, registry, {version: loaded}, reuse=False)[version.model_id]
        rows = {table.name: frame.count() for table, frame in staged.frames.items()}
        if served:
            job.serve(version.model_id)
        job.publish()
    return Embedded(version.model_id, rows, warehouse.manifest.served_model == version.model_id)
