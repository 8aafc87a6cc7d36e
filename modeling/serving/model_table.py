"""What every job does that publishes a model's results: check the model's split, and list the model."""

from collections.abc import Mapping

import pyarrow as pa

from phevec.errors import InputError, SettingsError
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import CHAMPION, ModelVersion, Registry
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Kind, Result
from phevec.warehouse.tables.embeddings import MODEL


def is_fit_for(model: Model, build: Build) -> bool:
    return model.is_foreign or model.build.split.holds_out(build.split)


def require_unseen_test_people(model_id: str, model: Model, build: Build) -> None:
    if is_fit_for(model, build):
        return
    then, now = model.build.split, build.split
    same_salt = then.salt == now.salt
    cause = f"when split.test was {then.test:g}, and it is now {now.test:g}" if same_salt else "with another split.salt"
    if then.list_digest != now.list_digest:
        cause = "under other subject_splits than the MEDS dataset now gives"
    raise InputError(
        f"{model_id} was fitted on people who are now test people, which would flatter it: it was trained {cause}. "
        "Put the [split] settings back and build, or run `phevec build`, `phevec train` and `phevec promote`."
    )


def result_of(kind: Kind, version: ModelVersion, model: Model, build: Build) -> Result:
    """The start of a result's entry in the manifest. A model that does not fit the build's split gives none."""
    require_unseen_test_people(version.model_id, model, build)
    return Result(kind=kind, model_id=version.model_id, split=None if model.is_foreign else model.build.split)


def require_same_model(job: Publication, version: ModelVersion) -> None:
    query = "FROM {model} WHERE model_id = {model_id} AND run_id <> {run_id}"
    if job.warehouse.has(MODEL) and len(job.db.sql(query, model_id=version.model_id, run_id=version.run_id)):
        raise SettingsError(
            f"The warehouse holds results of another model called {version.model_id}, from another MLflow store. "
            "Point the [mlflow] settings at that store, or use a new warehouse."
        )


def stage_models(job: Publication, registry: Registry, models: Mapping[ModelVersion, Model]) -> None:
    """Add `models` to the table, and bring every row's alias up to date."""
    listed = job.db.read(MODEL).to_arrow_table().to_pylist() if job.warehouse.has(MODEL) else []
    rows = {row["model_id"]: row for row in listed}
    for version, model in models.items():
        if job.manifest.is_external(version.model_id):
            continue
        require_same_model(job, version)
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
    champions = {row["method"]: model_id for model_id, row in rows.items() if row["alias"] == CHAMPION}
    job.manifest = job.manifest.changed(champions=champions)
    job.stage(MODEL, pa.Table.from_pylist(list(rows.values())))
