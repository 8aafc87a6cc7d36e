"""Ways to read a corpus that hold one batch at a time, however many people there are."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from pydantic import Field

from phevec.histories import Histories
from phevec.modeling.method import Corpus, MethodSettings, Split
from phevec.progress import tracked


class HeldOutSettings(MethodSettings):
    held_out_people: int = Field(20_000, ge=1)
    """Most validation people behind a choice, and most test people behind a figure."""


def sample(corpus: Corpus, split: Split, limit: int, seed: int) -> Iterator[Histories]:
    """Up to `limit` people drawn at random. The same seed gives the same people in the same order."""
    for histories in corpus.stream(split, (seed,)):
        yield histories if len(histories) <= limit else histories.take(np.arange(limit))
        limit -= len(histories)
        if limit <= 0:
            return


def divide(histories: Histories, people: np.ndarray, size: int) -> Iterator[Histories]:
    """The `people` at these positions, in nearly equal batches of at most `size`."""
    if len(people):
        yield from map(histories.take, np.array_split(people, math.ceil(len(people) / size)))


def epoch_batches(corpus: Corpus, size: int, seed: int, epoch: int) -> Iterator[Histories]:
    """The training people once each, in an order of this epoch's own."""
    random = np.random.default_rng((seed, epoch))
    for histories in corpus.stream("train", (seed, epoch)):
        yield from divide(histories, random.permutation(len(histories)), size)


def step_batches(corpus: Corpus, size: int, seed: int, epochs: int, steps: int, name: str) -> Iterator[Histories]:
    """Training batches until `epochs` or `steps` is reached. `name` is for whoever watches."""
    batches = (batch for epoch in range(epochs) for batch in epoch_batches(corpus, size, seed, epoch))
    expected = min(steps, epochs * math.ceil(corpus.people("train") / size))
    return tracked(islice(batches, steps), f"Training {name}", "steps", expected, "A lower setting steps shortens it.")
