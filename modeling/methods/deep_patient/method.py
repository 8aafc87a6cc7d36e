"""Train the autoencoders one at a time, each on the units of those before it."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from pydantic import Field

from phevec.histories import Histories
from phevec.modeling.layers.weights import seeded
from phevec.modeling.method import Corpus, Encoder, Journal, Method, Split
from phevec.modeling.methods.batches import HeldOutSettings, divide, epoch_batches, sample
from phevec.modeling.methods.deep_patient.encoder import DeepPatientEncoder, scaled_counts
from phevec.modeling.methods.deep_patient.network import DenoisingAutoencoder
from phevec.modeling.training.trainer import Plan, train
from phevec.modeling.vocabulary import Vocabulary


class DeepPatientSettings(HeldOutSettings):
    """Stacked denoising autoencoders. The limits on training apply to each layer."""

    layers: int = Field(3, ge=1)
    """Autoencoders in the stack."""
    units: int = Field(500, ge=1, le=2048)
    """Units of each, and the length of a vector."""
    noise: float = Field(0.05, ge=0, lt=1)
    """Share of inputs set to zero in training."""
    learning_rate: float = Field(1e-3, gt=0)
    """Adam's first rate. It falls linearly."""
    batch_size: int = Field(128, ge=1)
    """Most people in one step."""
    epochs: int = Field(50, ge=1)
    """Most passes over the training people."""
    steps: int | None = Field(None, ge=1)
    """Most steps, if they should be limited too."""
    patience: int = Field(3, ge=1)
    """Epochs without a better validation loss that end training."""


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


def _fit(corpus: Corpus, settings: DeepPatientSettings, journal: Journal) -> Encoder:
    encoder, stack = DeepPatientEncoder({}), []
    for number in range(1, settings.layers + 1):
        layer = _learn_layer(number, encoder, corpus, settings, journal)
        stack.append(layer)
        encoder = encoder.with_layer(layer.weight.numpy(), layer.uncentred_bias().numpy())
    if corpus.people("test"):
        share = _explained_share(encoder, stack, _sample_batches(corpus, "test", settings))
        journal.figure("test_explained_share", share)
    return encoder


def _restore(vocabulary: Vocabulary, settings: DeepPatientSettings, arrays: Mapping[str, np.ndarray]) -> Encoder:
    return DeepPatientEncoder(arrays)


DEEP_PATIENT = Method("deep-patient", DeepPatientSettings, _fit, _restore)
