"""The fitted model: a vector for each year from that year's codes alone, and their mean for the person."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import nn

from phevec.histories import Histories, offsets_of
from phevec.modeling.method import Encoder, Vectors
from phevec.modeling.methods.three_stage.settings import DIMENSION, ThreeStageSettings, YearTransformerSettings
from phevec.modeling.methods.three_stage.year_stage import new_year_encoder
from phevec.modeling.methods.three_stage.years import PersonYears
from phevec.modeling.networks.siamese import Projection
from phevec.modeling.networks.weights import from_arrays, to_arrays
from phevec.modeling.networks.year_transformer import YearEncoder
from phevec.modeling.vocabulary import Vocabulary

_YEARS_PER_BATCH = 2048


class Stages(nn.Module):
    """Without a projection, the vectors are the transformer's."""

    def __init__(self, years: YearEncoder, projection: Projection | None = None) -> None:
        super().__init__()
        self.years = years
        self.projection = projection or nn.Identity()


class YearlyEncoder(Encoder):
    years_accumulate = False

    def __init__(self, stages: Stages) -> None:
        self._stages = stages.eval()

    @classmethod
    def restore(
        cls, vocabulary: Vocabulary, settings: YearTransformerSettings, arrays: Mapping[str, np.ndarray]
    ) -> Self:
        def build() -> Stages:
            projection = None
            if isinstance(settings, ThreeStageSettings) and "projection.centre" in arrays:
                projection = Projection(DIMENSION, settings.siamese.hidden)
            return Stages(new_year_encoder(len(vocabulary), settings.transformer), projection)

        return cls(from_arrays(build, arrays))

    @property
    def dimension(self) -> int:
        return DIMENSION

    def encode(self, histories: Histories) -> Vectors:
        return self.pool_years(histories, self.encode_years(histories))

    @torch.no_grad()
    def encode_years(self, histories: Histories) -> Vectors:
        vectors = self._stages.years.vectors(*PersonYears.of(histories).sets)
        return torch.cat([self._stages.projection(part) for part in vectors.split(_YEARS_PER_BATCH)]).numpy()

    def pool_years(self, histories: Histories, yearly: Vectors) -> Vectors:
        years = np.bincount(histories.years.person)
        sums = np.add.reduceat(yearly, offsets_of(years)[:-1], dtype=np.float64)
        return (sums / years[:, None]).astype(np.float32)

    def token_vectors(self) -> np.ndarray:
        return self._stages.years.embedding.weight.detach().numpy().copy()

    def arrays(self) -> dict[str, np.ndarray]:
        return to_arrays(self._stages)
