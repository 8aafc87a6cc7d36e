"""Where a network runs, and how batches get there."""

from typing import Any

import numpy as np
import torch


def best_device() -> torch.device:
    """The current CUDA device if there is one. An empty CUDA_VISIBLE_DEVICES keeps work on the CPU."""
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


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
