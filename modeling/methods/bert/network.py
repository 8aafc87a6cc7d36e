"""The network of all three BERTs, over packed sequences."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from phevec.modeling.layers.dropout import Dropout
from phevec.modeling.layers.packing import Packing
from phevec.modeling.layers.transformer import PackedTransformer

MARKERS = CLS, SEP, MASK = range(3)
"""Each is numbered from the size of the vocabulary."""

# Lengths of the embeddings at the start. At equal lengths, up to seven kinds of context drown the code.
_TOKEN_NORM, _CONTEXT_NORM = 0.75, 0.25


class Sequences(NamedTuple):
    """People's slots, end to end. A slot holds a code or a marker."""

    token: Tensor
    context: Tensor
    """Slots by kinds of context: the row of each kind's table to add. Row 0 is for unknown, and adds nothing."""
    visit: Tensor
    is_code: Tensor
    packing: Packing


class Masked(NamedTuple):
    sequences: Sequences
    slot: Tensor
    """The slots whose codes are to be recovered."""
    target: Tensor


def sinusoids(count: int, width: int) -> Tensor:
    """The original transformer's position table."""
    column = torch.arange(width)
    angles = torch.arange(count)[:, None] / 10_000 ** (column // 2 * 2 / width)
    return torch.where(column % 2 == 0, angles.sin(), angles.cos())


def _table(rows: int, width: int, norm: float, padding_idx: int | None = None) -> nn.Embedding:
    table = nn.Embedding(rows, width, padding_idx)
    table.weight.data *= norm / math.sqrt(width)
    return table


class Bert(nn.Module):
    """Calling it gives the masked-code loss."""

    def __init__(
        self,
        transformer: PackedTransformer,
        width: int,
        dropout: float,
        token_frequencies: Sequence[float],
        context_rows: Sequence[int],
        sinusoidal_visits: int,
    ) -> None:
        """`sinusoidal_visits` is the number of visit numbers that get a fixed embedding, or 0."""
        super().__init__()
        self.tokens = _table(len(token_frequencies) + len(MARKERS), width, _TOKEN_NORM)
        self.context = nn.ModuleList(_table(rows, width, _CONTEXT_NORM, padding_idx=0) for rows in context_rows)
        self.visits: Tensor
        visits = F.normalize(sinusoids(sinusoidal_visits, width)) * _TOKEN_NORM
        self.register_buffer("visits", visits, persistent=False)
        self.entry = nn.Sequential(nn.LayerNorm(width), Dropout(dropout))
        self.transformer = transformer
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width))
        # Starting from the frequencies spares the first steps from learning them.
        self.output_bias = nn.Parameter(torch.tensor(token_frequencies).log().log_softmax(0))

    def code_embeddings(self) -> Tensor:
        return self.tokens.weight[: len(self.output_bias)]

    def states(self, sequences: Sequences, depth: int | None = None) -> Tensor:
        embedded = self.tokens(sequences.token)
        for table, rows in zip(self.context, sequences.context.unbind(1), strict=True):
            embedded = embedded + table(rows)
        if len(self.visits):
            embedded = embedded + self.visits[sequences.visit]
        return self.transformer(self.entry(embedded), sequences.packing, depth)

    def vectors(self, sequences: Sequences, depth: int) -> Tensor:
        """Each person's mean state after `depth` layers, over codes and not markers."""
        return sequences.packing.mean(self.states(sequences, depth), sequences.is_code)

    def logits(self, masked: Masked) -> Tensor:
        """For the masked slots alone: over a large vocabulary, logits at every slot would be most of the work."""
        states = self.states(masked.sequences).index_select(0, masked.slot)
        return F.linear(self.head(states), self.code_embeddings(), self.output_bias)

    def forward(self, masked: Masked) -> Tensor:
        return F.cross_entropy(self.logits(masked).float(), masked.target)
