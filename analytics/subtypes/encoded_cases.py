"""The cases of several diseases: encoded once, and brought to the driver in batches that it can hold."""

import logging
from collections.abc import Iterator

import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from phevec.analytics.evaluation.tasks.source import Source
from phevec.analytics.subtypes import population
from phevec.analytics.subtypes.case_vectors import case_vectors, unpacked
from phevec.analytics.subtypes.cases import Cases, Disease
from phevec.analytics.subtypes.selection import Selection
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.driver import collect
from phevec.modeling.model import Model
from phevec.warehouse.tables.build import CODE_EVENT, OBSERVATION_PERIOD, PERSON, PERSON_PHECODE

log = logging.getLogger(__name__)

_CASES_PER_BATCH = 50_000
_DISEASES_PER_BATCH = 100


class EncodedCases:
    def __init__(
        self,
        source: Source,
        model: Model,
        selection: Selection,
        landmark_years: dict[str, int],
        settings: SubtypeSettings,
    ) -> None:
        self._encoder, self._selection, self._settings = model.encoder, selection, settings
        self.batches = list(self._batches())
        cases = population.with_landmarks(selection.onsets, landmark_years)
        vectors = case_vectors(model, cases, source.read(CODE_EVENT), source.read(PERSON), settings.follow_up_years)
        is_batched = len(self.batches) > 1
        self.frame = chosen = source.keep(_by_phecode(vectors) if is_batched else vectors)
        if max(selection.n_cases.values()) > settings.max_cases:
            chosen = population.sample(chosen, settings.max_cases, settings.seed)
        chosen = population.with_phecodes(chosen, *map(source.read, (PERSON, OBSERVATION_PERIOD, PERSON_PHECODE)))
        # Joined once, since each of hundreds of batches would otherwise read everyone's phecodes.
        self._chosen = source.keep(_by_phecode(chosen)) if is_batched else chosen

    def collected(self, batch: list[str]) -> Iterator[tuple[Disease, Cases]]:
        settings, encoder = self._settings, self._encoder
        collected = collect(
            self._chosen.where(F.col("phecode").isin(batch)),
            limit=_CASES_PER_BATCH + settings.max_cases,
            what="cases in one batch",
            remedy="Lower the setting subtypes.max_cases.",
        )
        for phecode in batch:
            disease = self._selection.diseases[phecode]
            log.info("Analysing %s, %s", phecode, disease.name)
            rows = collected.filter(pc.field("phecode") == phecode).sort_by("person_id")
            vectors, later = (
                unpacked(rows[name], encoder.dimension, not encoder.is_sparse) for name in ("vector", "later_vector")
            )
            yield disease, Cases.from_arrow(rows, vectors, later, settings.death_grace_days)

    def _batches(self) -> Iterator[list[str]]:
        batch: list[str] = []
        size = 0
        for phecode, n_cases in self._selection.n_cases.items():
            batch.append(phecode)
            size += min(n_cases, self._settings.max_cases)
            if size >= _CASES_PER_BATCH or len(batch) == _DISEASES_PER_BATCH:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def _by_phecode(cases: DataFrame) -> DataFrame:
    """In this order a batch reads only its own part of the files."""
    return cases.repartition("phecode").sortWithinPartitions("phecode")
