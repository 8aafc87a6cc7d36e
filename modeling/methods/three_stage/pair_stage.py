"""Stage 3: a projection of the frozen transformer's vectors, trained to recognise a person and their next year."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from phevec.modeling.layers.weights import seeded
from phevec.modeling.method import Corpus, Journal, Split
from phevec.modeling.methods.three_stage.network import YearHeads, new_pair_objective
from phevec.modeling.methods.three_stage.pairs import Pairs, PairSampler
from phevec.modeling.methods.three_stage.settings import ThreeStageSettings
from phevec.modeling.methods.three_stage.siamese import PairBatch, ProjectionHead, SiameseObjective
from phevec.modeling.methods.three_stage.year_stage import frozen_vectors, sample_years
from phevec.modeling.methods.three_stage.year_transformer import YearEncoder
from phevec.modeling.methods.three_stage.years import PersonYears
from phevec.modeling.training.trainer import Plan, train

STAGE = "siamese"

_ROWS_PER_BATCH = 2048


class _EncodedYears:
    """People with two or more years. The encoder is frozen, so each year is encoded once."""

    def __init__(self, years: PersonYears, encoder: YearEncoder) -> None:
        self.years = years
        self.vectors = frozen_vectors(encoder, years.sets)
        self.sampler = PairSampler(years)

    def batches(self, count: int, batch_size: int, seed: tuple[int, ...]) -> Iterator[PairBatch]:
        """There are no batches with fewer than two people."""
        rng = np.random.default_rng(seed)
        for _ in range(count if self.years.people > 1 else 0):
            same, following = self.sampler.same_person(batch_size, rng), self.sampler.next_year(batch_size, rng)
            yield PairBatch(
                self.vectors[same.rows],
                torch.from_numpy(same.labels),
                self.vectors[following.rows],
                torch.from_numpy(following.labels),
            )


def fit_pairs(corpus: Corpus, encoder: YearEncoder, settings: ThreeStageSettings, journal: Journal) -> SiameseObjective:
    stage, seed = settings.siamese, settings.seed

    def sample(split: Split, limit: int) -> _EncodedYears:
        return _EncodedYears(sample_years(corpus, split, limit, seed, min_years=2), encoder)

    training, held_out = sample("train", stage.training_years), sample("validation", settings.validation_years)
    validation = list(held_out.batches(math.ceil(len(held_out.years) / _ROWS_PER_BATCH), _ROWS_PER_BATCH, (seed,)))
    if corpus.people("validation") and not validation:
        journal.note("Fewer than two validation people have two years, so the Siamese stage ran all its steps.")
    with seeded(seed):
        objective = new_pair_objective(stage)
    steps_per_epoch = math.ceil(2 * len(training.years) / stage.batch_size)
    plan = Plan(
        learning_rate=stage.learning_rate,
        steps=stage.steps,
        steps_setting="siamese.steps",
        validate_every=min(stage.validate_every, steps_per_epoch),
        patience=stage.patience,
        seed=seed,
    )
    train(
        STAGE,
        objective,
        plan,
        batches=lambda epoch: training.batches(steps_per_epoch, stage.batch_size, (seed, epoch)),
        steps_per_epoch=steps_per_epoch,
        validation=lambda: validation,
        journal=journal,
    )
    journal.figure(f"{STAGE}/training_years", len(training.years))
    _centre(objective.projection, training.vectors)
    return objective


@torch.no_grad()
def _centre(projection: ProjectionHead, vectors: torch.Tensor) -> None:
    """Put the origin at the mean year vector. A loss on distances leaves it arbitrary, and cosines depend on it."""
    sums = torch.stack([projection(part).sum(dim=0) for part in vectors.split(_ROWS_PER_BATCH)])
    projection.centre.add_(sums.sum(dim=0) / len(vectors))


@torch.no_grad()
def report_pairs(
    objective: SiameseObjective, heads: YearHeads, years: PersonYears, seed: int, journal: Journal
) -> None:
    """`years` are those of test people who have two or more."""
    test = _EncodedYears(years, heads.objective.encoder)
    if test.years.people < 2:
        journal.note("Fewer than two test people have two years, so the Siamese stage has no figures.")
        return
    rng = np.random.default_rng(seed)
    count = 4 * math.ceil(len(test.years) / 2)
    journal.figure(f"{STAGE}/test_people", test.years.people)
    journal.figure(f"{STAGE}/test_pairs", count)

    def logits(head: Callable[[torch.Tensor], torch.Tensor], pairs: Pairs) -> np.ndarray:
        return torch.cat([head(part) for part in test.vectors[pairs.rows].split(_ROWS_PER_BATCH)]).numpy()

    same = test.sampler.same_person(count, rng)
    _report_task("same_person", same.labels, logits(objective.same_person, same), journal)
    if heads.learned_next and test.years.has_next.any():
        following = test.sampler.next_year(count, rng)
        scores = logits(objective.next_year, following)
        _report_task("next_year", following.labels, scores, journal)
        own = np.equal(*test.years.person[following.rows].T)
        journal.figure(f"{STAGE}/next_year_auroc_within_person", roc_auc_score(following.labels[own], scores[own]))


def _report_task(task: str, labels: np.ndarray, logits: np.ndarray, journal: Journal) -> None:
    journal.figure(f"{STAGE}/{task}_accuracy", np.mean((logits > 0) == labels))
    journal.figure(f"{STAGE}/{task}_accuracy_majority", max(labels.mean(), 1 - labels.mean()))
    journal.figure(f"{STAGE}/{task}_auroc", roc_auc_score(labels, logits))
