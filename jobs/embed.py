"""`phevec embed`: write one model's vectors for the published build."""

import logging
from dataclasses import dataclass

from pyspark.sql import functions as F

from phevec.history_rows import history_rows
from phevec.jobs.model_table import stage_models
from phevec.jobs.site import SiteLike, load_site
from phevec.modeling.embedding_tables import code_vectors, person_vectors, year_vectors
from phevec.modeling.registry import CHAMPION, Registry
from phevec.modeling.scoring import encode
from phevec.spark import session
from phevec.warehouse.publish import publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import embeddings as tables
from phevec.warehouse.tables.build import CODE_EVENT, PERSON

log = logging.getLogger(__name__)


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
    site = load_site(site)
    warehouse = Warehouse(site.warehouse)
    warehouse.require_build()
    registry = Registry(site.mlflow)
    version = registry.resolve(model or site.method)
    loaded = registry.load(version)
    served = version.method == site.method and CHAMPION in version.aliases
    with session(site.spark) as spark, publication(spark, warehouse, "embed") as job:
        warehouse.require_unedited([PERSON, CODE_EVENT])
        stage_models(job, registry, {version: loaded})
        log.info("Encoding with %s", version.model_id)
        histories = history_rows(warehouse.read(spark, CODE_EVENT), warehouse.read(spark, PERSON))
        encoded = job.scratch(encode(loaded, histories, "both"))
        sparse = loaded.encoder.is_sparse
        outputs = {
            tables.PERSON_FEATURE if sparse else tables.PERSON_EMBEDDING: person_vectors(loaded, encoded),
            tables.PERSON_YEAR_FEATURE if sparse else tables.PERSON_YEAR_EMBEDDING: year_vectors(loaded, encoded),
        }
        if (codes := code_vectors(loaded)) is not None:
            outputs[tables.CODE_EMBEDDING] = spark.createDataFrame(codes).coalesce(1)
        origin = {"model_id": F.lit(version.model_id), "build_id": F.lit(warehouse.build.build_id)}
        rows = {
            table.name: job.stage(table, frame.withColumns(origin), replace={"model_id": [version.model_id]}).count()
            for table, frame in outputs.items()
        }
        job.publish(served_model=version.model_id if served else None)
    return Embedded(version.model_id, rows, warehouse.manifest.served_model == version.model_id)
