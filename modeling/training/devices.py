"""Where a network runs, and how batches get there."""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch

from phevec.modeling.training.gpus import card_fault, driver_fault

log = logging.getLogger(__name__)

_BATCHES_AHEAD = 4
_LARGEST_FACTOR = 32
# About twice an estimate of what the published BERT needs for its usual batch, with 35,000 codes.
_BYTES_PER_FACTOR = 1_250_000_000


def best_device(number: int | None = None) -> torch.device:
    """The current CUDA device, or device `number` modulo their count. Otherwise the CPU, and a warning says why."""
    device, fault = found_device(number)
    if fault:
        _say_once(logging.WARNING, f"Working on the CPU, and not on the GPU. {fault}")
    elif device.type == "cuda" and number is not None:
        _say_once(logging.INFO, f"Encoding on {described(device)}")
    return device


def found_device(number: int | None = None) -> tuple[torch.device, str | None]:
    """With the reason for taking the CPU, where the host seems to have a GPU."""
    if (fault := driver_fault()) or not torch.cuda.is_available():
        return torch.device("cpu"), fault
    index = torch.cuda.current_device() if number is None else number % torch.cuda.device_count()
    fault = card_fault(index)
    return torch.device("cpu") if fault else torch.device("cuda", index), fault


def described(device: torch.device) -> str:
    if device.type != "cuda":
        return f"the CPU, with {(threads := torch.get_num_threads())} thread{'s' * (threads > 1)}"
    card = torch.cuda.get_device_properties(device)
    return f"GPU {device.index}, {card.name}, with {card.total_memory / 2**30:.0f} GiB"


@cache
def _say_once(level: int, message: str) -> None:
    log.log(level, "%s", message)


def largest_batch_factor() -> int:
    """The largest multiple of the usual batch size that fits the training device's memory."""
    if (device := best_device()).type != "cuda":
        return 1
    return min(torch.cuda.get_device_properties(device).total_memory // _BYTES_PER_FACTOR, _LARGEST_FACTOR)


def tokens_at_once(device: torch.device) -> int:
    """Tokens in one encoding batch. A CPU is fastest while a layer's states fit its cache.

    Every task of a host may share one GPU, so each takes only some hundreds of megabytes.
    """
    return 16_384 if device.type == "cuda" else 2048


def prefetched(batches: Iterable[Any], device: torch.device) -> Generator[Any, None, None]:
    """The same batches, built and uploaded by another thread while the device works on earlier ones."""
    source = iter(batches)
    with ThreadPoolExecutor(1) as thread:
        ahead = deque(thread.submit(_upload_next, source, device) for _ in range(_BATCHES_AHEAD))
        while (batch := ahead.popleft().result()) is not None:
            ahead.append(thread.submit(_upload_next, source, device))
            yield batch


def _upload_next(source: Iterator[Any], device: torch.device) -> Any:
    return to_device(next(source, None), device)


def to_device(batch: Any, device: torch.device) -> Any:
    """Move a tensor or an array, or any nesting of them in tuples and named tuples. Arrays become tensors."""
    if isinstance(batch, np.ndarray):
        batch = torch.as_tensor(batch) if batch.flags.writeable else torch.tensor(batch)
    if isinstance(batch, torch.Tensor):
        if device.type != "cuda" or not batch.is_cpu:
            return batch.to(device)
        # Only a copy from pinned memory lets the host run ahead of the GPU. Pinning opens a context on the current
        # GPU, which in a new thread or a Spark task is the first.
        with torch.cuda.device(device):
            return batch.pin_memory().to(device, non_blocking=True)
    if isinstance(batch, tuple):
        parts = [to_device(part, device) for part in batch]
        return batch._make(parts) if hasattr(batch, "_make") else tuple(parts)
    return batch
