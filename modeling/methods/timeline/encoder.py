"""The fitted model: a network, the scales of its tests, and what turns its state into a vector."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from phevec.histories import Histories, offsets_of, run_starts
from phevec.modeling.layers.packing import token_batches
from phevec.modeling.layers.weights import from_arrays, to_arrays
from phevec.modeling.lineage import PHECODE
from phevec.modeling.method import Corpus, Encoder, Journal
from phevec.modeling.methods.batches import sample
from phevec.modeling.methods.timeline import vector
from phevec.modeling.methods.timeline.network import TimelineEncoder, TimelineObjective
from phevec.modeling.methods.timeline.reading import CONTEXTS, TIMINGS, DistinctCodes, Lineages, read
from phevec.modeling.methods.timeline.results import FEATURES, Scales
from phevec.modeling.methods.timeline.settings import TimelineSettings
from phevec.modeling.methods.timeline.tasks import TrainingTasks
from phevec.modeling.training.devices import best_device, to_device
from phevec.modeling.vocabulary import UNKNOWN, Vocabulary

_GUESSES = 10
_EVENTS_AT_ONCE = 65_536
_EVENTS_PER_ROW = 32
"""A person takes about as much memory again as this many events."""
_CONTEXT_WEIGHTS = "objective.encoder.context.weight"


class Timeline(nn.Module):
    def __init__(self, tasks: TrainingTasks, settings: TimelineSettings, sizes: tuple[int, int]) -> None:
        """`sizes` are of the vector's two parts."""
        super().__init__()
        width, tests = settings.width, len(tasks.scales)
        inputs = len(tasks.vocabulary), TIMINGS, CONTEXTS + FEATURES * tests
        encoder = TimelineEncoder(*inputs, width, settings.expansion * width, settings.layers, settings.dropout)
        self.objective = TimelineObjective(encoder, len(tasks), tests)
        self.targets = nn.Buffer(torch.from_numpy(tasks.tokens))
        self.centre = nn.Buffer(torch.zeros(width))
        self.axes = nn.Buffer(torch.zeros(width, sizes[0]))
        self.sketch = nn.Buffer(torch.zeros(len(tasks.tokens), sizes[1]))
        self.sketch_share = nn.Buffer(torch.tensor([settings.sketch_share]))


class _Seen(NamedTuple):
    items: DistinctCodes
    lineages: Lineages
    states: torch.Tensor


class HistoryEncoder(Encoder):
    reads_age = True
    learns_outcomes = True

    def __init__(self, tasks: TrainingTasks, settings: TimelineSettings, network: Timeline) -> None:
        self.tasks, self.settings, self.network = tasks, settings, network
        self._is_disease = np.array([tasks.vocabulary.names[token].startswith(PHECODE) for token in tasks.tokens], bool)

    @classmethod
    def restore(cls, vocabulary: Vocabulary, settings: TimelineSettings, arrays: Mapping[str, np.ndarray]) -> Self:
        tasks = TrainingTasks.about(vocabulary, arrays["targets"].copy(), Scales.restore(arrays))
        weights = {name: array for name, array in arrays.items() if name not in tasks.scales.arrays()}
        if "sketch" not in weights:
            weights |= _lacking_in_first_design(weights)
        sizes = weights["axes"].shape[1], weights["sketch"].shape[1]
        if not sizes[1]:
            settings = settings.model_copy(update={"expansion": 1})
        return cls(tasks, settings, from_arrays(lambda: Timeline(tasks, settings, sizes), weights))

    @property
    def dimension(self) -> int:
        return self.network.axes.shape[1] + self.network.sketch.shape[1]

    @property
    def tests(self) -> list[str]:
        return self.tasks.scales.names(self.tasks.vocabulary)

    def encode(self, histories: Histories) -> np.ndarray:
        if not self.network.sketch.shape[1]:
            # Models of phevec 0.1 have no sketch, and see everyone from their last event.
            seen = self.read(replace(histories, index_day=None))
            return torch.cat([self._expected(part.states).cpu() for part in seen]).numpy()
        parts = (self._joined(self._expected(one.states), *self._held(one)) for one in self.read(histories))
        return torch.cat([part.cpu() for part in parts]).numpy()

    @torch.no_grad()
    def read(self, histories: Histories) -> Iterator[_Seen]:
        """With the network's states, a batch of people at a time."""
        tasks, device, people = self.tasks, self.network.centre.device, np.arange(len(histories))
        lineages = Lineages.of(tasks.vocabulary, histories.names)
        scored = tasks.scales.scored(histories, tasks.vocabulary)
        for rows in token_batches(histories.lengths + _EVENTS_PER_ROW, _EVENTS_AT_ONCE):
            part = scored.take(people[rows])
            items = DistinctCodes.of(part)
            inputs = to_device(read(part, items, lineages, len(tasks.scales)), device)
            yield _Seen(items, lineages, self.network.objective.encoder(inputs))

    def _expected(self, states: torch.Tensor) -> torch.Tensor:
        return (states - self.network.centre) @ self.network.axes

    def _held(self, seen: _Seen) -> tuple[np.ndarray, np.ndarray]:
        cells = np.sort(self.tasks.held(seen.items, seen.lineages)[1])
        return np.divmod(cells[run_starts(cells)], len(self.tasks))

    def _joined(self, expected: torch.Tensor, row: np.ndarray, target: np.ndarray) -> torch.Tensor:
        """With the sketch of the pairs of a `row` and a `target` that it has, which are in order of row."""
        is_disease, sketches = self._is_disease[target], []
        for own in (is_disease, ~is_disease):
            bags = to_device((target[own], np.searchsorted(row[own], np.arange(len(expected)))), expected.device)
            sketches.append(F.embedding_bag(bags[0], self.network.sketch, bags[1], mode="sum"))
        return vector.joined(expected, sketches[0], sketches[1], self.network.sketch_share)

    def use_gpu(self, number: int) -> None:
        self.network.to(best_device(number))

    @torch.no_grad()
    def token_vectors(self) -> np.ndarray:
        """With the token's parents and phecodes added, as the network reads it."""
        vocabulary, network = self.tasks.vocabulary, self.network
        lines = [vocabulary.lineage_of(name) or [UNKNOWN] for name in vocabulary.names]
        bags = torch.from_numpy(np.concatenate(lines)), torch.from_numpy(offsets_of(np.array([*map(len, lines)]))[:-1])
        expected = network.objective.encoder.embedding(*bags) @ network.axes
        if not network.sketch.shape[1]:
            return expected.numpy()
        row, target = np.repeat(np.arange(len(lines)), [*map(len, lines)]), self.tasks.target_of[bags[0].numpy()]
        return self._joined(F.normalize(expected), row[target >= 0], target[target >= 0]).numpy()

    @torch.no_grad()
    def report(self, corpus: Corpus, journal: Journal) -> None:
        """The share of hidden, and of new, targets among ten guesses, beside guessing the commonest."""
        objective, settings, tasks = self.network.objective, self.settings, self.tasks
        commonest, random = tasks.shares(1), np.random.default_rng(settings.seed)
        hits: dict[str, list[torch.Tensor]] = {}
        for everyone in sample(corpus, "test", settings.held_out_people, settings.seed):
            for inputs, targets in tasks.batches(everyone, settings.batch_size, 0, random):
                states = objective.encoder(inputs)
                hidden, new = objective.hidden_head(states), objective.onset_head(states[targets.followed])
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
        return to_arrays(self.network) | self.tasks.scales.arrays()


def _lacking_in_first_design(weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """What a model of phevec 0.1 lacks, with values that change nothing."""
    context = weights[_CONTEXT_WEIGHTS]
    return {
        _CONTEXT_WEIGHTS: np.pad(context, ((0, 0), (0, CONTEXTS - context.shape[1]))),
        "objective.score_head": np.zeros((0, len(context)), np.float32),
        "sketch": np.zeros((len(weights["targets"]), 0), np.float32),
        "sketch_share": np.zeros(1, np.float32),
    }


def _is_guessed(scores: torch.Tensor, known: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """At most a quarter of a few targets are guessed, or every ranking would find everything."""
    scores = scores.flatten().index_fill(0, known, -torch.inf).view_as(scores)
    guesses = scores.topk(max(min(_GUESSES, scores.shape[1] // 4), 1)).indices
    return torch.zeros_like(scores, dtype=torch.bool).scatter(1, guesses, True).flatten()[wanted]
