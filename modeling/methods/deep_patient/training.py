"""Train the autoencoders one at a time, each on the units of those before it."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from phevec.histories import Histories
from phevec.modeling.layers.weights import seeded
from phevec.modeling.method import Corpus, Encoder, Journal, Split
from phevec.modeling.methods.batches import divide, epoch_batches, sample
from phevec.modeling.methods.deep_patient.encoder import DeepPatientEncoder, scaled_counts
from phevec.modeling.methods.deep_patient.network import DenoisingAutoencoder
from phevec.modeling.methods.deep_patient.settings import DeepPatientSettings
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.modeling.training.trainer import Plan, train


def _sample_batches(corpus: Corpus, split: Split, settings: DeepPatientSettings) -> Iterator[Histories]:
    for histories in sample(corpus, split, settings.held_out_people, settings.seed):
        yield from divide(histories, np.arange(len(histories)), settings.batch_size)


def _learn_layer(
    number: int, below: DeepPatientEncoder, corpus: Corpus, settings: DeepPatientSettings, journal: Journal
) -> DenoisingAutoencoder:
    total = sum(below.encode(batch).sum(axis=0) for batch in _sample_batches(corpus, "train", settings))
    mean_input = torch.tensor(total) / min(corpus.people("train"), settings.held_out_people)
    with seeded(settings.seed + number):
        layer = DenoisingAutoencoder(mean_input, settings.units, settings.noise)
    plan = Plan(
        learning_rate=settings.learning_rate,
        epochs=settings.epochs,
        steps=settings.steps,
        schedule="linear",
        patience=settings.patience,
        seed=settings.seed,
    )
    train(
        f"layer_{number}",
        layer,
        plan,
        batches=lambda epoch: map(below.encode, epoch_batches(corpus, settings.batch_size, settings.seed, epoch)),
        steps_per_epoch=math.ceil(corpus.people("train") / settings.batch_size),
        validation=lambda: map(below.encode, _sample_batches(corpus, "validation", settings)),
        journal=journal,
    )
    return layer.requires_grad_(False)


def _explained_share(encoder: Encoder, stack: Sequence[DenoisingAutoencoder], people: Iterator[Histories]) -> float:
    """The share of the squared inputs that comes back from the vectors, down through every decoder."""
    error = total = 0.0
    for histories in people:
        rebuilt = torch.from_numpy(encoder.encode(histories))
        for layer in reversed(stack):
            rebuilt = torch.sigmoid(layer.decode(rebuilt))
        inputs = scaled_counts(histories).toarray()
        error += float(np.sum((inputs - rebuilt.numpy()) ** 2))
        total += float(np.sum(inputs**2))
    return 1 - error / total


def _learn_stack(
    corpus: Corpus, settings: DeepPatientSettings, journal: Journal
) -> tuple[Encoder, list[DenoisingAutoencoder]]:
    encoder, stack = DeepPatientEncoder({}), []
    for number in range(1, settings.layers + 1):
        layer = _learn_layer(number, encoder, corpus, settings, journal)
        stack.append(layer)
        encoder = encoder.with_layer(layer.weight.numpy(), layer.uncentred_bias().numpy())
    return encoder, stack


def fit(corpus: Corpus, settings: DeepPatientSettings, journal: Journal) -> Encoder:
    steps = min(settings.steps or math.inf, settings.epochs * corpus.people("train") / settings.batch_size)
    if (forecast := journal.forecast).decide_to_rehearse(steps):
        with forecast.rehearsing():
            few = settings.model_copy(update={"held_out_people": settings.batch_size})
            _learn_stack(corpus, few, MemoryJournal(forecast=forecast))
    encoder, stack = _learn_stack(corpus, settings, journal)
    if corpus.people("test"):
        share = _explained_share(encoder, stack, _sample_batches(corpus, "test", settings))
        journal.figure("test_explained_share", share)
    return encoder
