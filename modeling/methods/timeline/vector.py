"""A vector's two parts: what is expected of a person, and what they have.

Expectations alone forget a rare disease that foretells little, and it is that which makes two patients alike.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_EXPECTED_SHARE = 5 / 16
"""Of the vector's numbers."""
_WHITENING = 0.2
"""From 0, which keeps the components' variances, to 1, which makes them equal."""
_RARITY_POWER = 6
"""Of the inverse document frequency. Near one in 400 people, that is a weight in inverse proportion to frequency."""
_COMMON = 0.1
"""A person whose every disease is commoner than this gets a shorter sketch."""
_OTHER_CODES = 0.5
"""The length of the sketch of drugs, tests and procedures, beside that of diseases."""
_SLOTS = 3
_SIGNS = np.array([-1, 1], np.float32)


def sizes(dimension: int, width: int) -> tuple[int, int]:
    """The numbers of expected components and of the sketch."""
    expected = min(max(round(_EXPECTED_SHARE * dimension), 1), width)
    return expected, dimension - expected


def joined(expected: Tensor, diseases: Tensor, others: Tensor, share: Tensor) -> Tensor:
    """Each of the two sketches is shortened by itself, so that no rare drug displaces a disease."""
    diseases, others = (one / (1 + one.square().sum(dim=1, keepdim=True)).sqrt() for one in (diseases, others))
    return torch.cat([expected * (1 - share).sqrt(), (diseases + _OTHER_CODES * others) * share.sqrt()], dim=1)


@torch.no_grad()
def axes(states: Tensor, heads: Sequence[Tensor], count: int) -> Tensor:
    """The principal components of all that the `heads` predict from centred `states`, with a total variance of 1.

    A ridge probe on these expects a new target to resemble the known ones, and so needs few labels.
    """
    covariance = states.double().T @ states.double() / len(states)
    metric = torch.zeros_like(covariance)
    for head in heads:
        own = head.double().T @ head.double()
        # A head that had nothing to learn from is still zero, and on tiny data the states may hardly vary.
        metric += own / (own * covariance).sum().clamp(min=1e-6 * own.trace().item() + 1e-30)
    root = torch.linalg.cholesky(metric + (1e-9 + 1e-13 * metric.trace()) * torch.eye(len(metric), dtype=metric.dtype))
    variances, directions = (part.flip(-1)[..., :count] for part in torch.linalg.eigh(root.T @ covariance @ root))
    variances = variances.clamp(min=1e-6)
    return (root @ directions * (variances**-_WHITENING / (variances ** (1 - _WHITENING)).sum()).sqrt()).float()


def sketch(log_shares: Tensor, size: int, seed: int) -> Tensor:
    """A count sketch: each target adds to a few of `size` numbers, and the rarer it is the more.

    Most pairs of people then have nothing in common here, which disturbs a probe less than a dense projection.
    """
    random, targets = np.random.default_rng(seed), len(log_shares)
    directions = torch.zeros(targets, size)
    # Targets of like rarity are dealt different numbers. Each turn has numbers of its own, so that none cancel.
    order = log_shares.argsort(stable=True)
    for numbers in filter(len, np.array_split(np.arange(size), _SLOTS)):
        dealt = np.concatenate([random.permutation(numbers) for _ in range(targets // len(numbers) + 1)])[:targets]
        directions[order, torch.from_numpy(dealt)] = torch.from_numpy(random.choice(_SIGNS, targets))
    rarity = log_shares.clamp(max=0) / np.log(_COMMON)
    return F.normalize(directions) * rarity[:, None] ** _RARITY_POWER
