"""The fitted model: the network's state, projected so that distance means a difference in its predictions."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
import torch
from torch import nn

from phevec.histories import Histories, offsets_of
from phevec.modeling.layers.packing import token_batches
from phevec.modeling.layers.weights import from_arrays, rough_log, to_arrays
from phevec.modeling.method import Corpus, Encoder, Journal
from phevec.modeling.methods.batches import sample
from phevec.modeling.methods.timeline.network import TimelineEncoder, TimelineObjective
from phevec.modeling.methods.timeline.reading import CONTEXTS, TIMINGS, Lineages, read
from phevec.modeling.methods.timeline.settings import TimelineSettings
from phevec.modeling.methods.timeline.tasks import TrainingTasks
from phevec.modeling.training.devices import best_device, to_device, tokens_at_once
from phevec.modeling.vocabulary import UNKNOWN, Vocabulary

_GUESSES = 10


class Timeline(nn.Module):
    def __init__(self, tasks: TrainingTasks, settings: TimelineSettings, people: int) -> None:
        super().__init__()
        width = settings.width
        encoder = TimelineEncoder(len(tasks.vocabulary), TIMINGS, CONTEXTS, width, settings.layers, settings.dropout)
        weights = settings.hidden_weight, settings.onset_weight
        self.objective = TimelineObjective(encoder, rough_log(tasks.shares(people)), settings.dropout, weights)
        self.targets = nn.Buffer(torch.from_numpy(tasks.tokens))
        self.centre = nn.Buffer(torch.zeros(width))
        self.axes = nn.Buffer(torch.eye(width, min(settings.dimension, width)))


class HistoryEncoder(Encoder):
    reads_age = True

    def __init__(self, vocabulary: Vocabulary, settings: TimelineSettings, network: Timeline) -> None:
        self._vocabulary, self._settings, self._network = vocabulary, settings, network

    @classmethod
    def restore(cls, vocabulary: Vocabulary, settings: TimelineSettings, arrays: Mapping[str, np.ndarray]) -> Self:
        tasks = TrainingTasks.about(vocabulary, arrays["targets"].copy())
        return cls(vocabulary, settings, from_arrays(lambda: Timeline(tasks, settings, 1), arrays))

    @property
    def dimension(self) -> int:
        return self._network.axes.shape[1]

    def encode(self, histories: Histories) -> np.ndarray:
        network = self._network
        return torch.cat([((part - network.centre) @ network.axes).cpu() for part in self.states(histories)]).numpy()

    @torch.no_grad()
    def states(self, histories: Histories) -> Iterator[torch.Tensor]:
        """The network's states before the projection, a batch of people at a time."""
        device, people = self._network.centre.device, np.arange(len(histories))
        lineages = Lineages.of(self._vocabulary, histories.names)
        for rows in token_batches(histories.lengths, 4 * tokens_at_once(device)):
            yield self._network.objective.encoder(to_device(read(histories.take(people[rows]), lineages), device))

    def use_gpu(self, number: int) -> None:
        self._network.to(best_device(number))

    def token_vectors(self) -> np.ndarray:
        """With the token's parents and phecodes added, as the network reads it."""
        from scipy import sparse

        lines = [self._vocabulary.lineage_of(name) or [UNKNOWN] for name in self._vocabulary.names]
        tokens, offsets = np.concatenate(lines), offsets_of(np.array(list(map(len, lines))))
        members = sparse.csr_array((np.ones(len(tokens), np.float32), tokens, offsets), (len(lines), len(lines)))
        return members @ (self._network.objective.encoder.embedding.weight @ self._network.axes).detach().numpy()

    @torch.no_grad()
    def report(self, corpus: Corpus, journal: Journal) -> None:
        """The share of hidden, and of new, targets among ten guesses, beside guessing the commonest."""
        objective, settings = self._network.objective, self._settings
        tasks = TrainingTasks.about(self._vocabulary, self._network.targets.numpy())
        commonest, random = tasks.shares(1), np.random.default_rng(settings.seed)
        hits: dict[str, list[torch.Tensor]] = {}
        for everyone in sample(corpus, "test", settings.held_out_people, settings.seed):
            for inputs, targets in tasks.batches(everyone, settings.batch_size, 0, random):
                states, split = objective.encoder(inputs), len(targets.log_hiding_odds)
                hidden, new = objective.hidden_head(states[:split]), objective.onset_head(states[split:])
                for name, logits, known, wanted in (
                    ("hidden_code_recall", hidden, targets.shown_cells, targets.hidden_cells),
                    ("new_code_recall", new, targets.had_cells, targets.event_cells),
                ):
                    for suffix, scores in (("", logits), ("_most_frequent", commonest.expand_as(logits))):
                        hits.setdefault(name + suffix, []).append(_is_guessed(scores, known, wanted))
        for name, parts in hits.items():
            if len(found := torch.cat(parts)):
                journal.figure(f"test_{name}", found.float().mean().item())

    def arrays(self) -> dict[str, np.ndarray]:
        return to_arrays(self._network)


def _is_guessed(scores: torch.Tensor, known: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """At most a quarter of a few targets are guessed, or every ranking would find everything."""
    scores = scores.flatten().index_fill(0, known, -torch.inf).view_as(scores)
    guesses = scores.topk(max(min(_GUESSES, scores.shape[1] // 4), 1)).indices
    return torch.zeros_like(scores, dtype=torch.bool).scatter(1, guesses, True).flatten()[wanted]
