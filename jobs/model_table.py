"""Keep the `model` table in step with the registry, for every job that publishes a model's results."""

from collections.abc import Mapping

import pyarrow as pa

from phevec.errors import SettingsError
from phevec.modeling.model import Model
from phevec.modeling.registry import ModelVersion, Registry
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.embeddings import MODEL


def stage_models(job: Publication, registry: Registry, models: Mapping[ModelVersion, Model]) -> None:
    """Add `models` to the table, and bring every row's alias up to date."""
    listed = job.warehouse.read(job.spark, MODEL).toArrow().to_pylist() if job.warehouse.has(MODEL) else []
    rows = {row["model_id"]: row for row in listed}
    for version, model in models.items():
        if rows.get(version.model_id, {}).get("run_id", version.run_id) != version.run_id:
            raise SettingsError(
                f"The warehouse holds results of another model called {version.model_id}, from another MLflow store. "
                "Point the [mlflow] settings at that store, or use a new warehouse."
            )
        rows[version.model_id] = {
            "model_id": version.model_id,
            "method": version.method,
            "version": version.version,
            "dimension": model.encoder.dimension,
            "tokens": model.vocabulary.kind,
            "run_id": version.run_id,
            "trained_build_id": model.build.build_id,
        }
    for model_id, row in rows.items():
        current = registry.find(model_id)
        row["alias"] = current.aliases[0] if current and current.aliases else None
    job.stage(MODEL, pa.Table.from_pylist(list(rows.values())))
