"""Make stored risks and subtypes again, on the build of a job."""

import logging
from collections.abc import Callable
from functools import cache

from phevec.analytics.evaluation.risks import CANNOT_RENEW, Scoring, in_scoring_order
from phevec.analytics.settings import AnalyticsSettings
from phevec.analytics.subtypes.explorer.page import write_explorer
from phevec.analytics.subtypes.population import COHORT_PREFIX
from phevec.analytics.subtypes.run import SubtypeRun
from phevec.analytics.subtypes.selection import Request
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import LoadedModel, ModelVersion, Registry
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Result
from phevec.warehouse.tables.evaluation import PREDICTION
from phevec.warehouse.tables.subtypes import SUBTYPE_ASSIGNMENT

log = logging.getLogger(__name__)


class Renewal:
    """Of every stored risk and subtype. What cannot be renewed loses its rows, and stays listed."""

    def __init__(self, job: Publication, site: AnalyticsSettings, registry: Registry) -> None:
        self._job, self._site, self._registry = job, site, registry
        self._load: Callable[[ModelVersion], Model] = cache(registry.load)
        self._subtyped: dict[ModelVersion, str] = {}

    @property
    def is_owed(self) -> bool:
        """Whether any that is still wanted is out of date."""
        stale = self._job.manifest.stale
        return bool(self._still_wanted([one for one in stale if one.kind != "vectors" and one.is_scheduled]))

    def stage(self) -> None:
        job = self._job
        stored = [result for result in job.manifest.results if result.kind != "vectors" and result.is_scheduled]
        job.manifest = job.manifest.with_results([*job.manifest.of_kind("vectors"), *map(Result.emptied, stored)])
        job.drop(PREDICTION)
        job.drop(SUBTYPE_ASSIGNMENT)
        scoring = Scoring(job, self._registry)
        for result in self._still_wanted(stored):
            try:
                version = self._registry.resolve(result.model_id)
                if result.kind == "risks":
                    scoring.renew(LoadedModel(version, self._load(version)), result)
                else:
                    self._assign(version, result)
            except CANNOT_RENEW as reason:
                log.warning("The %s of %s were not renewed. %s", result.kind, result.model_id, reason)

    def write_pages(self) -> None:
        """After the job has published."""
        for version, first in self._subtyped.items():
            write_explorer(self._job, version.model_id, self._site.min_cell_size, first)

    def _still_wanted(self, stored: list[Result]) -> list[Result]:
        """Not what a later champion has taken over, nor what rests on a cohort that has been replaced."""
        manifest, wanted = self._job.manifest, []
        for result in in_scoring_order(stored):
            for part in result.without(manifest.cohorts_replaced_since(result.job_id) | manifest.taken_over(result)):
                # Each cohort apart, since one that has lost every member stops its analysis.
                cohorts = [name for name in part.subjects if name.startswith(COHORT_PREFIX)]
                wanted += [*part.without(cohorts), *(one for name in cohorts for one in part.only([name]))]
        return wanted

    def _assign(self, version: ModelVersion, result: Result) -> None:
        run = SubtypeRun(self._job, self._site, self._registry, LoadedModel(version, self._load(version)))
        run.stage(Request(result.subjects, assign=True, pinned=result.fitted_by))
        self._subtyped[version] = result.subjects[0]
