"""A corpus and a journal that need no warehouse and no MLflow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from phevec.histories import Histories
from phevec.modeling.method import WHOLE, Shard, Split
from phevec.modeling.training.forecast import Forecast
from phevec.modeling.vocabulary import Vocabulary


class MemoryCorpus:
    def __init__(
        self, batches: Mapping[Split, Sequence[Histories]], min_people: int = 11, vocabulary: Vocabulary | None = None
    ) -> None:
        self.vocabulary = vocabulary or Vocabulary.fit(batches["train"], min_people)
        self.min_people = min_people
        self._batches = {split: list(map(self.vocabulary.tokenize, found)) for split, found in batches.items()}

    def people(self, split: Split) -> int:
        return sum(map(len, self._batches.get(split, ())))

    def stream(self, split: Split, shuffle: tuple[int, ...] | None = None, shard: Shard = WHOLE) -> Iterator[Histories]:
        batches = self._batches.get(split, [])
        order = range(len(batches)) if shuffle is None else np.random.default_rng(shuffle).permutation(len(batches))
        return (batches[number] for number in order[shard[0] :: shard[1]])


@dataclass
class MemoryJournal:
    curves: dict[str, dict[int, float]] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    checkpoints: dict[str, bytes] = field(default_factory=dict)
    checkpoint_seconds: float = 60
    forecast: Forecast = field(default_factory=Forecast)

    def save_checkpoint(self, name: str, state: bytes) -> None:
        self.checkpoints[name] = state

    def load_checkpoint(self, name: str) -> bytes | None:
        return self.checkpoints.get(name)

    def curve(self, name: str, step: int, value: float) -> None:
        self.curves.setdefault(name, {})[step] = float(value)

    def figure(self, name: str, value: float) -> None:
        self.figures[name] = float(value)

    def note(self, text: str) -> None:
        self.notes.append(text)
