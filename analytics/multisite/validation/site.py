"""The site at which a kit is made, validated or imported."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

import pyarrow as pa

from phevec.analytics.disclosure import Disclosure
from phevec.analytics.evaluation.settings import Question
from phevec.analytics.evaluation.tasks.study_data import StudyData
from phevec.analytics.multisite.kits.kit import Kit, KitDescription
from phevec.analytics.multisite.kits.studies import describe_cohorts
from phevec.analytics.multisite.validation.population import exact_digest, share_people, sketch_of
from phevec.analytics.settings import AnalyticsSettings
from phevec.histories import Histories
from phevec.modeling.serving.registry import Registry
from phevec.modeling.settings import MlflowSettings
from phevec.settings import Settings
from phevec.warehouse.hashing import define_xxhash64
from phevec.warehouse.history_batches import history_batches
from phevec.warehouse.manifest import Build
from phevec.warehouse.publish import Publication
from phevec.warehouse.tables.build import CODE_EVENT, PERSON, outside

log = logging.getLogger(__name__)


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

    def describe_kit(self, model_id: str, questions: Iterable[Question] = ()) -> KitDescription:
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
            cohorts=describe_cohorts(self.data, (number for one in questions for number in one.cohorts)),
        )

    def made(self, kit: Kit) -> bool:
        """Whether the kit's model was trained on this site's people, however the site has changed since.

        Any one sign is enough, since an own kit that passed for external would be scored on training people.
        """
        if {kit.model.build.build_id, *kit.model.ancestors} & {self.build.build_id, *self.earlier_builds}:
            return True
        theirs, own = kit.description, self.describe_kit(kit.description.model_id)
        if theirs.population == own.population or _was_trained_in(self.settings.mlflow, kit):
            return True
        if theirs.population_sketch and own.population_sketch:
            return share_people(theirs.population_sketch, own.population_sketch)
        if kit.reference and kit.reference.about.resembles(self.name, self.disclosure.people(self.n_people)):
            log.warning(
                "The kit is from a site of this name and size, so it counts as this site's own. If it is not, give "
                "this site another name in the setting multisite.site_name."
            )
            return True
        return False

    def sample(self, ignored: Sequence[str], *, test_only: bool = False) -> Histories | None:
        """A seeded sample of people, in random order. None if none of them has a code outside `ignored`."""
        db, everyone = self.data.db, self.data.read(PERSON)
        define_xxhash64(db)
        drawn = db.sql(
            "SELECT *, xxhash64(person_id) AS draw FROM {people} ORDER BY draw, person_id LIMIT {size}",
            people=everyone.filter("split = 'test'") if test_only else everyone,
            size=self.settings.multisite.sample_people,
        )
        batches = list(history_batches(db, self.data.read(CODE_EVENT).filter(outside(ignored)), drawn))
        return Histories.from_arrow(pa.Table.from_batches(batches).sort_by("draw")) if batches else None


def _was_trained_in(store: MlflowSettings, kit: Kit) -> bool:
    """Whether the store has a model trained on the kit's build. An import's run records no build."""
    if store.tracking_uri is None and not Path(store.folder).exists():
        return False
    registry = Registry(store)
    builds = (registry.params(version).get("data.build_id") for version in registry.versions(kit.model.method))
    return kit.model.build.build_id in builds
