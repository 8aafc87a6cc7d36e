"""Stage 2: a transformer that recovers a year's hidden codes and predicts the next year's."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from phevec.histories import offsets_of
from phevec.modeling.layers.weights import seeded
from phevec.modeling.lineage import lineage
from phevec.modeling.method import Corpus, Journal, Split
from phevec.modeling.methods.three_stage.census import Census
from phevec.modeling.methods.three_stage.kinship import sharing
from phevec.modeling.methods.three_stage.network import YearHeads
from phevec.modeling.methods.three_stage.settings import TransformerSettings, YearTransformerSettings
from phevec.modeling.methods.three_stage.year_transformer import YearBatch, YearEncoder
from phevec.modeling.methods.three_stage.years import PersonYears, Sets, year_batches
from phevec.modeling.training.devices import best_device
from phevec.modeling.training.process_group import ProcessGroup
from phevec.modeling.training.trainer import Plan, train
from phevec.modeling.vocabulary import Vocabulary

STAGE = "year_transformer"

_VALIDATION_BATCH = 256


def fit_year_heads(
    corpus: Corpus, census: Census, code_vectors: torch.Tensor, settings: YearTransformerSettings, journal: Journal
) -> YearHeads:
    """The embeddings start from `code_vectors`."""
    stage, seed, size = settings.transformer, settings.seed, len(corpus.vocabulary)
    with seeded(seed):
        heads = YearHeads(stage, census.years_with_token)
    heads.learned_hidden.fill_(census.years_with_several_codes > 0)
    heads.learned_next.fill_(census.years_with_next > 0)
    heads.objective.encoder.start_from(code_vectors)

    def training(epoch: int) -> Iterator[YearBatch]:
        rng = np.random.default_rng((seed, epoch, ranks.rank))
        for histories in corpus.stream("train", (seed, epoch), ranks):
            yield from year_batches(PersonYears.of(histories), size, factor * stage.batch_size, stage.hidden_share, rng)

    held_out = sample_years(corpus, "validation", settings.validation_years, seed)
    validation = list(year_batches(held_out, size, _VALIDATION_BATCH, stage.hidden_share, np.random.default_rng(seed)))
    steps_per_epoch = math.ceil(census.years / stage.batch_size)
    plan = Plan(
        learning_rate=stage.learning_rate,
        rate_factors={"encoder.transformer.": stage.layer_rate_factor},
        epochs=stage.epochs,
        steps=stage.steps,
        steps_setting="transformer.steps",
        schedule="inverse-sqrt",
        warmup_steps=stage.warmup_steps,
        betas=(0.9, 0.98),
        epsilon=1e-9,
        validate_every=min(stage.validate_every, steps_per_epoch),
        patience=stage.patience,
        seed=seed,
    )
    ranks = ProcessGroup.current()
    factor = plan.batch_factor(stage.batch_factor, steps_per_epoch, corpus.people("train"))
    with seeded(seed), sharing(heads.objective.encoder.embedding, _ancestors(corpus.vocabulary, stage)):
        train(
            STAGE,
            heads.objective,
            plan.enlarged(factor),
            batches=training,
            sharded=True,
            steps_per_epoch=math.ceil(steps_per_epoch / factor),
            validation=lambda: validation,
            journal=journal,
        )
    return heads


def _ancestors(vocabulary: Vocabulary, settings: TransformerSettings) -> list[list[int]]:
    """Each token's parents and phecodes, numbered."""
    numbers: dict[str, int] = {}
    lines = (lineage(name, vocabulary.groups)[1:] if settings.kinship else () for name in vocabulary.names)
    return [[numbers.setdefault(name, len(numbers)) for name in line] for line in lines]


def frozen_vectors(encoder: YearEncoder, sets: Sets) -> torch.Tensor:
    """The vectors that later stages and figures start from, computed on a GPU if there is one."""
    try:
        return encoder.to(best_device()).vectors(*sets)
    finally:
        encoder.cpu()


def sample_years(corpus: Corpus, split: Split, limit: int, seed: int, min_years: int = 1) -> PersonYears:
    """Random people who have `min_years` or more, with all their years, until `limit` years are reached."""
    rng = np.random.default_rng(seed)
    parts: list[PersonYears] = []
    for histories in corpus.stream(split, (seed,)):
        years = np.bincount(histories.years.person)
        people = rng.permutation(np.flatnonzero(years >= min_years))
        parts.append(PersonYears.of(histories.take(people[offsets_of(years[people])[:-1] < limit])))
        limit -= len(parts[-1])
        if limit <= 0:
            break
    return PersonYears.joined(parts)
