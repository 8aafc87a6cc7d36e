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


def rough_log(shares: torch.Tensor) -> torch.Tensor:
    """Logarithms rounded to halves, to initialise a bias. An exact one would reveal a code's count of people."""
    return (2 * shares.float().log()).round() / 2


def to_arrays(network: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def from_arrays(build: Callable[[], M], arrays: Mapping[str, np.ndarray]) -> M:
    """The network that `build` makes, holding these weights, in evaluation mode."""
    # The settings may come from another site's kit, so each parameter's size is checked before it takes memory.
    room = 2 * sum(array.size for array in arrays.values())

    def count(module: nn.Module, name: str, weight: nn.Parameter) -> None:
        nonlocal room
        room -= weight.numel()
        if room < 0:
            raise ValueError("the settings describe a larger network than the weights fill")

    with seeded(0), nn.modules.module.register_module_parameter_registration_hook(count):
        network = build()
    network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    return network.eval()
