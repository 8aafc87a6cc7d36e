"""Give a cohort that is being stored the served model's vectors. It is stored whether or not that can be done."""

import logging

from phevec.errors import NotReady, SettingsError, SetupError
from phevec.failures import explain
from phevec.modeling.model import Model
from phevec.modeling.serving.entry_vectors import EntryVectors, drop_entries, stage_entries
from phevec.modeling.serving.model_table import require_same_model
from phevec.modeling.serving.registry import Registry
from phevec.modeling.settings import MlflowSettings
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.cohorts import COHORT

log = logging.getLogger(__name__)


def stage_vectors_at_entry(
    job: Publication, settings: MlflowSettings, cohort_id: int, *, may_encode: bool
) -> EntryVectors | None:
    """Unless it `may_encode`, it loads no model, and has vectors only if other cohorts had them at all its entries."""
    drop_entries(job, cohort_id)
    vectors = job.manifest.vectors_of(job.manifest.served_model or "")
    if vectors is None or not job.manifest.is_current(vectors):
        log.info("No current vectors are served. The cohort gets its own with the next `phevec embed` or refresh.")
        return None

    def load() -> Model:
        if not may_encode:
            raise NotReady("It was stored with --no-encode.")
        registry = Registry(settings.model_copy(update={"wait_seconds": 0}))
        require_same_model(job, version := registry.resolve(vectors.model_id))
        return registry.load(version)

    try:
        return stage_entries(job, vectors.model_id, load, [cohort_id], job.staged(COHORT))
    except (SetupError, NotReady, SettingsError, ModuleNotFoundError) as error:
        reason = explain(error)[1]
        log.warning("The cohort has no vectors at entry until `phevec refresh` or `phevec embed`. %s", reason)
        return None
