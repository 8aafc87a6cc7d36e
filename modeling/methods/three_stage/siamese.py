"""A projection of yearly vectors, trained on pairs of them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from phevec.modeling.layers.dense import dense
from phevec.modeling.layers.perceptron import perceptron


class ProjectionHead(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.layers = perceptron([width, hidden, width])
        self.centre = nn.Buffer(torch.zeros(width))

    def forward(self, vectors: Tensor) -> Tensor:
        return dense(vectors, *self.layers).float() - self.centre


class PairBatch(NamedTuple):
    """Pairs are pairs by 2 by width, and labels are 0 or 1."""

    same_pairs: Tensor
    same_labels: Tensor
    next_pairs: Tensor
    next_labels: Tensor


class SiameseObjective(nn.Module):
    def __init__(self, width: int, hidden: int, next_year_hidden: Sequence[int]) -> None:
        super().__init__()
        self.projection = ProjectionHead(width, hidden)
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.bias = nn.Parameter(torch.tensor(2.0))
        self.next_year_head = perceptron([2 * width, *next_year_hidden, 1])

    def same_person(self, pairs: Tensor) -> Tensor:
        """Logits that fall with the squared distance, so that a person's years lie close together."""
        first, second = self.projection(pairs).unbind(dim=1)
        return self.bias - self.log_scale.exp() * (first - second).square().sum(dim=1)

    def next_year(self, pairs: Tensor) -> Tensor:
        """Logits that the second year is the one after the first, in the same person."""
        return self.next_year_head(self.projection.layers(pairs).flatten(start_dim=1)).squeeze(dim=1).float()

    def forward(self, batch: PairBatch) -> Tensor:
        """The loss. A batch may have no pairs for the next-year head."""
        loss = F.binary_cross_entropy_with_logits(self.same_person(batch.same_pairs), batch.same_labels)
        if len(batch.next_labels):
            loss = loss + F.binary_cross_entropy_with_logits(self.next_year(batch.next_pairs), batch.next_labels)
        return loss
