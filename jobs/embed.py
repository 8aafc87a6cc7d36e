"""`phevec embed`: write a model's embedding tables."""

from phevec.jobs.context import Context
from phevec.jobs.site import SiteLike
from phevec.modeling.serving.embedding_tables import tables_of
from phevec.modeling.serving.entry_vectors import stage_missing_entries
from phevec.modeling.serving.registry import CHAMPION
from phevec.modeling.serving.vectors import Embedded, stage_vectors
from phevec.warehouse.tables.embeddings import CODE_EMBEDDING

ARGUMENTS: dict[str, dict] = {"--model": {}}


def embed(site: SiteLike = "site.toml", model: str | None = None) -> Embedded:
    """Write code, person-year and person vectors, and the served model's at the entries of stored cohorts.

    `model` defaults to the champion of the default method.
    """
    context = Context(site)
    version, loaded = context.model(model)
    with context.publishing("embed") as job:
        stage_vectors(job, context.registry, {version: loaded}, reuse=False)
        rows = {table.name: n for table in (*tables_of(loaded), CODE_EMBEDDING) if (n := len(job.staged(table)))}
        if version.method == context.site.method and CHAMPION in version.aliases:
            job.serve(version.model_id)
        is_served = job.manifest.served_model == version.model_id
        entries = stage_missing_entries(job, version.model_id, loaded) if is_served else None
        job.publish()
    return Embedded(version.model_id, rows, is_served, entries)
