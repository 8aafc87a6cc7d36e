"""A transformer that turns a year's set of codes into one vector, and the set losses that train it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from phevec.modeling.layers.packing import Packing, token_batches
from phevec.modeling.layers.transformer import PackedTransformer
from phevec.modeling.layers.weights import rough_log
from phevec.modeling.training.devices import to_device, tokens_at_once

_FIRST_PERSISTENCE = 3.0
# Finite, so that a year which shows every token of a tiny vocabulary still has a softmax.
_RULED_OUT = -1e4


class YearEncoder(nn.Module):
    def __init__(self, tokens: int, width: int, layers: int, heads: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(tokens, width)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.transformer = PackedTransformer(layers, width, heads, feed_forward, dropout)
        self.transformer.start_as_identity()

    @torch.no_grad()
    def start_from(self, code_vectors: Tensor) -> None:
        """Add the vectors, centred and scaled to unit length on average, to the random rows of that length.

        Unrelated codes of the same ages have nearly the same vector. The random part tells them apart from step one.
        """
        centred = code_vectors - code_vectors.mean(dim=0)
        self.embedding.weight += centred / centred.norm(dim=1).mean().clamp(min=1e-6)

    def forward(self, tokens: Tensor, packing: Packing) -> Tensor:
        """One vector per year: the mean of its tokens' final states."""
        embedded = self.embedding(tokens) * self.embedding.embedding_dim**0.5
        return packing.mean(self.transformer(embedded, packing))

    @torch.no_grad()
    def vectors(self, lengths: np.ndarray, tokens: np.ndarray) -> Tensor:
        """Any number of years, laid end to end, in bounded batches on this network's device. Returns to the CPU."""
        device = self.embedding.weight.device
        offsets = np.concatenate(([0], np.cumsum(lengths)))
        vectors = torch.empty(len(lengths), self.embedding.embedding_dim)
        for years in token_batches(lengths, tokens_at_once(device)):
            batch = tokens[offsets[years.start] : offsets[years.stop]], Packing.of(lengths[years])
            vectors[years] = self(*to_device(batch, device)).cpu()
        return vectors


class YearBatch(NamedTuple):
    """The encoder reads `tokens`. A cell is a position in the flattened matrix of years by vocabulary."""

    tokens: Tensor
    packing: Packing
    shown_cells: Tensor
    hidden_cells: Tensor
    next_cells: Tensor


class SetHead(nn.Module):
    """Scores every token for a year's vector. It shares the input embeddings, so rare codes learn from both ends."""

    def __init__(self, width: int, log_shares: Tensor) -> None:
        super().__init__()
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        # Starting from the codes' frequencies saves the many steps that it takes to learn them.
        self.bias = nn.Parameter(log_shares.clone())

    def forward(self, vectors: Tensor, embeddings: Tensor) -> Tensor:
        return F.linear(self.query(vectors), embeddings, self.bias).float()


class YearObjective(nn.Module):
    """Scores the vocabulary once per year, not once per code: a year is a set, and has no slots."""

    def __init__(self, encoder: YearEncoder, token_counts: Tensor) -> None:
        super().__init__()
        self.encoder = encoder
        log_shares = rough_log(F.normalize(token_counts.float() + 1, p=1, dim=0))
        self.this_year_head = SetHead(encoder.embedding.embedding_dim, log_shares)
        self.next_year_head = SetHead(encoder.embedding.embedding_dim, log_shares)
        self.persistence = nn.Parameter(torch.full_like(log_shares, _FIRST_PERSISTENCE))

    def this_year(self, vectors: Tensor) -> Tensor:
        """Logits of a code drawn from the year, whether shown or hidden."""
        return self.this_year_head(vectors, self.encoder.embedding.weight)

    def next_year(self, vectors: Tensor, shown_cells: Tensor) -> Tensor:
        """Logits of a code drawn from the following year.

        A code that was shown gets its learned persistence added, which leaves the vector to tell what will be new.
        """
        logits = self.next_year_head(vectors, self.encoder.embedding.weight)
        persistence = self.persistence.index_select(0, shown_cells % len(self.persistence))
        return logits.flatten().index_add(0, shown_cells, persistence).view_as(logits)

    def forward(self, batch: YearBatch) -> Tensor:
        """The sum of three losses: the whole year, its hidden codes among those not shown, and the next year."""
        vectors = self.encoder(batch.tokens, batch.packing)
        logits = self.this_year(vectors)
        not_shown = logits.flatten().index_fill(0, batch.shown_cells, _RULED_OUT).view_as(logits)
        return (
            _set_loss(logits, torch.cat([batch.shown_cells, batch.hidden_cells]))
            + _set_loss(not_shown, batch.hidden_cells)
            + _set_loss(self.next_year(vectors, batch.shown_cells), batch.next_cells)
        )


def _set_loss(logits: Tensor, cells: Tensor) -> Tensor:
    """Cross-entropy per target code, and zero when there is none."""
    return -logits.log_softmax(dim=1).flatten().index_select(0, cells).sum() / max(len(cells), 1)
