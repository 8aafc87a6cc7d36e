"""A corpus as batches of masked sequences."""

import math
from collections.abc import Iterator

import numpy as np

from phevec.histories import Histories
from phevec.modeling.method import Corpus, Split
from phevec.modeling.methods.batches import divide, sample
from phevec.modeling.methods.bert.network import Masked
from phevec.modeling.methods.bert.sequences import Sequencer
from phevec.modeling.methods.bert.settings import BertSettings
from phevec.modeling.training.process_group import ProcessGroup

_FEWEST_CODES = 2


def _batches(histories: Histories, people: np.ndarray, settings: BertSettings) -> Iterator[Histories]:
    """Those of `people` who have enough codes to learn from, in nearly equal batches of about `batch_codes`."""
    people = people[histories.lengths[people] >= _FEWEST_CODES]
    codes = np.minimum(histories.lengths[people], settings.max_codes)
    if len(people):
        yield from divide(histories, people, math.ceil(settings.batch_codes / codes.mean()))


def steps_per_epoch(corpus: Corpus, settings: BertSettings) -> int:
    """Estimated from the first people of the stream."""
    first = next(corpus.stream("train"))
    steps = sum(1 for _ in _batches(first, np.arange(len(first)), settings))
    return math.ceil(steps * corpus.people("train") / len(first))


def training_batches(corpus: Corpus, sequencer: Sequencer, settings: BertSettings, epoch: int) -> Iterator[Masked]:
    """This rank's shard."""
    ranks = ProcessGroup.current()
    random = np.random.default_rng((settings.seed, epoch, ranks.rank))
    for everyone in corpus.stream("train", (settings.seed, epoch), ranks):
        for histories in _batches(everyone, random.permutation(len(everyone)), settings):
            yield sequencer.masked(histories, settings.masked_share, random)


def held_out_batches(corpus: Corpus, sequencer: Sequencer, settings: BertSettings, split: Split) -> Iterator[Masked]:
    """The same masks every time, and no code left in sight for the network to copy."""
    random = np.random.default_rng(settings.seed)
    for everyone in sample(corpus, split, settings.held_out_people, settings.seed):
        for histories in _batches(everyone, np.arange(len(everyone)), settings):
            yield sequencer.masked(histories, settings.masked_share, random, always_hide=True)
