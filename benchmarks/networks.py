"""Training speed of the two transformers, against the usual ways to write them."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from benchmarks.workloads import (
    BERT_CODES,
    YEAR_CODES,
    Cells,
    Workload,
    bert_workload,
    random_people,
    seconds_to_train,
    sequencer_of,
    year_workload,
)
from phevec.histories import Histories
from phevec.modeling.training.devices import best_device

_BERT_BATCH = 128


class PlainYears(nn.Module):
    """As the paper describes it: padded to 250 slots, with logits at each."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(YEAR_CODES, 50)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(50, 10, 2048, 0.1, batch_first=True), 6)
        self.head = nn.Linear(50, YEAR_CODES)

    def forward(self, tokens: Tensor) -> Tensor:
        shown = tokens.masked_fill(torch.rand_like(tokens, dtype=torch.float) < 0.2, 0)
        logits = self.head(self.encoder(self.embedding(shown), src_key_padding_mask=tokens == 0))
        return F.cross_entropy(logits.flatten(0, 1), tokens.flatten(), ignore_index=0)


def year(_: Path) -> Iterator[Cells]:
    people = random_people(2048, YEAR_CODES, years=2)
    ours = 2 * _people_per_second(year_workload(), people)
    sets, plain = people.year_sets(), PlainYears()
    years = torch.from_numpy(sets.token).long().split(np.diff(sets.offsets).tolist())
    theirs = _baseline(plain, plain, [_padded(years[start : start + 32], 250) for start in (0, 32, 64)])
    yield (
        "Year transformer, person-years a second",
        f"{ours:,.0f}",
        f"{theirs:.1f}",
        f"{ours / theirs:.1f}",
        "25 or more",
    )


def bert(_: Path) -> Iterator[Cells]:
    from transformers import BertConfig, BertForMaskedLM

    people = random_people(1024, BERT_CODES)
    sequencer = sequencer_of(people)
    ours = _people_per_second(bert_workload(sequencer, _BERT_BATCH), people)
    # The same slots, markers included, cut to the 128 that the baseline has room for.
    packed = sequencer.sequences(people)
    sequences = [tokens[:128] for tokens in packed.token.split(packed.packing.lengths.tolist())]
    sizes = {"hidden_size": 288, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 512}
    model = BertForMaskedLM(BertConfig(vocab_size=BERT_CODES + 3, max_position_embeddings=128, **sizes))

    def loss(tokens: Tensor) -> Tensor:
        is_masked = (torch.rand_like(tokens, dtype=torch.float) < 0.15) & (tokens > 0)
        shown, labels = tokens.masked_fill(is_masked, BERT_CODES + 2), tokens.masked_fill(~is_masked, -100)
        return model(input_ids=shown, attention_mask=tokens > 0, labels=labels).loss

    starts, by_length = range(0, len(sequences), _BERT_BATCH), sorted(sequences, key=len)
    padded = [_padded(sequences[start : start + _BERT_BATCH], 128) for start in starts[:3]]
    bucketed = [pad_sequence(by_length[start : start + _BERT_BATCH], batch_first=True) for start in (0, *starts)]
    for name, batches, target in (("padded to 128", padded, 8), ("bucketed by length", bucketed, 1.7)):
        theirs = _baseline(model, loss, batches)
        label = f"BEHRT, histories a second, against `BertForMaskedLM` {name}"
        yield label, f"{ours:,.0f}", f"{theirs:,.1f}", f"{ours / theirs:.1f}", f"{target} or more"


def _people_per_second(workload: Workload, people: Histories) -> float:
    seconds_to_train(workload.objective, workload.batches(people.take(np.arange(128))))
    return len(people) / seconds_to_train(workload.objective, workload.batches(people))


def _padded(sequences: Sequence[Tensor], length: int) -> Tensor:
    return torch.stack([F.pad(tokens, (0, length - len(tokens))) for tokens in sequences])


def _baseline(model: nn.Module, loss: Callable[[Tensor], Tensor], batches: Sequence[Tensor]) -> float:
    """Rows a second. The first batch only warms up."""
    device, times = best_device(), []
    optimiser = torch.optim.AdamW(model.to(device).train().parameters(), 1e-4)
    for batch in batches:
        optimiser.zero_grad()
        value = loss(batch.to(device))
        value.backward()
        optimiser.step()
        value.item()
        times.append(time.perf_counter())
    return sum(map(len, batches[1:])) / (times[-1] - times[0])
