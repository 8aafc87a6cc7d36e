"""A BERT's vectors: the mean state of one layer over a person's latest codes."""

import math
from collections.abc import Mapping
from typing import Self

import numpy as np
import torch

from phevec.histories import Histories
from phevec.modeling.layers.packing import token_batches
from phevec.modeling.layers.weights import from_arrays, to_arrays
from phevec.modeling.method import Corpus, Encoder, Journal
from phevec.modeling.methods.bert.batches import held_out_batches
from phevec.modeling.methods.bert.network import Bert
from phevec.modeling.methods.bert.sequences import Sequencer
from phevec.modeling.methods.bert.settings import BertSettings
from phevec.modeling.training.devices import best_device, to_device, tokens_at_once
from phevec.modeling.vocabulary import UNKNOWN, Vocabulary

_KNOWN = "known."


def build_network(sequencer: Sequencer, settings: BertSettings) -> Bert:
    return sequencer.network(settings.layers, settings.width, settings.heads, settings.feed_forward, settings.dropout)


class BertEncoder(Encoder):
    def __init__(self, sequencer: Sequencer, network: Bert, settings: BertSettings) -> None:
        self.sequencer, self.network, self.settings = sequencer, network, settings
        self.reads_age = "age" in settings.layout.ordinals

    @classmethod
    def restore(cls, vocabulary: Vocabulary, settings: BertSettings, arrays: Mapping[str, np.ndarray]) -> Self:
        known = {name.removeprefix(_KNOWN): array for name, array in arrays.items() if name.startswith(_KNOWN)}
        weights = {name: array for name, array in arrays.items() if not name.startswith(_KNOWN)}
        if len(known["visit"]) > settings.max_codes:
            raise ValueError("the weights do not match the settings")
        sequencer = Sequencer(vocabulary, settings.layout, settings.max_codes, known)
        return cls(sequencer, from_arrays(lambda: build_network(sequencer, settings), weights), settings)

    @property
    def dimension(self) -> int:
        return self.settings.width

    @torch.inference_mode()
    def encode(self, histories: Histories) -> np.ndarray:
        settings, device = self.settings, self.network.output_bias.device
        depth = settings.layers + 1 + settings.vector_layer
        people = np.arange(len(histories))
        vectors = np.empty((len(histories), self.dimension), dtype=np.float32)
        for rows in token_batches(np.minimum(histories.lengths, settings.max_codes), tokens_at_once(device)):
            sequences = to_device(self.sequencer.sequences(histories.take(people[rows])), device)
            vectors[rows] = self.network.vectors(sequences, depth).cpu().numpy()
        return vectors

    def use_gpu(self, number: int) -> None:
        self.network.to(best_device(number))

    def token_vectors(self) -> np.ndarray:
        return self.network.code_embeddings().detach().numpy()

    @torch.inference_mode()
    def report(self, corpus: Corpus, journal: Journal) -> None:
        """How often a hidden code is the first guess or in the first ten, beside guessing the commonest codes."""
        rank_by_frequency = np.argsort(np.argsort(-np.array(corpus.vocabulary.people), kind="stable"))
        ranks, targets = [np.empty(0, dtype=np.int64)], [np.empty(0, dtype=np.int64)]
        for masked in held_out_batches(corpus, self.sequencer, self.settings, "test"):
            logits = self.network.logits(masked)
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

    def arrays(self) -> dict[str, np.ndarray]:
        return to_arrays(self.network) | {_KNOWN + name: values for name, values in self.sequencer.known.items()}
