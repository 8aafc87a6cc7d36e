"""Nested training state as bytes, with no pickle: a NumPy archive of the tensors, and JSON for the rest."""

import io
import json
from typing import Any

import numpy as np
import torch

_TENSOR = "@tensor"


def to_bytes(state: dict[str, Any]) -> bytes:
    arrays: dict[str, Any] = {}

    def set_aside(tensor: torch.Tensor) -> dict[str, str]:
        name = str(len(arrays))
        arrays[name] = tensor.cpu().numpy()
        return {_TENSOR: name}

    structure = np.array(json.dumps(state, default=set_aside).encode())
    archive = io.BytesIO()
    np.savez(archive, structure=structure, **arrays)
    return archive.getvalue()


def from_bytes(content: bytes) -> dict[str, Any]:
    """Tensors come back on the CPU, keys as strings, and tuples as lists."""
    with np.load(io.BytesIO(content), allow_pickle=False) as archive:
        return json.loads(
            archive["structure"].item(),
            object_hook=lambda found: torch.from_numpy(archive[found[_TENSOR]]) if _TENSOR in found else found,
        )
