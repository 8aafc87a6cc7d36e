"""The site at which a kit is made, validated or imported."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import Self

import pyarrow as pa

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.multisite.kits.kit import KitDescription
from phevec.analytics.multisite.validation.population import exact_digest, sketch_of
from phevec.analytics.settings import AnalyticsSettings
from phevec.histories import Histories
from phevec.settings import Settings
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.history_batches import history_batches
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT, PERSON


@dataclass(frozen=True)
class ValidationSite:
    name: str
    settings: AnalyticsSettings
    cdm: Settings
    """The site's [cdm], which says whether drugs and measurements are read."""
    data: StudyData
    build: Build
    earlier_builds: Sequence[str] = ()

    @classmethod
    def of(cls, job: Publication, settings: AnalyticsSettings, cdm: Settings) -> Self:
        name = settings.multisite.site_name or PurePosixPath(settings.warehouse).parent.name[:60].strip() or "site"
        return cls(name, settings, cdm, StudyData.of(job), job.build, job.manifest.earlier_builds)

    @property
    def disclosure(self) -> Disclosure:
        return Disclosure(self.settings.min_cell_size)

    @cached_property
    def n_people(self) -> int:
        """Those with a code."""
        return len(self.data.read(CODE_EVENT).select("person_id").distinct())

    def describe_kit(self, model_id: str) -> KitDescription:
        settings, db, people = self.settings, self.data.db, self.data.read(PERSON)
        outcomes = settings.evaluate.outcomes.model_copy(update={"cohorts": ()})
        return KitDescription(
            site=self.name,
            model_id=model_id,
            phecodes=self.build.phecodes,
            phecode_map_hash=self.build.phecode_map_hash,
            min_cell_size=settings.min_cell_size,
            population=exact_digest(db, people),
            population_sketch=sketch_of(db, people),
            evaluate=settings.evaluate.model_copy(update={"outcomes": outcomes}),
            subtypes=settings.subtypes,
        )

    def sample(self, *, test_only: bool = False) -> Histories | None:
        """A seeded sample of people, in random order. None if none of them has a code."""
        db, everyone = self.data.db, self.data.read(PERSON)
        define_xxhash64(db)
        drawn = db.sql(
            "SELECT *, xxhash64(person_id) AS draw FROM {people} ORDER BY draw, person_id LIMIT {size}",
            people=everyone.filter("split = 'test'") if test_only else everyone,
            size=self.settings.multisite.sample_people,
        )
        batches = list(history_batches(db, self.data.read(CODE_EVENT), drawn))
        return Histories.from_arrow(pa.Table.from_batches(batches).sort_by("draw")) if batches else None
