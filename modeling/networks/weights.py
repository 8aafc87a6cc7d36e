"""A network's weights: drawn from a seed, and turned into plain arrays and back."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import nn

M = TypeVar("M", bound=nn.Module)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's draws on the CPU and on `device` within the block, then put the generators back as they were."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus, device_type="cuda"):
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed(seed)
        yield


def to_arrays(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def from_arrays(build: Callable[[], M], arrays: Mapping[str, np.ndarray]) -> M:
    """The network that `build` makes, holding these weights, in evaluation mode."""
    with seeded(0):
        network = build()
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return network.eval()
