"""The site at which a kit is made or opened."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from pyspark.sql import functions as F

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.tasks.source import Source
from phevec.analytics.multisite.kit import Description, Kit
from phevec.analytics.multisite.population_sketch import sketch_of
from phevec.driver import collect
from phevec.etl.phecodes.maps import load_map
from phevec.histories import Histories
from phevec.history_rows import history_rows
from phevec.jobs.build import build
from phevec.jobs.site import Site
from phevec.warehouse.manifest import Build
from phevec.warehouse.store import Warehouse
from phevec.warehouse.tables.build import CODE_EVENT, PERSON


@dataclass(frozen=True)
class Host:
    site: Site
    name: str
    source: Source
    build: Build

    @property
    def release(self) -> Disclosure:
        return Disclosure(self.site.min_cell_size)

    @cached_property
    def population(self) -> str:
        digest = self.source.read(PERSON).agg(F.bit_xor(F.xxhash64("person_id", "birth_date"))).collect()[0][0]
        return hashlib.sha256(str(digest).encode()).hexdigest()[:16]

    @cached_property
    def population_sketch(self) -> str:
        return sketch_of(self.source.read(PERSON))

    def describe(self, model_id: str) -> Description:
        outcomes = self.site.evaluate.outcomes.model_copy(update={"cohorts": ()})
        return Description(
            site=self.name,
            model_id=model_id,
            phecodes=self.build.phecodes,
            phecode_map_hash=self.build.phecode_map_hash,
            min_cell_size=self.site.min_cell_size,
            population=self.population,
            population_sketch=self.population_sketch,
            evaluate=self.site.evaluate.model_copy(update={"outcomes": outcomes}),
            subtypes=self.site.subtypes,
        )

    def count_people(self) -> int:
        return self.source.read(CODE_EVENT).select("person_id").distinct().count()

    def sample(self, *, test_only: bool = False) -> Histories:
        """A seeded sample of people, in random order."""
        size, everyone = self.site.multisite.sample_people, self.source.read(PERSON)
        people = everyone.where(F.col("split") == "test") if test_only else everyone
        drawn = people.orderBy(F.xxhash64("person_id"), "person_id").limit(size)
        events = self.source.read(CODE_EVENT).join(F.broadcast(drawn), "person_id", "left_semi")
        rows = history_rows(events, drawn).withColumn("draw", F.xxhash64("person_id"))
        remedy = "Lower the setting multisite.sample_people."
        return Histories.from_arrow(collect(rows, limit=size, what="histories", remedy=remedy).sort_by("draw"))


def name_of(site: Site) -> str:
    return site.multisite.site_name or PurePosixPath(site.warehouse).parent.name[:60].strip() or "site"


def built_for(kit: Kit, site: Site) -> Warehouse:
    """The site's warehouse, built now if it has no build yet, in the kit's edition. Another map is refused first."""
    if Warehouse(site.warehouse).manifest.build is None:
        site = site.model_copy(update={"phecodes": site.phecodes.keeping(kit.description.phecode_map_hash)})
        own = load_map(site.phecodes, site.cdm.icd10)
        kit.require_map(own.name, own.hash)
        kit.require_events(site.cdm, ())
        build(site)
    warehouse = Warehouse(site.warehouse)
    kit.require_map(warehouse.build.phecodes, warehouse.build.phecode_map_hash)
    return warehouse
