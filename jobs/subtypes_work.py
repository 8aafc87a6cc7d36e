"""The body of `phevec subtypes`: encode the cases, analyse each disease, and stage the two tables."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.subtypes import population
from phevec.analytics.subtypes.analysis import Analysis, analyse
from phevec.analytics.subtypes.cases import Cases
from phevec.analytics.subtypes.explorer.section import Context, section
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.rows import result_row
from phevec.analytics.subtypes.summary import Finding, finding_of, metrics_of, words_of
from phevec.driver import collect
from phevec.jobs.site import Site
from phevec.jobs.subtypes_selection import Selection
from phevec.jobs.subtypes_vectors import assignments, case_vectors, unpacked
from phevec.modeling.model import Model
from phevec.modeling.registry import ModelVersion, Run
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, PERSON, PERSON_PHECODE
from phevec.warehouse.tables.subtypes import SUBTYPE_ASSIGNMENT, SUBTYPE_RESULT

log = logging.getLogger(__name__)

_CASES_PER_BATCH = 50_000
_DISEASES_PER_BATCH = 100


@dataclass
class Work:
    """One run. `frozen` holds the stored subtypes to apply; the diseases without any are fitted."""

    site: Site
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
        batches, vectors = list(self._batches()), self._encode()
        # In this order a batch reads only its own part of the files.
        in_order = vectors.repartition("phecode").sortWithinPartitions("phecode")
        encoded = self.job.scratch(in_order if len(batches) > 1 else vectors)
        n_assigned = self.selection.n_cases
        if any(phecode.startswith(population.COHORT_PREFIX) for phecode in n_assigned):
            # Only a cohort's member can be without an event.
            n_assigned = {row["phecode"]: row["count"] for row in encoded.groupBy("phecode").count().collect()}
        results, assigned = [], []
        for batch in batches:
            analyses = list(self._analyse(encoded, batch))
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

    def _encode(self) -> DataFrame:
        log.info("Encoding the cases with %s", self.version.model_id)
        landmark_years = {phecode: self._landmark_years(phecode) for phecode in self.selection.n_cases}
        cases = population.with_landmarks(self.selection.onsets, landmark_years)
        events, people = (self.job.warehouse.read(self.job.spark, table) for table in (CODE_EVENT, PERSON))
        return case_vectors(self.model, cases, events, people, self.site.subtypes.follow_up_years)

    def _landmark_years(self, phecode: str) -> int:
        return (self.frozen.get(phecode) or self.site.subtypes).landmark_years

    def _batches(self) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for phecode, n_cases in self.selection.n_cases.items():
            batch.append(phecode)
            size += min(n_cases, self.site.subtypes.max_cases)
            if size >= _CASES_PER_BATCH or len(batch) == _DISEASES_PER_BATCH:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _analyse(self, encoded: DataFrame, batch: list[str]) -> Iterator[Analysis]:
        settings, encoder, catalogue = self.site.subtypes, self.model.encoder, self.selection.catalogue
        chosen = encoded.where(F.col("phecode").isin(batch))
        if any(self.selection.n_cases[phecode] > settings.max_cases for phecode in batch):
            chosen = population.sample(chosen, settings.max_cases, settings.seed)
        tables = (
            self.job.warehouse.read(self.job.spark, table) for table in (PERSON, OBSERVATION_PERIOD, PERSON_PHECODE)
        )
        collected = collect(
            population.with_phecodes(chosen, *tables),
            limit=_CASES_PER_BATCH + settings.max_cases,
            what="cases in one batch",
            remedy="Lower the setting subtypes.max_cases.",
        )
        for phecode in batch:
            disease = self.selection.diseases[phecode]
            log.info("Analysing %s, %s", phecode, disease.name)
            rows = collected.filter(pc.field("phecode") == phecode).sort_by("person_id")
            vectors, later = (
                unpacked(rows[name], encoder.dimension, not encoder.is_sparse) for name in ("vector", "later_vector")
            )
            cases = Cases.from_arrow(rows, vectors, later, settings.death_grace_days)
            yield analyse(disease, cases, catalogue, settings, self.site.min_cell_size, self.frozen.get(phecode))

    def _record(self, analysis: Analysis, n_assigned: int) -> pa.Table:
        """Keep what outlasts the batch, and return the disease's row."""
        phecode, build, site = analysis.disease.phecode, self.job.warehouse.build, self.site
        analysis_id = f"{self.job.job_id}-{phecode}"
        settings = site.subtypes.model_copy(update={"landmark_years": self._landmark_years(phecode)})
        frozen = self.frozen.get(phecode)
        if frozen is None:
            self.fitted[phecode] = FrozenSubtypes.of(
                analysis.mixture,
                phecode=phecode,
                analysis_id=analysis_id,
                phecode_map_hash=build.phecode_map_hash,
                landmark_years=settings.landmark_years,
                verdict=analysis.verdict,
                labels=analysis.profiles["label"].tolist(),
                evidence=analysis.evidence,
            )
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
