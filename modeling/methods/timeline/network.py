"""A network that turns a whole history into one state, and the losses that train it."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from phevec.modeling.layers.dense import dense, encodes_on_cpu
from phevec.modeling.layers.dropout import Dropout

HAZARD_EDGES = (0.0, 0.25, 1.0, 3.0, 10.0)
"""Years after the cut, between which a hazard is constant."""

_HIGHEST_LOG_HAZARD = 5.0
_IMPOSSIBLE = -30.0


class Inputs(NamedTuple):
    """An item is one distinct code of one person, and they come in order of person. A code is the sum of its tokens."""

    tokens: Tensor
    token_starts: Tensor
    """Where each code's tokens start."""
    code: Tensor
    person: Tensor
    timing: Tensor
    """Items by what is known of their dates."""
    weight: Tensor
    context: Tensor
    """People by what is known of them besides their codes, test results included."""


class Targets(NamedTuple):
    """What was hidden from the people of a batch, and what came next.

    A cell is a position in a flattened matrix of people by targets. For what came next, those are the `followed`.
    """

    shown_cells: Tensor
    hidden_cells: Tensor
    log_hiding_odds: Tensor
    scores: Tensor
    """People by tests: the normal score of the latest result, hidden or not. NaN where there is none."""
    followed: Tensor
    """Positions of the people who were observed after their cut."""
    had_cells: Tensor
    event_cells: Tensor
    event_years: Tensor
    followed_years: Tensor
    """People by two: for every target but the last, and for the last, which is death and has its own source."""


class Block(nn.Module):
    def __init__(self, width: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner), nn.GELU(), Dropout(dropout), nn.Linear(inner, width)
        )
        for weight in self.layers[-1].parameters():
            nn.init.zeros_(weight)

    def forward(self, states: Tensor) -> Tensor:
        norm, *rest = self.layers
        return states + dense(norm(states), *rest)


class TimelineEncoder(nn.Module):
    """Each code's embedding is scaled by its timing, the codes are summed, and a perceptron reads the sum."""

    def __init__(
        self, tokens: int, timings: int, contexts: int, width: int, inner: int, layers: int, dropout: float
    ) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(tokens, width, mode="sum")
        # Small, so that a rare code stays near what its parents and phecodes have learned.
        nn.init.normal_(self.embedding.weight, std=0.02)
        self.gate = nn.Linear(timings, width, bias=False)
        self.context = nn.Linear(contexts, width)
        # What training never sees, such as an index date long after the only stay, then changes nothing.
        for weight in (self.gate.weight, self.context.weight):
            nn.init.zeros_(weight)
        nn.init.normal_(self.context.bias, std=0.1)
        self.dropout = Dropout(dropout)
        self.blocks = nn.Sequential(*(Block(width, inner, dropout) for _ in range(layers)))

    def forward(self, inputs: Inputs) -> Tensor:
        codes, states = self.embedding(inputs.tokens, inputs.token_starts), dense(inputs.context, self.context).float()
        if encodes_on_cpu(states):
            states = states + self._summed(codes, inputs)
        else:
            gates = (1 + self.gate(inputs.timing).float()).mul_(inputs.weight[:, None])
            states = states.index_add(0, inputs.person, codes.index_select(0, inputs.code) * gates)
        return self.blocks(self.dropout(states)).float()

    def _summed(self, codes: Tensor, inputs: Inputs) -> Tensor:
        """The gate is linear, so it can follow a weighted sum for each timing. No matrix has a row for each item."""
        starts = torch.searchsorted(inputs.person, torch.arange(len(inputs.context)))
        summed = partial(F.embedding_bag, inputs.code, codes, starts, mode="sum")
        sums = summed(per_sample_weights=inputs.weight)
        for timing, gate in zip(inputs.timing.T.contiguous(), self.gate.weight.T.contiguous(), strict=True):
            sums.addcmul_(summed(per_sample_weights=timing * inputs.weight), gate)
        return sums


class TimelineObjective(nn.Module):
    """Hidden codes, the time to new ones and to death, and each test's latest result."""

    def __init__(self, encoder: TimelineEncoder, targets: int, tests: int) -> None:
        super().__init__()
        width = encoder.embedding.embedding_dim
        self.encoder = encoder
        self.hidden_head, self.onset_head = nn.Linear(width, targets), nn.Linear(width, targets)
        self.score_head = nn.Parameter(torch.zeros(tests, width))
        self.by_interval = nn.Parameter(torch.zeros(len(HAZARD_EDGES) - 1, targets))
        for head in (self.hidden_head, self.onset_head):
            nn.init.zeros_(head.weight)
        self.edges = nn.Buffer(torch.tensor(HAZARD_EDGES), persistent=False)
        # Of each target's loss.
        self.hidden_weights = nn.Buffer(torch.ones(targets), persistent=False)
        self.onset_weights = nn.Buffer(torch.ones(targets), persistent=False)

    def forward(self, batch: tuple[Inputs, Targets]) -> Tensor:
        inputs, targets = batch
        states = self.encoder(inputs)
        loss = self._hidden_loss(states, targets) + self._onset_loss(states[targets.followed], targets)
        errors = F.linear(states, self.score_head).float() - targets.scores.nan_to_num()
        return (loss + (errors.square() * targets.scores.isfinite()).sum() / 2) / len(states)

    def _hidden_loss(self, states: Tensor, targets: Targets) -> Tensor:
        """For each target that is not shown: was it hidden, or did the person never have it?"""
        logits = self.hidden_head(states).float() + targets.log_hiding_odds[:, None]
        return _LogisticLoss.apply(logits, self.hidden_weights, targets.shown_cells, targets.hidden_cells)

    def _onset_loss(self, states: Tensor, targets: Targets) -> Tensor:
        """The likelihood of each target's time to its first record, censored where observation ends."""
        log_rates = self.onset_head(states).float().clamp(max=_HIGHEST_LOG_HAZARD)
        rates, width = log_rates.flatten().index_fill(0, targets.had_cells, _IMPOSSIBLE).exp(), log_rates.shape[1]
        baseline = self.by_interval.exp() * self.onset_weights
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
        at_events = log_rates.flatten()[targets.event_cells] + self.by_interval[interval, target]
        return expected - repaid - (at_events * self.onset_weights[target]).sum()

    def _exposure(self, years: Tensor) -> Tensor:
        """The years spent in each interval."""
        return torch.minimum((years[:, None] - self.edges[:-1]).clamp(min=0), self.edges.diff())


class _LogisticLoss(torch.autograd.Function):
    """Binary cross-entropy of a few positive cells against all that are not left out, with a weight for each column.

    Autograd would make twice as many passes over the matrix. This overwrites `logits`.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, weights: Tensor, left_out: Tensor, positive: Tensor) -> Tensor:
        cells = logits.view(-1).index_fill_(0, left_out, _IMPOSSIBLE)
        found = (cells[positive] * weights[positive % len(weights)]).sum()
        errors = logits.sigmoid()
        errors.view(-1)[positive] -= 1
        ctx.save_for_backward(errors.mul_(weights))
        return (logits.clamp_(max=80).exp_().add_(1).log_().sum(dim=0) * weights).sum() - found

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.saved_tensors[0] * outer, None, None, None
