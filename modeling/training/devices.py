"""Where a network runs, and how batches get there."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

_BATCHES_AHEAD = 4
_LARGEST_FACTOR = 32
# About twice an estimate of what the published BERT needs for its usual batch, with 35,000 codes.
_BYTES_PER_FACTOR = 1_250_000_000


def best_device(number: int | None = None) -> torch.device:
    """The current CUDA device, or device `number` modulo their count. The CPU if there is none."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device() if number is None else number % torch.cuda.device_count())


def largest_batch_factor() -> int:
    """The largest multiple of the usual batch size that fits the training device's memory."""
    if not torch.cuda.is_available():
        return 1
    return min(torch.cuda.get_device_properties(best_device()).total_memory // _BYTES_PER_FACTOR, _LARGEST_FACTOR)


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
    # A new thread starts on the first GPU, and pinning memory there would open a context on it.
    with torch.cuda.device(device if device.type == "cuda" else -1):
        return to_device(next(source, None), device)


def to_device(batch: Any, device: torch.device) -> Any:
    """Move a tensor or an array, or any nesting of them in tuples and named tuples. Arrays become tensors."""
    if isinstance(batch, np.ndarray):
        batch = torch.as_tensor(batch) if batch.flags.writeable else torch.tensor(batch)
    if isinstance(batch, torch.Tensor):
        # Only a copy from pinned memory lets the host run ahead of the GPU.
        uploading = device.type == "cuda" and batch.is_cpu
        return batch.pin_memory().to(device, non_blocking=True) if uploading else batch.to(device)
    if isinstance(batch, tuple):
        parts = [to_device(part, device) for part in batch]
        return batch._make(parts) if hasattr(batch, "_make") else tuple(parts)
    return batch
