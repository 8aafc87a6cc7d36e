"""Dropout that is cheap on a CPU, where PyTorch draws each mask entry in turn and takes a fifth of a step for it."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        # Seeded from PyTorch's generator, which is the one that a checkpoint saves.
        source = np.random.SFC64(int(torch.randint(2**62, ())))
        draws = source.random_raw(-(-input.numel() // 4)).view(np.uint16)[: input.numel()]
        kept = torch.from_numpy((draws >= round(self.p * _LEVELS)).view(np.uint8)).view(input.shape)
        return input * kept.to(input.dtype).mul_(1 / (1 - self.p))
