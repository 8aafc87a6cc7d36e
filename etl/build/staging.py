"""Stage every table of a build in a publication."""

import logging
from datetime import date
from functools import partial

import pyarrow as pa
from pyspark.sql import functions as F

from phevec.code_spelling import UNITS
from phevec.errors import ValidationFailed
from phevec.etl.build.built import Built
from phevec.etl.build.chunks import Chunks
from phevec.etl.build.code_names import code_names
from phevec.etl.build.derived_tables import DerivedTables, numbered
from phevec.etl.build.extract import ABOUT_PEOPLE, extract
from phevec.etl.build.findings import CdmFindings
from phevec.etl.build.judging.passes import published_rows
from phevec.etl.build.measurements import RangeSource
from phevec.etl.build.splits import settled_splits
from phevec.etl.build.tolerances import Audit, Baseline, continuity, plausibility, reading_of, require_usable_rows
from phevec.etl.phecodes.maps import PhecodeMap, load_categories
from phevec.etl.phecodes.site_map import map_notice, site_map
from phevec.etl.settings import EtlSettings
from phevec.etl.sources.reader import Cdm
from phevec.etl.sources.tables import SYNTHETIC_SOURCE
from phevec.split import SplitSettings
from phevec.warehouse.database import Database, Relation
from phevec.warehouse.departures import stage_departures
from phevec.warehouse.erasure import share_forgotten
from phevec.warehouse.expectations import great_expectations
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication
from phevec.warehouse.scratch import Scratch
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import build as tables

log = logging.getLogger(__name__)


def groupings_of(site: EtlSettings, warehouse: Warehouse) -> tuple[PhecodeMap, pa.Table]:
    """The phecode map and the site's own categories."""
    return site_map(site, warehouse.manifest.build), load_categories(site.phecodes, site.cdm.icd10)


def preload() -> None:
    """Load the slowest library that every build needs."""
    great_expectations()


def restage_aggregates(job: Publication) -> None:
    """Stage code_week and code_name from the job's events, after people have left: a rare code can be one person's."""
    codes = job.db.keep(job.db.sql("SELECT DISTINCT vocabulary_id, code FROM {code_event}"))
    numbers = numbered(codes.fetchall())
    frames = {
        "person": job.read(tables.PERSON).select("person_id", "birth_date"),
        "code_event": job.read(tables.CODE_EVENT).select(*tables.CODE_EVENT.key),
    }
    read = partial(published_rows, pa.array(map(":".join, numbers), pa.string()))
    with Scratch(job.scratch_folder()) as scratch:
        derived = DerivedTables.of(Chunks.of(frames, scratch.keep), read, numbers, None, (), scratch.keep)
        _stage_code_weeks(job, derived)
    job.stage(tables.CODE_NAME, names_in_use(job.db, job.db.read(tables.CODE_NAME), codes.union(_units(job.db))))


def _stage_code_weeks(job: Publication, derived: DerivedTables) -> None:
    with Scratch(job.scratch_folder()) as scratch:
        scratch.keep(derived.code_week_files)
        job.stage_files([tables.CODE_WEEK], scratch.drained("name", "file"))


def _units(db: Database) -> Relation:
    """Those that are concepts, as codes."""
    query = "SELECT DISTINCT {units} AS vocabulary_id, unit AS code FROM {code_event} WHERE unit SIMILAR TO {concept}"
    return db.sql(query, units=UNITS, concept="[0-9]{4,}")


def names_in_use(db: Database, names: Relation, codes: Relation) -> Relation:
    """The rows of code_name for `codes` and the headings above them."""
    prefixes = "SELECT vocabulary_id, left(code, n) AS code FROM {codes}, generate_series(1, length(code)) AS t(n)"
    return db.sql(f"FROM {{names}} SEMI JOIN ({prefixes}) USING (vocabulary_id, code)", names=names, codes=codes)


def stage_build(
    job: Publication,
    site: EtlSettings,
    cdm: Cdm,
    groupings: tuple[PhecodeMap, pa.Table],
    as_of: date | None,
    inputs: str,
) -> Built:
    """Stage every table of a build, and make it the one that the rest of the job works on."""
    # The first use checks that Spark shares the warehouse. One that does not would write people to its own disks.
    _ = job.spark
    share_forgotten(site, job.warehouse)
    phecodes, categories = groupings
    log.info("Reading %s", ", ".join(cdm.frames))
    cdm, split = settled_splits(cdm, site.split)
    results = Scratch(job.scratch_folder())
    with Scratch(job.scratch_folder()) as scratch:
        found = extract(
            cdm,
            site.cdm,
            phecodes,
            as_of=as_of,
            forgotten=job.warehouse.forgotten,
            split=site.split,
            range_source=_range_source(job, site, split, as_of),
            keep=scratch.keep,
            keep_result=results.keep,
        )
    require_usable_rows(found.audit)
    _stage_audit(job, site, found.audit, as_of)

    log.info("Writing the tables")
    _stage_code_weeks(job, found.derived)
    job.stage_files(ABOUT_PEOPLE, results.drained("name", "file"))
    codes, is_synthetic = found.derived.codes, cdm.identity()[0] == SYNTHETIC_SOURCE
    in_use = [*zip(codes["vocabulary_id"], codes["code"], strict=True), *_units(job.db).fetchall()]
    job.stage(tables.CODE_NAME, code_names(cdm, in_use, found.coded.spellings, is_synthetic=is_synthetic))
    job.stage(tables.PHECODE, phecodes.phecodes)
    job.stage(tables.CATEGORY_MAP, categories)
    job.stage(tables.PHECODE_MAP, found.links)
    if found.ranges is not None or job.warehouse.has(tables.MEASUREMENT_RANGE):
        job.stage(tables.MEASUREMENT_RANGE, pa.table({}) if found.ranges is None else found.ranges)

    record = Build(
        build_id=job.job_id,
        as_of=as_of,
        split=split,
        phecodes=phecodes.name,
        phecode_map_hash=phecodes.hash,
        synthetic=is_synthetic,
        supplementary=tuple(name for name in site.cdm.supplementary if name in set(codes["vocabulary_id"])),
    )
    findings = CdmFindings.of(found, categories, site.cdm, site.min_cell_size)
    notice, years = map_notice(site, record, codes), found.derived.tally("year")
    job.adopt(record, inputs)
    return Built(record, findings, years, site.min_cell_size, stage_departures(job), map_notice=notice)


def _range_source(job: Publication, site: EtlSettings, split: SplitSettings, as_of: date | None) -> RangeSource:
    """Earlier ranges are kept, unless they saw people who no longer train, or days after `as_of`."""
    is_training, before = F.col("split") == "train", job.warehouse.manifest.build
    holds = before and before.split == split and (before.as_of or date.max) <= (as_of or date.max)
    has_ranges = holds and site.cdm.reads_measurements and job.warehouse.has(tables.MEASUREMENT_RANGE)
    return RangeSource(is_training, job.read(tables.MEASUREMENT_RANGE) if has_ranges else None)


def _stage_audit(job: Publication, site: EtlSettings, audit: Audit, as_of: date | None) -> None:
    tolerances = list(plausibility(audit, site.checks))
    if before := _baseline(job):
        tolerances += continuity(audit, as_of, site.cdm, before, site.checks)
    rows = [
        {"source_table": table, "outcome": outcome, "n_rows": n_rows, "reading": reading_of(site.cdm)}
        for table, counts in audit.items()
        for outcome, n_rows in counts.items()
    ]
    job.stage(tables.SOURCE_AUDIT, pa.Table.from_pylist(rows), rules=[tolerance.rule for tolerance in tolerances])
    if exceeded := [tolerance for tolerance in tolerances if not tolerance.holds(audit)]:
        # Publishing now records the failed expectations, and spares the rest of a long build.
        try:
            job.publish()
        except ValidationFailed:
            lines = [f"  {tolerance.explanation}" for tolerance in exceeded]
            closing = "The views are unchanged. The view validation_result has every check."
            raise ValidationFailed("\n".join(["The build was not published:", *lines, closing])) from None


def _baseline(job: Publication) -> Baseline | None:
    if job.warehouse.manifest.build is None or not job.warehouse.has(tables.SOURCE_AUDIT):
        return None
    rows = job.db.sql("SELECT source_table, outcome, n_rows, reading FROM {source_audit} ORDER BY ALL").fetchall()
    audit: dict[str, dict[str, int]] = {}
    for table, outcome, n_rows, _ in rows:
        audit.setdefault(table, {})[outcome] = n_rows
    return Baseline(audit, job.warehouse.build.as_of, rows[0][-1])
