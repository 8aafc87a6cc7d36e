"""A variational autoencoder of codes' age profiles."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from phevec.modeling.layers.perceptron import perceptron


def cosines(vectors: Tensor) -> Tensor:
    """The cosine of every pair of rows."""
    directions = F.normalize(vectors.float(), dim=1)
    return directions @ directions.T


class CodeVae(nn.Module):
    """A profile is a row of non-negative counts by age. Only its shape matters, not its total."""

    def __init__(self, bins: int, hidden: Sequence[int], dimension: int, kl_weight: float) -> None:
        super().__init__()
        self.encoder = perceptron([bins, *hidden, 2 * dimension])
        self.decoder = perceptron([dimension, *reversed(hidden), bins])
        self.kl_weight = kl_weight

    def encode(self, profiles: Tensor) -> tuple[Tensor, Tensor]:
        """Means and log-variances."""
        mean, log_variance = self.encoder(F.normalize(profiles, dim=1)).float().chunk(2, dim=1)
        return mean, log_variance

    def forward(self, profiles: Tensor) -> Tensor:
        """The loss."""
        mean, log_variance = self.encode(profiles)
        decoded = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        shares = F.normalize(profiles, p=1, dim=1)
        reconstruction = F.kl_div(decoded.float().log_softmax(dim=1), shares, reduction="batchmean")
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1).mean() / 2
        return reconstruction + self.kl_weight * divergence + F.mse_loss(cosines(mean), cosines(profiles))
