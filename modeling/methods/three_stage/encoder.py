"""The fitted model: a vector for each year from that year's codes alone, and their mean for the person."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch

from phevec.histories import Histories, offsets_of
from phevec.modeling.layers.weights import from_arrays, to_arrays
from phevec.modeling.method import Corpus, Encoder, Journal, Vectors
from phevec.modeling.methods.three_stage.network import Stages, YearHeads, new_pair_objective
from phevec.modeling.methods.three_stage.settings import DIMENSION, ThreeStageSettings, YearTransformerSettings
from phevec.modeling.methods.three_stage.years import PersonYears
from phevec.modeling.training.devices import best_device
from phevec.modeling.vocabulary import Vocabulary

_YEARS_PER_BATCH = 2048


class YearlyEncoder(Encoder):
    years_accumulate = False

    def __init__(self, stages: Stages, settings: YearTransformerSettings) -> None:
        self._stages, self._settings = stages.eval(), settings
        self._years = stages.years.objective.encoder

    @classmethod
    def restore(
        cls, vocabulary: Vocabulary, settings: YearTransformerSettings, arrays: Mapping[str, np.ndarray]
    ) -> Self:
        def build() -> Stages:
            years = YearHeads(settings.transformer, np.array(vocabulary.people))
            if isinstance(settings, ThreeStageSettings) and "pairs.bias" in arrays:
                return Stages(years, new_pair_objective(settings.siamese))
            return Stages(years)

        return cls(from_arrays(build, arrays), settings)

    @property
    def dimension(self) -> int:
        return DIMENSION

    def encode(self, histories: Histories) -> Vectors:
        return self.pool_years(histories, self.encode_years(histories))

    @torch.no_grad()
    def encode_years(self, histories: Histories) -> Vectors:
        sets, positions = PersonYears.of(histories).sets.distinct()
        vectors, pairs = self._years.vectors(*sets), self._stages.pairs
        if pairs is not None:
            vectors = torch.cat([pairs.projection(part) for part in vectors.split(_YEARS_PER_BATCH)])
        return vectors.numpy()[positions]

    def pool_years(self, histories: Histories, yearly: Vectors) -> Vectors:
        years = np.bincount(histories.years.person)
        sums = np.add.reduceat(yearly, offsets_of(years)[:-1], dtype=np.float64)
        return (sums / years[:, None]).astype(np.float32)

    def use_gpu(self, number: int) -> None:
        self._years.to(best_device(number))

    def token_vectors(self) -> np.ndarray:
        return self._years.embedding.weight.detach().numpy().copy()

    def report(self, corpus: Corpus, journal: Journal) -> None:
        # The stages' modules import the trainer, which encoding does without.
        from phevec.modeling.methods.three_stage.pair_stage import report_pairs
        from phevec.modeling.methods.three_stage.year_figures import report_years
        from phevec.modeling.methods.three_stage.year_stage import sample_years

        stages, settings, seed = self._stages, self._settings, self._settings.seed
        years = sample_years(corpus, "test", settings.test_years, seed)
        report_years(stages.years, years, settings.transformer.hidden_share, seed, journal)
        if stages.pairs is not None:
            several = sample_years(corpus, "test", settings.test_years, seed, min_years=2)
            report_pairs(stages.pairs, stages.years, several, seed, journal)

    def arrays(self) -> dict[str, np.ndarray]:
        return to_arrays(self._stages)
