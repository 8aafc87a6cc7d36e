"""A network that turns a whole history into one state, and the losses that train it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from phevec.modeling.layers.dropout import Dropout

HAZARD_EDGES = (0.0, 0.25, 1.0, 3.0, 10.0)
"""Years after the cut, between which a hazard is constant."""

_HIGHEST_LOG_HAZARD = 5.0


class Inputs(NamedTuple):
    """An item is one distinct code of one person. A code is the sum of its tokens."""

    tokens: Tensor
    token_starts: Tensor
    """Where each code's tokens start."""
    code: Tensor
    person: Tensor
    timing: Tensor
    """Items by what is known of their dates."""
    weight: Tensor
    context: Tensor
    """People by what is known of them besides their codes."""


class Targets(NamedTuple):
    """For the first people of a batch, what was hidden from them. For the rest, what came next.

    A cell is a position in a flattened matrix of those people by targets.
    """

    shown_cells: Tensor
    hidden_cells: Tensor
    log_hiding_odds: Tensor
    had_cells: Tensor
    event_cells: Tensor
    event_years: Tensor
    followed_years: Tensor
    """People by two: for every target but the last, and for the last, which is death and has its own source."""


class Block(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), Dropout(dropout), nn.Linear(width, width)
        )
        for weight in self.layers[-1].parameters():
            nn.init.zeros_(weight)

    def forward(self, states: Tensor) -> Tensor:
        return states + self.layers(states)


class TimelineEncoder(nn.Module):
    """Each code's embedding is scaled by its timing, the codes are summed, and a perceptron reads the sum."""

    def __init__(self, tokens: int, timings: int, contexts: int, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(tokens, width, mode="sum")
        # Small, so that a rare code stays near what its parents and phecodes have learned.
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.gate = nn.Linear(timings, width, bias=False)
        nn.init.zeros_(self.gate.weight)
        self.context = nn.Linear(contexts, width)
        self.dropout = Dropout(dropout)
        self.blocks = nn.Sequential(*(Block(width, dropout) for _ in range(layers)))

    def forward(self, inputs: Inputs) -> Tensor:
        codes = self.embedding(inputs.tokens, inputs.token_starts).index_select(0, inputs.code)
        items = codes * (1 + self.gate(inputs.timing).float()) * inputs.weight[:, None]
        states = self.context(inputs.context).float().index_add(0, inputs.person, items)
        return self.blocks(self.dropout(states)).float()


class TimelineObjective(nn.Module):
    def __init__(
        self, encoder: TimelineEncoder, log_shares: Tensor, dropout: float, weights: tuple[float, float]
    ) -> None:
        """`log_shares` is of the people who have each target. `weights` are of the two losses."""
        super().__init__()
        width, targets = encoder.embedding.embedding_dim, len(log_shares)
        self.encoder, self.dropout, self.weights = encoder, Dropout(dropout), weights
        self.hidden_head, self.onset_head = nn.Linear(width, targets), nn.Linear(width, targets)
        self.by_interval = nn.Parameter(torch.zeros(len(HAZARD_EDGES) - 1, targets))
        for head in (self.hidden_head, self.onset_head):
            nn.init.zeros_(head.weight)
        self.hidden_head.bias.data.copy_(log_shares)
        self.onset_head.bias.data.copy_(log_shares - 1)
        self.edges = nn.Buffer(torch.tensor(HAZARD_EDGES), persistent=False)

    def forward(self, batch: tuple[Inputs, Targets]) -> Tensor:
        inputs, targets = batch
        states, split = self.dropout(self.encoder(inputs)), len(targets.log_hiding_odds)
        hidden, onset = self._hidden_loss(states[:split], targets), self._onset_loss(states[split:], targets)
        return (self.weights[0] * hidden + self.weights[1] * onset) / split

    def _hidden_loss(self, states: Tensor, targets: Targets) -> Tensor:
        """For each target that is not shown: was it hidden, or did the person never have it?"""
        logits = (self.hidden_head(states).float() + targets.log_hiding_odds[:, None]).flatten()
        return F.softplus(logits.index_fill(0, targets.shown_cells, -1e4)).sum() - logits[targets.hidden_cells].sum()

    def _onset_loss(self, states: Tensor, targets: Targets) -> Tensor:
        """The likelihood of each target's time to its first record, censored where observation ends."""
        log_rates = self.onset_head(states).float().clamp(max=_HIGHEST_LOG_HAZARD)
        rates, width = log_rates.flatten().index_fill(0, targets.had_cells, -1e4).exp(), log_rates.shape[1]
        baseline = self.by_interval.exp()
        # Everyone is first charged for all their follow-up, and then repaid for the time after each event.
        with torch.autocast(states.device.type, enabled=False):
            for_codes, for_death = (self._exposure(years) for years in targets.followed_years.T)
            exposure = torch.cat([for_codes @ baseline[:, :-1], for_death @ baseline[:, -1:]], dim=1)
            expected = (rates.view_as(log_rates) * exposure).sum()
        person, target = targets.event_cells // width, targets.event_cells % width
        followed = targets.followed_years[person, (target == width - 1).long()]
        after = self._exposure(followed) - self._exposure(targets.event_years)
        repaid = (rates[targets.event_cells] * (after * baseline.T[target]).sum(dim=1)).sum()
        interval = torch.bucketize(targets.event_years, self.edges[1:-1])
        return expected - repaid - (log_rates.flatten()[targets.event_cells] + self.by_interval[interval, target]).sum()

    def _exposure(self, years: Tensor) -> Tensor:
        """The years spent in each interval."""
        return torch.minimum((years[:, None] - self.edges[:-1]).clamp(min=0), self.edges.diff())
