"""Linear layers and the activations between them, which are most of what encoding computes."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Layer = Callable[[Tensor], Tensor]

_CELLS_PER_BLOCK = 2**18
"""So that the widest activations stay in the processor's cache."""
_ROW_MULTIPLE = 32
"""oneDNN compiles a kernel for each shape, so the last block is padded to one of a few."""
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def encodes_on_cpu(rows: Tensor) -> bool:
    return rows.is_cpu and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))


def dense(rows: Tensor, *layers: Layer) -> Tensor:
    """Apply the layers in turn. Encoding on x86 uses oneDNN, since PyTorch's default, MKL, runs at half speed on AMD's.

    It stays in float32. In bfloat16, a vector would differ in its third digit between processors.
    """
    is_matrix = rows.dim() == 2 and rows.dtype == torch.float32 and len(rows) > 0
    if not (encodes_on_cpu(rows) and is_matrix and _HAS_ONEDNN and torch.backends.mkldnn.enabled):
        return _in_turn(rows, layers)
    widest = max(max(layer.weight.shape) for layer in layers if isinstance(layer, nn.Linear))
    size = max(_CELLS_PER_BLOCK // widest // _ROW_MULTIPLE, 1) * _ROW_MULTIPLE
    blocks, converted = F.pad(rows, (0, 0, 0, -len(rows) % _ROW_MULTIPLE)).split(size), [*map(_on_onednn, layers)]
    return torch.cat([_in_turn(block.to_mkldnn(), converted).to_dense() for block in blocks])[: len(rows)]


def _in_turn(rows: Tensor, layers: Sequence[Layer]) -> Tensor:
    for layer in layers:
        rows = layer(rows)
    return rows


def _on_onednn(layer: Layer) -> Layer:
    if not isinstance(layer, nn.Linear):
        return layer
    return partial(F.linear, weight=layer.weight.to_mkldnn(), bias=layer.bias.to_mkldnn())
