"""Random people, and the published networks training on them. It needs only PyTorch, NumPy and pyarrow."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from phevec.histories import TRAITS, Histories, offsets_of
from phevec.modeling.methods.bert.layouts import BEHRT, SequenceLayout
from phevec.modeling.methods.bert.sequences import Sequencer
from phevec.modeling.methods.three_stage.year_transformer import YearEncoder, YearObjective
from phevec.modeling.methods.three_stage.years import PersonYears, year_batches
from phevec.modeling.methods.timeline.network import TimelineEncoder, TimelineObjective
from phevec.modeling.methods.timeline.reading import CONTEXTS, TIMINGS
from phevec.modeling.methods.timeline.results import Scales
from phevec.modeling.methods.timeline.tasks import TrainingTasks
from phevec.modeling.training.forecast import Forecast
from phevec.modeling.training.trainer import Plan, train
from phevec.modeling.vocabulary import Vocabulary

YEAR_CODES, BERT_CODES, MEAN_LENGTH = 34_851, 9_462, 24
Cells = tuple[str, str, str, str, str]


def random_people(count: int, codes: int, years: int = 1) -> Histories:
    """Each year has a log-normal number of codes, 24 on average, about three to a visit."""
    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(np.log(MEAN_LENGTH) - 0.32, 0.8, count * years).round(), 2, 250).astype(int)
    row = np.repeat(np.arange(count * years), lengths)
    day = 14_610 + 365 * (row % years) + 4 * random.integers(np.ceil(lengths / 3)[row])
    names = pa.array([f"CODE:{number:05}" for number in range(codes)])
    traits = {name: np.full(count, "unknown", object) for name in TRAITS}
    nobody = Histories(
        np.arange(count), random.integers(-9000, 9000, count), traits, offsets_of(lengths), day, day, names
    )
    return nobody.with_events(row // years, day, random.integers(1, codes, len(row)), names)


@dataclass
class Workload:
    """A network with its batches, which are built from histories as training goes."""

    objective: nn.Module
    batches: Callable[[Histories], Iterable[Any]]


def year_workload(batch_size: int = 32) -> Workload:
    objective = YearObjective(YearEncoder(YEAR_CODES, 50, 6, 10, 2048, 0.1), torch.ones(YEAR_CODES))
    random = np.random.default_rng(0)
    return Workload(objective, lambda people: year_batches(PersonYears.of(people), YEAR_CODES, batch_size, 0.2, random))


def sequencer_of(people: Histories, layout: SequenceLayout = BEHRT) -> Sequencer:
    names = people.names.to_pylist()
    return Sequencer.fit(Vocabulary(names, [11] * len(names), dict.fromkeys(TRAITS, ())), layout, 128, [people])


def bert_workload(sequencer: Sequencer, batch_size: int) -> Workload:
    def batches(people: Histories) -> Iterator[Any]:
        random = np.random.default_rng(0)
        for rows in np.array_split(np.arange(len(people)), max(len(people) // batch_size, 1)):
            yield sequencer.masked(people.take(rows), 0.15, random)

    return Workload(sequencer.network(6, 288, 12, 512, 0.1), batches)


def timeline_workload(people: Histories, batch_size: int) -> Workload:
    """At its default size, without tests."""
    vocabulary = Vocabulary.fit([people], 1, "lineage")
    tasks = TrainingTasks.of(vocabulary, 2048, Scales.fit(vocabulary, [], 1, 0))
    encoder = TimelineEncoder(len(vocabulary), TIMINGS, CONTEXTS, 256, 1024, 2, 0.125)
    random = np.random.default_rng(0)
    return Workload(
        TimelineObjective(encoder, len(tasks), 0), lambda group: tasks.batches(group, batch_size, 0.2, random)
    )


class NullJournal:
    """A journal that keeps nothing."""

    checkpoint_seconds = float("inf")
    forecast = Forecast()

    def curve(self, name: str, step: int, value: float) -> None: ...

    def save_checkpoint(self, name: str, state: bytes) -> None: ...

    def load_checkpoint(self, name: str) -> None: ...


def seconds_to_train(objective: nn.Module, batches: Iterable[Any], rate: float = 1e-4) -> float:
    """One pass through the real trainer."""
    started, plan = time.perf_counter(), Plan(learning_rate=rate, epochs=1)
    train("benchmark", objective, plan, batches=lambda _: batches, steps_per_epoch=100, journal=NullJournal())
    return time.perf_counter() - started
