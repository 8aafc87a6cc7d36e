"""Sequences of unequal length laid end to end, so that no layer but attention ever computes on padding."""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

_SHORTEST_GROUP = 4


class Packing(NamedTuple):
    """Where the sequences lie in a flat array of tokens, and how to regroup them for attention.

    Sequences whose lengths are within a factor of two form a group, which is padded to its longest.
    """

    lengths: Tensor
    sequence: Tensor
    """For each token, the number of its sequence."""
    token_of_slot: Tensor
    """For each slot of the padded groups, the token that fills it. Padding repeats a sequence's last token."""
    slot_of_token: Tensor
    masks: tuple[Tensor, ...]
    """For each group, sequences by slots: true where the slot holds a real token."""

    @classmethod
    def of(cls, lengths: np.ndarray) -> Self:
        """For one or more sequences, none of them empty."""
        lengths = np.array(lengths, dtype=np.int64)
        starts = np.cumsum(lengths) - lengths
        group = np.ceil(np.log2(np.maximum(lengths, _SHORTEST_GROUP)))
        tokens, masks = [], []
        for number in np.unique(group):
            members = np.flatnonzero(group == number)[:, None]
            slots = np.arange(lengths[members].max())
            tokens.append((starts[members] + np.minimum(slots, lengths[members] - 1)).ravel())
            masks.append(slots < lengths[members])
        token_of_slot = np.concatenate(tokens)
        real = np.flatnonzero(np.concatenate([mask.ravel() for mask in masks]))
        slot_of_token = np.empty_like(real)
        slot_of_token[token_of_slot[real]] = real
        return cls(
            torch.from_numpy(lengths),
            torch.from_numpy(np.repeat(np.arange(len(lengths)), lengths)),
            torch.from_numpy(token_of_slot),
            torch.from_numpy(slot_of_token),
            tuple(map(torch.from_numpy, masks)),
        )

    def mean(self, states: Tensor, counted: Tensor | None = None) -> Tensor:
        """Each sequence's mean state in float32, over all its tokens or those where `counted` is true."""
        states = states.float()
        zeros = states.new_zeros(len(self.lengths), states.shape[1])
        if counted is None:
            return zeros.index_add(0, self.sequence, states) / self.lengths[:, None]
        weights = counted.float()[:, None]
        counts = zeros[:, :1].index_add(0, self.sequence, weights)
        return zeros.index_add(0, self.sequence, states * weights) / counts


def token_batches(lengths: np.ndarray, tokens_per_batch: int) -> list[slice]:
    """Consecutive runs of sequences. A run exceeds `tokens_per_batch` by less than its first sequence."""
    batch = (np.cumsum(lengths) - 1) // tokens_per_batch
    starts = np.flatnonzero(np.diff(batch, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(lengths)], strict=False)]
