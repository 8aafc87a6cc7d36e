"""Train the network, then choose the axes of its vectors."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from phevec.errors import SettingsError
from phevec.modeling.layers.weights import seeded
from phevec.modeling.method import Corpus, Encoder, Journal
from phevec.modeling.methods.batches import sample
from phevec.modeling.methods.timeline.encoder import HistoryEncoder, Timeline
from phevec.modeling.methods.timeline.network import Inputs, Targets
from phevec.modeling.methods.timeline.settings import TimelineSettings
from phevec.modeling.methods.timeline.tasks import TrainingTasks
from phevec.modeling.training.process_group import ProcessGroup
from phevec.modeling.training.trainer import Plan, train

_WARMUP_STEPS = 300
_VALIDATION_BATCH = 1024
_VALIDATIONS = 15


def fit(corpus: Corpus, settings: TimelineSettings, journal: Journal) -> Encoder:
    if not settings.hidden_weight + settings.onset_weight:
        raise SettingsError("timeline has nothing to learn from. Raise its hidden_weight or its onset_weight above 0.")
    tasks = TrainingTasks.of(corpus.vocabulary, settings.max_targets)
    people, seed = corpus.people("train"), settings.seed
    with seeded(seed):
        network = Timeline(tasks, settings, people)
    steps_per_epoch = math.ceil(people / settings.batch_size)
    plan = Plan(
        learning_rate=settings.learning_rate,
        epochs=settings.epochs,
        steps=settings.steps,
        schedule="linear",
        warmup_steps=_WARMUP_STEPS,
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
        network.objective,
        plan.enlarged(factor),
        batches=training,
        sharded=True,
        steps_per_epoch=math.ceil(steps_per_epoch / factor),
        validation=validation,
        journal=journal,
    )
    encoder = HistoryEncoder(corpus.vocabulary, settings, network)
    drawn = sample(corpus, "train", settings.held_out_people, seed)
    states = torch.cat([part for histories in drawn for part in encoder.states(histories)])
    network.centre.copy_(states.mean(dim=0))
    network.axes.copy_(_axes(network, (states - network.centre).double(), tasks.shares(people)))
    encoder.report(corpus, journal)
    return encoder


@torch.no_grad()
def _axes(network: Timeline, states: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """The principal components of all the logits that the heads give, with commoner targets counting more.

    A ridge probe on such vectors expects a new target to resemble the known ones, and so needs few labels.
    """
    covariance = states.T @ states / len(states)
    metric = 1e-9 * torch.eye(len(covariance), dtype=torch.float64)
    for head in (network.objective.hidden_head, network.objective.onset_head):
        weighted = head.weight.double() * shares[:, None] ** 0.25
        own = weighted.T @ weighted
        # A head that had nothing to learn from is still zero.
        metric += own / (own * covariance).sum().clamp(min=1e-30)
    root = torch.linalg.cholesky(metric)
    return root @ torch.linalg.eigh(root.T @ covariance @ root).eigenvectors.flip(1)[:, : network.axes.shape[1]]
