"""A transformer encoder over packed sequences. It computes what `torch.nn.TransformerEncoder` does on padded ones."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from phevec.modeling.layers.dense import dense
from phevec.modeling.layers.dropout import Dropout
from phevec.modeling.layers.packing import Packing

# cuDNN's attention is left out: it builds a plan for each new shape, and nearly every batch has new ones.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class PackedAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = Dropout(dropout)
        self.inputs = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, states: Tensor, packing: Packing) -> Tensor:
        slots = self.inputs(states).index_select(0, packing.token_of_slot)
        groups = slots.split([mask.numel() for mask in packing.masks])
        attended = torch.cat([self._attend(group, mask) for group, mask in zip(groups, packing.masks, strict=True)])
        return self.output(attended.index_select(0, packing.slot_of_token))

    def _attend(self, group: Tensor, mask: Tensor) -> Tensor:
        query, key, value = group.view(*mask.shape, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        # A CPU has no fused kernel with dropout, and PyTorch's fallback spends a third of its time on checks.
        attend = self.stepwise if self.training and group.is_cpu else self.fused
        return attend(query, key, value, mask[:, None, None, :]).transpose(1, 2).reshape(mask.numel(), -1)

    def stepwise(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        scores = (query * query.shape[-1] ** -0.5) @ key.transpose(-1, -2)
        return self.dropout(scores.add_(mask.log()).softmax(dim=-1)) @ value

    def fused(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
        """A GPU's kernel takes heads in multiples of eight, and a CPU's is twice as fast on keys in multiples of 16.

        Zeros fill the rest, and change no product.
        """
        width, dropout = query.shape[-1], self.dropout.p if self.training else 0.0
        heads, keys = -width % 8, -key.shape[-2] % 16 if query.is_cpu else 0
        if heads:
            query = F.pad(query, (0, heads))
        if heads or keys:
            key, value = (F.pad(part, (0, heads, 0, keys)) for part in (key, value))
        if keys:
            mask = F.pad(mask, (0, keys))
        return F.scaled_dot_product_attention(query, key, value, mask, dropout, scale=width**-0.5)[..., :width]


class PackedLayer(nn.Module):
    """Normalises after each residual sum, as the original transformer and BERT do."""

    def __init__(
        self, width: int, heads: int, feed_forward: int, dropout: float, activation: Callable[[Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.attention = PackedAttention(width, heads, dropout)
        self.attention_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, feed_forward)
        self.activation = activation
        self.contract = nn.Linear(feed_forward, width)
        self.output_norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def forward(self, states: Tensor, packing: Packing) -> Tensor:
        states = self.attention_norm(states + self.dropout(self.attention(states, packing)))
        # As in BERT, the wide activations get no dropout: drawing it would cost more than the layer's products.
        return self.output_norm(states + self.dropout(dense(states, self.expand, self.activation, self.contract)))


class PackedTransformer(nn.Module):
    """Maps tokens by width to tokens by width. Embeddings, positions and heads are the caller's."""

    def __init__(
        self,
        layers: int,
        width: int,
        heads: int,
        feed_forward: int,
        dropout: float = 0.1,
        activation: Callable[[Tensor], Tensor] = torch.relu_,
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(PackedLayer(width, heads, feed_forward, dropout, activation) for _ in range(layers))

    def start_as_identity(self) -> None:
        """Zero what each block adds to its input, so that a deep stack starts by passing its tokens through."""
        for layer in self.modules():
            if isinstance(layer, PackedLayer):
                for weight in (*layer.attention.output.parameters(), *layer.contract.parameters()):
                    nn.init.zeros_(weight)

    def forward(self, states: Tensor, packing: Packing, depth: int | None = None) -> Tensor:
        """The states after `depth` layers, or after all. A `depth` of -1 gives those of the second-to-last."""
        with sdpa_kernel(_KERNELS):
            for layer in list(self.layers)[:depth]:
                states = layer(states, packing)
        return states
