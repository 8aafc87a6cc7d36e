"""The stages that a fitted model keeps, built from its settings."""

import numpy as np
import torch
from torch import nn

from phevec.modeling.methods.three_stage.settings import DIMENSION, SiameseSettings, TransformerSettings
from phevec.modeling.methods.three_stage.siamese import SiameseObjective
from phevec.modeling.methods.three_stage.year_transformer import YearEncoder, YearObjective


class YearHeads(nn.Module):
    """The encoder, its heads, which of their tasks the data allowed, and the code frequencies for the baselines."""

    def __init__(self, settings: TransformerSettings, years_with_token: np.ndarray) -> None:
        super().__init__()
        size = len(years_with_token)
        encoder = YearEncoder(size, DIMENSION, settings.layers, settings.heads, settings.feed_forward, settings.dropout)
        self.objective = YearObjective(encoder, torch.from_numpy(years_with_token))
        # Frequencies are stored as ranks, because a model may be exported and exact counts may not.
        self.frequency = nn.Buffer(
            torch.from_numpy(np.argsort(np.argsort(years_with_token, kind="stable")) / size).float()
        )
        self.learned_hidden = nn.Buffer(torch.tensor(False))
        self.learned_next = nn.Buffer(torch.tensor(False))


class Stages(nn.Module):
    """Without `pairs`, the vectors are the transformer's. The heads are kept to measure the model at other sites."""

    def __init__(self, years: YearHeads, pairs: SiameseObjective | None = None) -> None:
        super().__init__()
        self.years = years
        self.pairs = pairs


def new_pair_objective(settings: SiameseSettings) -> SiameseObjective:
    return SiameseObjective(DIMENSION, settings.hidden, settings.next_year_hidden)
