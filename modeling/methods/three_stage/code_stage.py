"""Stage 1: a vector for each code, from the ages at which training people get it."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d

from phevec.modeling.layers.weights import seeded
from phevec.modeling.method import Corpus, Journal
from phevec.modeling.methods.three_stage.census import CodeMatrix
from phevec.modeling.methods.three_stage.code_vae import CodeVae, cosines
from phevec.modeling.methods.three_stage.settings import DIMENSION, VaeSettings
from phevec.modeling.training.trainer import Plan, train

STAGE = "code_vae"

_VALIDATION_SHARE = 0.05
_FEWEST_VALIDATION_CODES = 10
_TEST_CODES = 1000


def fit_code_vectors(matrix: CodeMatrix, settings: VaeSettings, seed: int, journal: Journal) -> torch.Tensor:
    """The VAE's mean for every row of the code matrix."""
    codes, bins = matrix.counts.shape
    held_out = round(codes * _VALIDATION_SHARE)
    if held_out < _FEWEST_VALIDATION_CODES:
        held_out = 0
        journal.note("The vocabulary is too small to hold codes out, so the code VAE ran without early stopping.")
    validation, training = np.split(np.random.default_rng(seed).permutation(codes), [held_out])

    def batches(rows: np.ndarray) -> Iterator[torch.Tensor]:
        for start in range(0, len(rows), settings.batch_size):
            yield _profiles(matrix.counts[rows[start : start + settings.batch_size]], settings)

    with seeded(seed):
        network = CodeVae(bins, settings.hidden, DIMENSION, settings.kl_weight)
    train(
        STAGE,
        network,
        Plan(
            learning_rate=settings.learning_rate,
            epochs=settings.epochs,
            steps=settings.steps,
            steps_setting="vae.steps",
            patience=settings.patience,
            seed=seed,
        ),
        batches=lambda epoch: batches(np.random.default_rng((seed, epoch)).permutation(training)),
        steps_per_epoch=math.ceil(len(training) / settings.batch_size),
        validation=lambda: batches(validation),
        journal=journal,
    )
    with torch.no_grad():
        return torch.cat([network.encode(profiles)[0] for profiles in batches(np.arange(codes))])


def report_code_vectors(
    vectors: torch.Tensor, corpus: Corpus, settings: VaeSettings, seed: int, journal: Journal
) -> None:
    """Whether the vectors spread, and whether codes with close vectors come at like ages in test people."""
    size = len(corpus.vocabulary)
    tokens = np.random.default_rng(seed).permutation(np.arange(1, size))[:_TEST_CODES]
    matrix = CodeMatrix(tokens, size, settings.weeks_per_bin)
    for histories in corpus.stream("test"):
        matrix.add(histories)
    occurs = matrix.counts.any(axis=1)
    if occurs.sum() < 3:
        return
    pairs = np.triu_indices(occurs.sum(), k=1)
    of_vectors = cosines(vectors[tokens[occurs]]).numpy()[pairs]
    of_profiles = cosines(_profiles(matrix.counts[occurs], settings)).numpy()[pairs]
    journal.figure(f"{STAGE}/test_codes", occurs.sum())
    journal.figure(f"{STAGE}/mean_cosine", of_vectors.mean())
    if np.ptp(of_vectors) > 0 and np.ptp(of_profiles) > 0:
        journal.figure(f"{STAGE}/age_profile_correlation", np.corrcoef(of_vectors, of_profiles)[0, 1])


def _profiles(counts: np.ndarray, settings: VaeSettings) -> torch.Tensor:
    """Unsmoothed, two rare codes of the same ages share almost no week, and would look unrelated."""
    window = max(settings.smoothing_weeks // settings.weeks_per_bin, 1)
    # The filter's running sum can end a hair below zero.
    return torch.from_numpy(uniform_filter1d(counts.astype(np.float32), window, axis=1)).clamp(min=0)
