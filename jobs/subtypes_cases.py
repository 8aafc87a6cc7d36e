"""The cases of several diseases: encoded once, and brought to the driver in batches that it can hold."""

import logging
from collections.abc import Iterator

import pyarrow.compute as pc
from pyspark.sql import functions as F

from phevec.analytics.subtypes import population
from phevec.analytics.subtypes.cases import Cases, Disease
from phevec.analytics.subtypes.settings import SubtypeSettings
from phevec.analytics.tasks.source import Source
from phevec.driver import collect
from phevec.jobs.subtypes_selection import Selection
from phevec.jobs.subtypes_vectors import case_vectors, unpacked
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
        self._source, self._encoder, self._selection, self._settings = source, model.encoder, selection, settings
        self.batches = list(self._batches())
        cases = population.with_landmarks(selection.onsets, landmark_years)
        vectors = case_vectors(model, cases, source.read(CODE_EVENT), source.read(PERSON), settings.follow_up_years)
        # In this order a batch reads only its own part of the files.
        in_order = vectors.repartition("phecode").sortWithinPartitions("phecode")
        self.frame = source.keep(in_order if len(self.batches) > 1 else vectors)

    def collected(self, batch: list[str]) -> Iterator[tuple[Disease, Cases]]:
        settings, encoder = self._settings, self._encoder
        chosen = self.frame.where(F.col("phecode").isin(batch))
        if any(self._selection.n_cases[phecode] > settings.max_cases for phecode in batch):
            chosen = population.sample(chosen, settings.max_cases, settings.seed)
        collected = collect(
            population.with_phecodes(chosen, *map(self._source.read, (PERSON, OBSERVATION_PERIOD, PERSON_PHECODE))),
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
