"""`phevec subtypes`: find subtypes within diseases, describe them, and write the explorer."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.subtypes import frozen as stored
from phevec.analytics.subtypes import population
from phevec.analytics.subtypes.analysis import Analysis, analyse
from phevec.analytics.subtypes.cases import Cases
from phevec.analytics.subtypes.diseases import disease_of
from phevec.analytics.subtypes.explorer.page import INDEX_COLUMNS, explorer
from phevec.analytics.subtypes.explorer.section import Context, section
from phevec.analytics.subtypes.frozen import FrozenSubtypes
from phevec.analytics.subtypes.rows import result_row
from phevec.analytics.subtypes.summary import Finding, finding_of, metrics_of
from phevec.driver import collect
from phevec.errors import InputError, NotReady, SettingsError
from phevec.jobs.model_table import stage_models
from phevec.jobs.site import Site, SiteLike, load_site
from phevec.jobs.subtypes_selection import Request, Selection, select
from phevec.jobs.subtypes_vectors import assignments, case_vectors, unpacked
from phevec.modeling.model import Model
from phevec.modeling.registry import ModelVersion, Registry, Run
from phevec.spark import session
from phevec.warehouse.publish import Publication, publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, PERSON, PERSON_PHECODE
from phevec.warehouse.tables.subtypes import SUBTYPE_ASSIGNMENT, SUBTYPE_RESULT

log = logging.getLogger(__name__)

_CASES_PER_BATCH = 50_000
_DISEASES_PER_BATCH = 100
_LISTED = 10


@dataclass(frozen=True)
class Subtyped:
    model_id: str
    findings: dict[str, Finding]
    """By phecode."""
    explorer: Path | str
    """A path, or a URL where the warehouse is in an object store."""
    figures: Path | None
    synthetic: bool

    def __str__(self) -> str:
        lines = [f"Subtypes with {self.model_id}{', on synthetic data' if self.synthetic else ''}:"]
        if len(self.findings) <= _LISTED:
            lines += [str(finding) for finding in self.findings.values()]
        else:
            verdicts = [finding.verdict.outcome for finding in self.findings.values()]
            lines += [f"  {verdict}: {verdicts.count(verdict):,} diseases" for verdict in sorted(set(verdicts))]
        if self.figures:
            lines.append(f"Figures: {self.figures}")
        return "\n".join([*lines, f"Explorer: {self.explorer}"])


def subtypes(
    site: SiteLike = "site.toml",
    phecodes: Sequence[str] = (),
    *,
    model: str | None = None,
    cohort: int | None = None,
    every: bool = False,
    assign: bool = False,
    figures: str | Path | None = None,
) -> Subtyped:
    """Analyse `phecodes`, given by code or name, a cohort, or `every` phecode with enough cases.

    `assign` gives today's cases the subtypes stored with the model. `figures` is a folder for SVG and PNG files.
    """
    request = Request([phecodes] if isinstance(phecodes, str) else list(map(str, phecodes)), cohort, every)
    site = load_site(site)
    warehouse = Warehouse(site.warehouse)
    warehouse.require_build()
    registry = Registry(site.mlflow)
    version = registry.resolve(model or site.method)
    loaded = registry.load(version)
    folder = None if figures is None else _figure_folder(figures)
    available = _stored_phecodes(registry, version) if assign else None
    with session(site.spark) as spark, publication(spark, warehouse, "subtypes") as job:
        warehouse.require_unedited([PERSON, CODE_EVENT, PERSON_PHECODE])
        selection = select(spark, warehouse, request, site.subtypes.min_cases, available)
        frozen = {code: _load(registry, version, loaded, code, warehouse) for code in selection.n_cases if assign}
        stage_models(job, registry, {version: loaded})
        params = {"model_id": version.model_id, "build_id": warehouse.build.build_id, "job_id": job.job_id}
        with registry.run("subtypes", params | {"assign": assign} | site.subtypes.model_dump(mode="json")) as run:
            work = _Work(site, job, version, loaded, selection, frozen, folder, run)
            findings = work.stage()
            job.publish()
            # Only now, so that the mixtures of a job that failed validation replace none.
            for phecode, fitted in work.fitted.items():
                registry.attach(version, f"{stored.FOLDER}/{stored.file_name(phecode)}", fitted.to_bytes())
        page = _write_explorer(job, version, site.min_cell_size, first=next(iter(findings)))
    return Subtyped(version.model_id, findings, page, folder, warehouse.build.synthetic)


@dataclass
class _Work:
    site: Site
    job: Publication
    version: ModelVersion
    model: Model
    selection: Selection
    frozen: Mapping[str, FrozenSubtypes]
    figures: Path | None
    run: Run

    def __post_init__(self) -> None:
        self.fitted: dict[str, FrozenSubtypes] = {}
        self.findings: dict[str, Finding] = {}

    def stage(self) -> dict[str, Finding]:
        """Encode once, then analyse the diseases in batches that the driver can hold."""
        encoded = self.job.scratch(self._encode())
        n_assigned = self.selection.n_cases
        if any(phecode.startswith(population.COHORT_PREFIX) for phecode in n_assigned):
            # Only a cohort's member can be without an event.
            n_assigned = {row["phecode"]: row["count"] for row in encoded.groupBy("phecode").count().collect()}
        results, assigned = [], []
        for batch in self._batches():
            analyses = list(self._analyse(encoded, batch))
            rows = pa.concat_tables(self._record(found, n_assigned.get(found.disease.phecode, 0)) for found in analyses)
            results.append(self.job.spark.createDataFrame(rows).coalesce(1))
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
            disease = disease_of(phecode, catalogue)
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
        self.findings[phecode] = finding = finding_of(analysis, site.min_cell_size)
        if len(self.selection.n_cases) <= _LISTED:
            self.run.note(str(finding))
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


def _figure_folder(place: str | Path) -> Path:
    folder = Path(place).expanduser().resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"Figures cannot be saved in {folder}: {error.strerror}. Name another folder.") from None
    return folder


def _stored_phecodes(registry: Registry, version: ModelVersion) -> list[str]:
    names = registry.attachments(version, stored.FOLDER)
    if not names:
        raise NotReady(f"No subtypes are stored with {version.model_id}. Run `phevec subtypes` without --assign first.")
    return sorted(map(stored.phecode_of, names))


def _load(
    registry: Registry, version: ModelVersion, model: Model, phecode: str, warehouse: Warehouse
) -> FrozenSubtypes:
    content = registry.attachment(version, f"{stored.FOLDER}/{stored.file_name(phecode)}")
    if content is None:
        raise NotReady(f"No subtypes of {phecode} are stored with {version.model_id}. Run it without --assign first.")
    frozen = FrozenSubtypes.from_bytes(content, phecode, model.encoder.dimension)
    if frozen.phecode_map_hash != warehouse.build.phecode_map_hash:
        raise InputError(
            f"The subtypes of {phecode} were fitted with another phecode map than this build's. "
            "Run it without --assign to fit them again."
        )
    return frozen


def _write_explorer(job: Publication, version: ModelVersion, min_cell_size: int, first: str) -> Path | str:
    warehouse = job.warehouse
    results = warehouse.read(job.spark, SUBTYPE_RESULT).where(F.col("model_id") == version.model_id)
    rows = results.select(*INDEX_COLUMNS).toArrow().to_pylist()
    file = warehouse.location / "reports" / f"subtypes-{version.method}-{version.version}.html"
    file.write(explorer(rows, first, version.model_id, warehouse.build, min_cell_size).encode())
    return str(file) if "://" in str(file) else Path(file.path)
