"""One denoising autoencoder of the stack."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_SIGMOID_GAIN = 4.0


class DenoisingAutoencoder(nn.Module):
    """Sigmoid units and tied weights, for inputs between 0 and 1. Calling it gives the training loss."""

    def __init__(self, mean_input: Tensor, units: int, noise: float) -> None:
        super().__init__()
        self.noise = noise
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(len(mean_input), units), _SIGMOID_GAIN))
        self.hidden_bias = nn.Parameter(torch.zeros(units))
        self.visible_bias = nn.Parameter(torch.logit(mean_input, eps=1e-5))
        # Units start near one half and inputs near their mean. Centring both changes only what the biases stand for,
        # and spares the weights from first having to learn the means.
        self.mean_input: Tensor
        self.register_buffer("mean_input", mean_input)

    def encode(self, inputs: Tensor) -> Tensor:
        return torch.sigmoid((inputs - self.mean_input) @ self.weight + self.hidden_bias)

    def decode(self, hidden: Tensor) -> Tensor:
        """Logits of the inputs."""
        return F.linear(hidden - 0.5, self.weight, self.visible_bias)

    def forward(self, inputs: Tensor) -> Tensor:
        logits = self.decode(self.encode(inputs * (torch.rand_like(inputs) >= self.noise)))
        return F.binary_cross_entropy_with_logits(logits, inputs, reduction="sum") / len(inputs)

    def uncentred_bias(self) -> Tensor:
        """The bias with which `encode` is `sigmoid(inputs @ weight + bias)`, so that sparse inputs stay sparse."""
        return self.hidden_bias - self.mean_input @ self.weight
