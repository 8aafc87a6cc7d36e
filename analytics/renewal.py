"""Make stored risks and subtypes again, on the build of a job."""

import logging
from collections.abc import Callable
from functools import cache, partial

from phevec.analytics.evaluation.risks import CANNOT_RENEW, Scoring, in_scoring_order
from phevec.analytics.settings import AnalyticsSettings
from phevec.analytics.subtypes.explorer.page import write_explorer
from phevec.analytics.subtypes.run import SubtypeRun
from phevec.analytics.subtypes.selection import COHORT_PREFIX, Request
from phevec.modeling.serving.external import model_or_external
from phevec.modeling.serving.registry import LoadedModel, Registry
from phevec.warehouse.publish import Publication
from phevec.warehouse.results import Result
from phevec.warehouse.tables.evaluation import PREDICTION
from phevec.warehouse.tables.subtypes import ASSIGNMENTS

log = logging.getLogger(__name__)


class Renewal:
    """Of every stored risk and subtype. What cannot be renewed loses its rows, and stays listed."""

    def __init__(self, job: Publication, site: AnalyticsSettings, registry: Registry) -> None:
        self._job, self._site, self._registry = job, site, registry
        self._loaded: Callable[[str], LoadedModel] = cache(partial(model_or_external, job, registry))

    @property
    def is_owed(self) -> bool:
        """Whether any that is still wanted is out of date, or predates the build and so perhaps its settings."""
        manifest, build_id = self._job.manifest, self._job.build.build_id
        return any(one.build_id != build_id or not manifest.is_current(one) for one in self._still_wanted(self._stored))

    def stage(self) -> None:
        job, stored = self._job, self._stored
        job.manifest = job.manifest.with_results([*job.manifest.of_kind("vectors"), *map(Result.emptied, stored)])
        for table in (PREDICTION, *ASSIGNMENTS):
            job.drop(table)
        scoring = Scoring(job, self._registry)
        for result in self._still_wanted(stored):
            try:
                loaded = self._loaded(result.model_id)
                if result.kind == "risks":
                    scoring.renew(loaded, result)
                else:
                    request = Request(result.subjects, assign=True, pinned=result.fitted_by)
                    SubtypeRun(job, self._site, self._registry, loaded).stage(request)
            except CANNOT_RENEW as reason:
                log.warning("The %s of %s were not renewed. %s", result.kind, result.model_id, reason)

    def write_pages(self) -> None:
        """After the job has published. Also with nothing renewed, in case the last job was killed before its pages."""
        manifest = self._job.manifest
        opened = {one.model_id: one.subjects[0] for one in manifest.of_kind("subtypes") if manifest.is_current(one)}
        for model_id, first in opened.items():
            write_explorer(self._job, model_id, self._site.min_cell_size, first)

    @property
    def _stored(self) -> list[Result]:
        return [result for result in self._job.manifest.results if result.kind != "vectors" and result.is_scheduled]

    def _still_wanted(self, stored: list[Result]) -> list[Result]:
        """Not what a later champion has taken over, nor what rests on a cohort that has been replaced."""
        manifest, wanted = self._job.manifest, []
        for result in in_scoring_order(stored):
            for part in result.without(manifest.cohorts_replaced_since(result.job_id) | manifest.taken_over(result)):
                # Each cohort apart, since one that has lost every member stops its analysis.
                cohorts = [name for name in part.subjects if name.startswith(COHORT_PREFIX)]
                wanted += [*part.without(cohorts), *(one for name in cohorts for one in part.only([name]))]
        return wanted
