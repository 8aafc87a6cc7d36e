"""The body of `phevec subtypes`: encode the cases, analyse each disease, and stage the two tables."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.settings import AnalyticsSettings
from phevec.analytics.subtypes import population
from phevec.analytics.subtypes.analysis import Analysis, analyse
from phevec.analytics.subtypes.case_vectors import assignments
from phevec.analytics.subtypes.cases import Cases, Disease
from phevec.analytics.subtypes.encoded_cases import EncodedCases
from phevec.analytics.subtypes.explorer.section import Context, section
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.rows import result_row
from phevec.analytics.subtypes.selection import Selection
from phevec.analytics.subtypes.summary import Finding, finding_of, metrics_of, words_of
from phevec.jobs.evaluate import source_of
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import ModelVersion, Run
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.subtypes import SUBTYPE_ASSIGNMENT, SUBTYPE_RESULT

log = logging.getLogger(__name__)


@dataclass
class Work:
    """One run. `frozen` holds the stored subtypes to apply; the diseases without any are fitted."""

    site: AnalyticsSettings
    job: Publication
    version: ModelVersion
    model: Model
    selection: Selection
    frozen: Mapping[str, FrozenSubtypes]
    figures: Path | None
    run: Run
    fitted: dict[str, FrozenSubtypes] = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)

    def stage(self) -> dict[str, Finding]:
        """Encode once, then analyse the diseases in batches that the driver can hold."""
        log.info("Encoding the cases with %s", self.version.model_id)
        landmark_years = {phecode: self._landmark_years(phecode) for phecode in self.selection.n_cases}
        cases = EncodedCases(source_of(self.job), self.model, self.selection, landmark_years, self.site.subtypes)
        batches, encoded = cases.batches, cases.frame
        n_assigned = self.selection.n_cases
        if any(phecode.startswith(population.COHORT_PREFIX) for phecode in n_assigned):
            # Only a cohort's member can be without an event.
            n_assigned = {row["phecode"]: row["count"] for row in encoded.groupBy("phecode").count().collect()}
        results, assigned = [], []
        for batch in batches:
            analyses = [self._analyse(*found) for found in cases.collected(batch)]
            rows = pa.concat_tables(self._record(found, n_assigned.get(found.disease.phecode, 0)) for found in analyses)
            result = self.job.spark.createDataFrame(rows).coalesce(1)
            results.append(result if batch is batches[-1] else self.job.scratch(result))
            verdicts = self.job.spark.createDataFrame(
                rows.select(["analysis_id", "model_id", "build_id", "phecode", "verdict", "flagged"])
            )
            mixtures = {found.disease.phecode: found.mixture for found in analyses}
            assigned.append(
                assignments(encoded, mixtures, self.model.encoder.dimension).join(F.broadcast(verdicts), "phecode")
            )
        replace = {"model_id": [self.version.model_id], "phecode": list(self.findings)}
        self.job.stage(SUBTYPE_RESULT, reduce(DataFrame.unionByName, results), replace=replace)
        self.job.stage(SUBTYPE_ASSIGNMENT, reduce(DataFrame.unionByName, assigned), replace=replace)
        return self.findings

    def _landmark_years(self, phecode: str) -> int:
        return (self.frozen.get(phecode) or self.site.subtypes).landmark_years

    def _analyse(self, disease: Disease, cases: Cases) -> Analysis:
        site, frozen = self.site, self.frozen.get(disease.phecode)
        return analyse(disease, cases, self.selection.catalogue, site.subtypes, site.min_cell_size, frozen)

    def _record(self, analysis: Analysis, n_assigned: int) -> pa.Table:
        """Keep what outlasts the batch, and return the disease's row."""
        phecode, build, site = analysis.disease.phecode, self.job.build, self.site
        analysis_id = f"{self.job.job_id}-{self.version.model_id}-{phecode}"
        settings = site.subtypes.model_copy(update={"landmark_years": self._landmark_years(phecode)})
        frozen = self.frozen.get(phecode)
        if frozen is None:
            self.fitted[phecode] = analysis.frozen(analysis_id, build.phecode_map_hash, settings.landmark_years)
        context = Context(
            analysis_id=analysis_id,
            build_id=build.build_id,
            fitted_by=frozen.analysis_id if frozen else analysis_id,
            n_cases=self.selection.n_cases[phecode],
            n_assigned=n_assigned,
            settings=settings,
            min_cell_size=site.min_cell_size,
            synthetic=build.synthetic,
            years_accumulate=self.model.encoder.years_accumulate,
        )
        self.findings[phecode] = finding_of(analysis, site.min_cell_size)
        self.run.params(words_of(analysis))
        for name, value in metrics_of(analysis, site.min_cell_size).items():
            self.run.figure(name, value)
        facts = {
            name: getattr(context, name) for name in ("analysis_id", "build_id", "fitted_by", "n_cases", "n_assigned")
        }
        facts |= {
            "model_id": self.version.model_id,
            "analysed_at": self.job.started,
            "settings": settings.model_dump_json(),
            "page": section(analysis, context, self.figures),
            "page_cell_size": site.min_cell_size,
        }
        return result_row(analysis, facts)
