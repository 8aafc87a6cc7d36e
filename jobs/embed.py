"""`phevec embed`: write one model's vectors for the published build."""

from dataclasses import dataclass

from phevec.jobs.opened import open_model
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.registry import CHAMPION
from phevec.modeling.serving.vectors import stage_vectors
from phevec.spark import session
from phevec.warehouse.publish import publication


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
    site, warehouse, registry, version, loaded = open_model(site, model)
    served = version.method == site.method and CHAMPION in version.aliases
    with session(site.spark) as spark, publication(spark, warehouse, "embed") as job:
        staged = stage_vectors(job, registry, {version: loaded}, reuse=False)[version.model_id]
        rows = {table.name: frame.count() for table, frame in staged.frames.items()}
        if served:
            job.serve(version.model_id)
        job.publish()
    return Embedded(version.model_id, rows, warehouse.manifest.served_model == version.model_id)
