"""A host with GPUs, as `torch.cuda` shows one. The messages are those of PyTorch's c10/cuda/CUDAFunctions.cpp."""

from typing import NamedTuple

import torch

from phevec.modeling.training import devices

CUDA_13 = ("sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120")
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver"
NO_DRIVER = "Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU"


class Card(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int = 80 * 2**30


def host_with(monkeypatch, cards, built=CUDA_13, failure=None):
    """With a `failure`, CUDA does not start. Returns a list that holds the current device's number."""
    current = [0]

    def init():
        if failure or not cards:
            raise RuntimeError(failure or NO_DRIVER)

    def started(answer):
        return lambda *arguments: init() or answer(*arguments)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    answers = {
        "init": init,
        "is_available": lambda: bool(cards) and not failure,
        "device_count": lambda: len(cards),
        "get_arch_list": lambda: list(built),
        "current_device": started(lambda: current[0]),
        "set_device": started(lambda device: current.__setitem__(0, device.index)),
        "get_device_properties": started(lambda device: cards[device if isinstance(device, int) else device.index]),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, answer)
    devices._say_once.cache_clear()
    return current
