"""Let related codes share part of their embeddings while they train."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


class _WithAncestors(nn.Module):
    def __init__(self, ancestors: Sequence[Sequence[int]], width: int) -> None:
        super().__init__()
        lengths = torch.tensor([len(own) for own in ancestors])
        self.members = nn.Buffer(torch.tensor([one for own in ancestors for one in own]), persistent=False)
        self.starts = nn.Buffer(lengths.cumsum(0) - lengths, persistent=False)
        self.shared = nn.EmbeddingBag(int(self.members.max()) + 1, width, mode="mean")
        nn.init.normal_(self.shared.weight, std=width**-0.5)

    def forward(self, own: Tensor) -> Tensor:
        return own + self.shared(self.members, self.starts)


@contextmanager
def sharing(embedding: nn.Embedding, ancestors: Sequence[Sequence[int]]) -> Iterator[None]:
    """In the block, each row is its own plus the mean of its ancestors'. Afterwards it is one plain table again."""
    if not any(ancestors):
        yield
        return
    parametrize.register_parametrization(embedding, "weight", _WithAncestors(ancestors, embedding.embedding_dim))
    try:
        yield
    finally:
        parametrize.remove_parametrizations(embedding, "weight")
