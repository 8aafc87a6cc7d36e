"""`phevec build`: turn the CDM into validated Delta tables."""

import logging
from dataclasses import dataclass, field, replace
from datetime import date

import pyarrow as pa
from pyspark.sql import functions as F

from phevec.errors import ValidationFailed
from phevec.etl.build import outcomes
from phevec.etl.build.code_names import code_names
from phevec.etl.build.extract import extract
from phevec.etl.build.findings import Findings, hidden, listing
from phevec.etl.build.measurements import Norms
from phevec.etl.build.people import split_of
from phevec.etl.build.tolerances import Audit, Baseline, continuity, plausibility, reading_of, require_usable_rows
from phevec.etl.phecodes.maps import PhecodeMap, load_categories
from phevec.etl.phecodes.site_map import map_notice, site_map
from phevec.etl.sources.reader import Cdm, open_cdm
from phevec.etl.synth import SOURCE_NAME
from phevec.jobs.context import Context
from phevec.jobs.site import Site, SiteLike
from phevec.warehouse.departures import stage_departures
from phevec.warehouse.erasure import share_forgotten
from phevec.warehouse.manifest import Build
from phevec.warehouse.out_of_date import OutOfDate, out_of_date, stale_listing
from phevec.warehouse.publish import Publication
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables import build as tables

ARGUMENTS = {"--as-of": {}}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Built:
    build: Build
    findings: Findings
    events_per_year: dict[int, int]
    min_cell_size: int
    departures: dict[int, int] = field(default_factory=dict)
    """By cohort, the members who have left the CDM."""
    stale: tuple[OutOfDate, ...] = ()
    map_notice: str = ""
    """What an earlier edition of the phecode map misses."""

    def as_published(self, warehouse: Warehouse) -> "Built":
        owed = tuple(stale for stale in out_of_date(warehouse.manifest) if stale.commands)
        return replace(self, build=warehouse.build, stale=owed)

    @property
    def n_people(self) -> int:
        return self.findings.audit["person"][outcomes.KEPT]

    @property
    def n_events(self) -> int:
        return sum(self.events_per_year.values())

    def __str__(self) -> str:
        people = f"{self.n_people:,} {'synthetic ' if self.build.synthetic else ''}people"
        years = {str(year): hidden(n, self.min_cell_size) for year, n in self.events_per_year.items()}
        return "\n\n".join(
            [
                f"Built {self.build.build_id}: {people}, {self.n_events:,} events, phecodes {self.build.phecodes}.",
                listing("Events per year", years),
                self.findings.text(self.min_cell_size),
                *(
                    f"Cohort {number} lost {n:,} of its members, who left the CDM."
                    for number, n in self.departures.items()
                ),
                *([self.map_notice] if self.map_notice else []),
                *([stale_listing(self.stale)] if self.stale else []),
            ]
        )


def build(site: SiteLike = "site.toml", *, as_of: date | None = None) -> Built:
    """Read the CDM and publish the build's tables. With `as_of`, nothing dated later is used."""
    context = Context(site, needs_build=False)
    site, warehouse = context.site, context.warehouse
    # A bad map or CDM is found before the warehouse is touched.
    before, groupings = warehouse.manifest.build, groupings_of(site, warehouse)
    with context.spark() as spark, open_cdm(spark, site.cdm) as cdm, context.publishing("build") as job:
        # The edition of the map follows the build, which recovery or another job may have moved on.
        groupings = groupings if warehouse.manifest.build == before else groupings_of(site, warehouse)
        built = stage_build(job, site, cdm, groupings, as_of)
        job.publish()
    return built.as_published(warehouse)


def stage_build(
    job: Publication, site: Site, cdm: Cdm, groupings: tuple[PhecodeMap, pa.Table], as_of: date | None
) -> Built:
    """Stage every table of a build, and make it the one that the rest of the job works on."""
    share_forgotten(site, job.warehouse)
    built = _stage(job, site, cdm, *groupings, as_of)
    job.adopt(built.build)
    return replace(built, departures=stage_departures(job))


def groupings_of(site: Site, warehouse: Warehouse) -> tuple[PhecodeMap, pa.Table]:
    """The phecode map and the site's own categories."""
    return site_map(site, warehouse.manifest.build), load_categories(site.phecodes, site.cdm.icd10)


def _stage(
    job: Publication, site: Site, cdm: Cdm, phecodes: PhecodeMap, categories: pa.Table, as_of: date | None
) -> Built:
    log.info("Reading %s", ", ".join(cdm.frames))
    found = extract(
        cdm,
        site.cdm,
        phecodes,
        job.scratch,
        as_of=as_of,
        forgotten=job.warehouse.forgotten,
        norms=_norms(job, site, as_of),
    )
    require_usable_rows(found.audit)
    _stage_audit(job, site, found.audit, as_of)

    log.info("Writing the tables")
    job.stage(tables.PERSON, found.people.withColumn("split", split_of(F.col("person_id"), site.split)))
    job.stage(tables.CODE_EVENT, found.digest.events)
    codes, is_synthetic = found.digest.codes, cdm.identity()[0] == SOURCE_NAME
    in_use = zip(codes["vocabulary_id"], codes["code"], strict=True)
    job.stage(tables.CODE_NAME, code_names(cdm, in_use, found.spellings, is_synthetic=is_synthetic))
    job.stage(tables.VISIT, found.visits)
    job.stage(tables.OBSERVATION_PERIOD, found.periods)
    job.stage(tables.PHECODE, phecodes.phecodes)
    job.stage(tables.CATEGORY_MAP, categories)
    job.stage(tables.PHECODE_MAP, found.links)
    job.stage(tables.PERSON_PHECODE, found.digest.person_phecodes)
    job.stage(tables.PERSON_YEAR_SEQUENCE, found.digest.year_sequences)
    job.stage(tables.CODE_WEEK, found.digest.code_weeks)
    if found.ranges is not None or job.warehouse.has(tables.MEASUREMENT_RANGE):
        job.stage(tables.MEASUREMENT_RANGE, pa.table({}) if found.ranges is None else found.ranges)

    record = Build(
        build_id=job.job_id,
        as_of=as_of,
        split=site.split,
        phecodes=phecodes.name,
        phecode_map_hash=phecodes.hash,
        synthetic=is_synthetic,
    )
    findings = Findings.of(found, categories, site.cdm, site.min_cell_size)
    notice = map_notice(site, record, codes)
    return Built(record, findings, found.digest.tally("year"), site.min_cell_size, map_notice=notice)


def _norms(job: Publication, site: Site, as_of: date | None) -> Norms:
    """Earlier ranges are kept, unless they saw people who no longer train, or days after `as_of`."""
    is_training, before = split_of(F.col("person_id"), site.split) == "train", job.warehouse.manifest.build
    holds = before and before.split == site.split and (before.as_of or date.max) <= (as_of or date.max)
    has_ranges = holds and site.cdm.measurements and job.warehouse.has(tables.MEASUREMENT_RANGE)
    return Norms(is_training, job.read(tables.MEASUREMENT_RANGE) if has_ranges else None)


def _stage_audit(job: Publication, site: Site, audit: Audit, as_of: date | None) -> None:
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
    rows = job.warehouse.read(job.spark, tables.SOURCE_AUDIT).collect()
    audit: dict[str, dict[str, int]] = {}
    for row in rows:
        audit.setdefault(row.source_table, {})[row.outcome] = row.n_rows
    return Baseline(audit, job.warehouse.build.as_of, rows[0].reading)
