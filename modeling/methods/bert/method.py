"""Train a BERT to recover masked codes, and report how well it does on test people."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from phevec.histories import Histories
from phevec.modeling.method import Corpus, Encoder, Journal, Method, Split
from phevec.modeling.methods.batches import divide, sample
from phevec.modeling.methods.bert.encoder import BertEncoder, build_network
from phevec.modeling.methods.bert.network import Bert, Masked
from phevec.modeling.methods.bert.sequences import Sequencer
from phevec.modeling.methods.bert.settings import BehrtSettings, BertSettings, EhrBertSettings, MedBertSettings
from phevec.modeling.networks.weights import seeded
from phevec.modeling.trainer import Plan, train
from phevec.modeling.vocabulary import UNKNOWN

_FEWEST_CODES = 2
_WARMUP_STEPS = 10_000
_WEIGHT_DECAY = 0.01


def _batches(histories: Histories, people: np.ndarray, settings: BertSettings) -> Iterator[Histories]:
    """Those of `people` who have enough codes to learn from, in nearly equal batches of about `batch_codes`."""
    people = people[histories.lengths[people] >= _FEWEST_CODES]
    codes = np.minimum(histories.lengths[people], settings.max_codes)
    if len(people):
        yield from divide(histories, people, math.ceil(settings.batch_codes / codes.mean()))


def _steps_per_epoch(corpus: Corpus, settings: BertSettings) -> int:
    """Estimated from the first people of the stream."""
    first = next(corpus.stream("train"))
    steps = sum(1 for _ in _batches(first, np.arange(len(first)), settings))
    return math.ceil(steps * corpus.people("train") / len(first))


def _training_batches(corpus: Corpus, sequencer: Sequencer, epoch: int) -> Iterator[Masked]:
    settings = sequencer.settings
    random = np.random.default_rng((settings.seed, epoch))
    for everyone in corpus.stream("train", (settings.seed, epoch)):
        for histories in _batches(everyone, random.permutation(len(everyone)), settings):
            yield sequencer.masked(histories, random)


def _held_out_batches(corpus: Corpus, sequencer: Sequencer, split: Split) -> Iterator[Masked]:
    """The same masks every time, and no code left in sight for the network to copy."""
    settings = sequencer.settings
    random = np.random.default_rng(settings.seed)
    for everyone in sample(corpus, split, settings.held_out_people, settings.seed):
        for histories in _batches(everyone, np.arange(len(everyone)), settings):
            yield sequencer.masked(histories, random, always_hide=True)


@torch.inference_mode()
def _report(network: Bert, batches: Iterator[Masked], people: np.ndarray, journal: Journal) -> None:
    """How often a hidden code is the first guess or among the first ten, beside guessing the most frequent codes."""
    rank_by_frequency = np.argsort(np.argsort(-people, kind="stable"))
    ranks, targets = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=np.int64)]
    for masked in batches:
        logits = network.logits(masked)
        logits[:, UNKNOWN] = -math.inf
        ranks.append((logits > logits.gather(1, masked.target[:, None])).sum(dim=1).numpy())
        targets.append(masked.target.numpy())
    target = np.concatenate(targets)
    is_known = target != UNKNOWN
    if not is_known.any():
        return
    for suffix, rank in {"": np.concatenate(ranks), "_most_frequent": rank_by_frequency[target]}.items():
        journal.figure(f"test_masked_accuracy{suffix}", float(np.mean(rank[is_known] == 0)))
        journal.figure(f"test_masked_recall_at_10{suffix}", float(np.mean(rank[is_known] < 10)))


def _fit(corpus: Corpus, settings: BertSettings, journal: Journal) -> Encoder:
    sequencer = Sequencer.fit(corpus.vocabulary, settings, corpus.stream("train"))
    with seeded(settings.seed):
        network = build_network(sequencer)
    plan = Plan(
        learning_rate=settings.learning_rate,
        epochs=settings.epochs,
        steps=settings.steps,
        schedule="linear",
        warmup_steps=_WARMUP_STEPS,
        weight_decay=_WEIGHT_DECAY,
        patience=settings.patience,
        seed=settings.seed,
    )
    train(
        "masked_codes",
        network,
        plan,
        batches=lambda epoch: _training_batches(corpus, sequencer, epoch),
        steps_per_epoch=_steps_per_epoch(corpus, settings),
        validation=lambda: _held_out_batches(corpus, sequencer, "validation"),
        journal=journal,
    )
    _report(network, _held_out_batches(corpus, sequencer, "test"), np.array(corpus.vocabulary.people), journal)
    return BertEncoder(sequencer, network)


BEHRT = Method("behrt", BehrtSettings, _fit, BertEncoder.restore)
MED_BERT = Method("med-bert", MedBertSettings, _fit, BertEncoder.restore)
EHR_BERT = Method("ehr-bert", EhrBertSettings, _fit, BertEncoder.restore)
