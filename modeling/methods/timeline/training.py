"""Train the network, then choose the axes of its vectors and the sketch."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from phevec.errors import SettingsError
from phevec.histories import Histories
from phevec.modeling.layers.weights import rough_log, seeded
from phevec.modeling.method import Corpus, Encoder, Journal
from phevec.modeling.methods.batches import sample
from phevec.modeling.methods.timeline import vector
from phevec.modeling.methods.timeline.encoder import HistoryEncoder, Timeline
from phevec.modeling.methods.timeline.network import Inputs, Targets
from phevec.modeling.methods.timeline.results import Scales
from phevec.modeling.methods.timeline.settings import TimelineSettings
from phevec.modeling.methods.timeline.tasks import TrainingTasks
from phevec.modeling.training.process_group import ProcessGroup
from phevec.modeling.training.trainer import Plan, train

_WARMUP_STEPS = 300
_VALIDATION_BATCH = 1024
_VALIDATIONS = 6
_SURVEYED_PEOPLE = 100_000
_EMBEDDING_RATE = 2
_DEATH_WEIGHT = 5


def fit(corpus: Corpus, settings: TimelineSettings, journal: Journal) -> Encoder:
    tasks = surveyed(corpus, settings)
    shares = tasks.shares(corpus.people("train"))
    network = untrained(tasks, settings, shares)
    encoder = HistoryEncoder(tasks, settings, network)
    optimise(encoder, corpus, journal, torch.ones(len(tasks)))
    compose(encoder, corpus, shares, torch.ones(len(tasks)))
    encoder.report(corpus, journal)
    return encoder


def surveyed(corpus: Corpus, settings: TimelineSettings, parent: TrainingTasks | None = None) -> TrainingTasks:
    """The tasks, with the scales of tests and the start of deaths from a sample of the training people."""
    if not settings.hidden_weight + settings.onset_weight:
        raise SettingsError("timeline has nothing to learn from. Raise its hidden_weight or its onset_weight above 0.")
    first_deaths = [np.inf]

    def noting_deaths() -> Iterator[Histories]:
        for histories in sample(corpus, "train", _SURVEYED_PEOPLE, 0):
            first_deaths.append(histories.follow_up.death_day.min() if histories.follow_up else np.inf)
            yield histories

    scales = Scales.fit(corpus.vocabulary, noting_deaths(), corpus.min_people, settings.max_tests)
    if parent:
        scales = scales.after(parent.scales, parent.vocabulary, corpus.vocabulary, settings.max_tests)
    tasks = TrainingTasks.of(corpus.vocabulary, settings.max_targets, scales)
    return replace(tasks, deaths_start=min(first_deaths) - 365)


def untrained(tasks: TrainingTasks, settings: TimelineSettings, shares: torch.Tensor) -> Timeline:
    with seeded(settings.seed):
        network = Timeline(tasks, settings, vector.sizes(settings.dimension, settings.width))
    network.objective.hidden_head.bias.data.copy_(rough_log(shares))
    network.objective.onset_head.bias.data.copy_(rough_log(shares) - 1)
    return network


def optimise(encoder: HistoryEncoder, corpus: Corpus, journal: Journal, predicted: torch.Tensor) -> None:
    """`predicted` is 1 for each target that may be learned, and otherwise 0."""
    tasks, settings, objective = encoder.tasks, encoder.settings, encoder.network.objective
    if idle := [name for name in settings.withheld if not tasks.among([name]).any()]:
        journal.note(f"The setting withheld has {', '.join(idle)}, which is neither death nor a phecode of this model.")
    predicted = predicted * torch.from_numpy(~tasks.among(settings.withheld))
    objective.hidden_weights.copy_(settings.hidden_weight * predicted)
    objective.onset_weights.copy_(settings.onset_weight * predicted)[-1] *= _DEATH_WEIGHT
    people, seed = corpus.people("train"), settings.seed
    steps_per_epoch = math.ceil(people / settings.batch_size)
    plan = Plan(
        learning_rate=settings.learning_rate,
        rate_factors={"encoder.embedding": _EMBEDDING_RATE},
        epochs=settings.epochs,
        steps=settings.steps,
        schedule="linear",
        warmup_steps=_WARMUP_STEPS,
        betas=(0.9, 0.98),
        weight_decay=settings.weight_decay,
        validate_every=math.ceil(min(settings.steps, settings.epochs * steps_per_epoch) / _VALIDATIONS),
        seed=seed,
    )
    ranks, factor = ProcessGroup.current(), plan.batch_factor(settings.batch_factor, steps_per_epoch, people)

    def training(epoch: int) -> Iterator[tuple[Inputs, Targets]]:
        random = np.random.default_rng((seed, epoch, ranks.rank))
        for everyone in corpus.stream("train", (seed, epoch), ranks):
            yield from tasks.batches(everyone, factor * settings.batch_size, settings.phecodes_only_share, random)

    def validation() -> Iterator[tuple[Inputs, Targets]]:
        random = np.random.default_rng(seed)
        for everyone in sample(corpus, "validation", settings.held_out_people, seed):
            yield from tasks.batches(everyone, _VALIDATION_BATCH, 0, random)

    train(
        "timeline",
        objective,
        plan.enlarged(factor),
        batches=training,
        sharded=True,
        steps_per_epoch=math.ceil(steps_per_epoch / factor),
        validation=validation,
        journal=journal,
    )


def compose(encoder: HistoryEncoder, corpus: Corpus, shares: torch.Tensor, emphasis: torch.Tensor) -> None:
    """Set the axes and the sketch. Each target has the share of people who have it, and its emphasis in the axes."""
    settings, network = encoder.settings, encoder.network
    # The model stores these people's mean state.
    drawn = sample(corpus, "train", max(settings.held_out_people, corpus.min_people), settings.seed)
    states = torch.cat([seen.states for histories in drawn for seen in encoder.read(histories)])
    hidden, onset = (
        head.weight * emphasis[:, None] for head in (network.objective.hidden_head, network.objective.onset_head)
    )
    # Death counts as much as all new diagnoses together.
    heads = hidden, onset[:-1], onset[-1:], network.objective.score_head
    network.centre.copy_(states.mean(dim=0))
    network.axes.copy_(vector.axes(states - network.centre, heads, network.axes.shape[1]))
    network.sketch.copy_(vector.sketch(rough_log(shares[:-1]), network.sketch.shape[1], settings.seed))
