"""Every figure of a GPU, in under ten minutes on an H100.

    python -m benchmarks.gpu [--tiny]

It needs only PyTorch, NumPy and pyarrow. The baselines also need transformers, and the stream Petastorm and pydantic.
`--tiny` runs the same code on any device in seconds, and its figures mean nothing.
"""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.workloads import (
    BERT_CODES,
    YEAR_CODES,
    Cells,
    Workload,
    bert_workload,
    random_people,
    seconds_to_train,
    sequencer_of,
    timeline_workload,
    year_workload,
)
from phevec.histories import PEOPLE_PER_GROUP, Histories
from phevec.modeling.methods.bert.layouts import EHR_BERT
from phevec.modeling.methods.bert.sequences import Sequencer
from phevec.modeling.methods.three_stage.years import PersonYears
from phevec.modeling.training.devices import best_device, described, found_device, to_device

_YEARS = 4
_BUCKET = 8
"""The baseline pads a sequence to the next multiple of this."""


@dataclass(frozen=True)
class Size:
    """By default, with the batches that a GPU gets on data of this size. One row group is read again and again."""

    histories: int = 6_300_000
    people_per_group: int = PEOPLE_PER_GROUP
    years_per_batch: int = 32 * 32
    epoch_seconds: float = 200
    """An epoch that takes longer is extrapolated."""
    seconds: float = 10
    """For each rate, and twice as many for each side of the stream's."""
    baseline_layers: int = 6
    compiler: str = "inductor"


TINY = Size(8, 4, 8, seconds=0, baseline_layers=1, compiler="eager")


def gpu(_: Path) -> Iterator[Cells]:
    device, fault = found_device()
    if device.type != "cuda":
        yield "GPU", f"skipped: {fault or 'there is none'}", "", "", ""
        return
    yield from figures(Size())


def figures(size: Size) -> Iterator[Cells]:
    """The baselines come last, since compiling them takes the longest."""
    device = best_device()
    yield "Device", described(device), "", "", ""

    group = random_people(size.people_per_group, BERT_CODES)
    sequencer = sequencer_of(group, EHR_BERT)
    bert = bert_workload(sequencer, len(group))
    people, seconds = _trained(bert, group, size.epoch_seconds, size.histories)
    histories_per_second = people / seconds
    epoch = f"{size.histories / histories_per_second:.0f} s" + f", from {people:,} of them" * (people < size.histories)
    yield f"EHR-BERT, an epoch of {size.histories:,} histories", epoch, "", "", "under 300 s"
    yield _host_limit("EHR-BERT", bert, group)
    sequences = sequencer.sequences(group)
    yield _cosine(
        "EHR-BERT's vectors", bert.objective, lambda network, on: network.vectors(to_device(sequences, on), -1)
    )

    yearly, year = random_people(len(group), YEAR_CODES, _YEARS), year_workload(size.years_per_batch)
    people, seconds = _trained(year, yearly, size.seconds)
    sets, years_per_second = PersonYears.of(yearly).sets, _YEARS * people / seconds
    yield "Year transformer, person-years a second", f"{years_per_second:,.0f}", "", "", ""
    yield _cosine("Year vectors", year.objective, lambda network, _: network.encoder.vectors(*sets))

    timeline = timeline_workload(yearly, len(group))
    people, seconds = _trained(timeline, yearly, size.seconds)
    yield "`timeline`, histories a second", f"{people / seconds:,.0f}", "", "", ""
    yield _host_limit("`timeline`", timeline, yearly)
    inputs, _ = next(iter(timeline.batches(yearly)))
    yield _cosine("`timeline`'s states", timeline.objective, lambda network, on: network.encoder(to_device(inputs, on)))

    yield _stream(bert, sequencer, group, max(round(2 * size.seconds * histories_per_second / len(group)), 2))

    slots = sequences.token.split(sequences.packing.lengths.tolist())
    widths = {"hidden_size": 288, "num_attention_heads": 12, "intermediate_size": 512, "vocab_size": BERT_CODES + 3}
    yield _against_baseline("EHR-BERT, histories", histories_per_second, slots, len(group), widths, size)
    slots = torch.from_numpy(sets.token).long().split(sets.lengths.tolist())
    widths = {"hidden_size": 50, "num_attention_heads": 10, "intermediate_size": 2048, "vocab_size": YEAR_CODES + 1}
    yield _against_baseline(
        "Year transformer, person-years", years_per_second, slots, size.years_per_batch, widths, size
    )


def _trained(workload: Workload, group: Histories, seconds: float, people: float = np.inf) -> tuple[int, float]:
    """How many people the real trainer read, and in what time, once warm. It stops at either limit."""
    seconds_to_train(workload.objective, workload.batches(group))
    read, end = 0, time.perf_counter() + seconds

    def batches() -> Iterator[Any]:
        nonlocal read
        while not read or (read < people and time.perf_counter() < end):
            yield from workload.batches(group)
            read += len(group)

    taken = seconds_to_train(workload.objective, batches())
    return read, taken


def _host_limit(name: str, workload: Workload, group: Histories) -> Cells:
    """One thread builds the batches, so no GPU trains faster than this."""
    started = time.perf_counter()
    people = sum(len(group) for _ in range(5) if list(workload.batches(group)))
    rate = f"{people / (time.perf_counter() - started):,.0f}"
    return f"{name}, histories a second that the host makes into batches", rate, "", "", ""


@torch.no_grad()
def _cosine(name: str, network: nn.Module, vectors: Callable[[Any, torch.device], Tensor]) -> Cells:
    devices = torch.device("cpu"), best_device()
    on_cpu, on_device = (vectors(copy.deepcopy(network).to(device), device).cpu().double() for device in devices)
    lowest = F.cosine_similarity(on_cpu, on_device).min()
    return f"{name}, lowest cosine to the CPU's", f"{lowest:.6f}", "", "", "above 0.999"


def _stream(workload: Workload, sequencer: Sequencer, group: Histories, groups: int) -> Cells:
    work = "EHR-BERT, histories a second through Petastorm, against the same batches in memory"
    if missing := [name for name in ("petastorm", "pydantic") if not find_spec(name)]:
        return work, f"skipped: {missing[0]} is not installed", "", "", "90% or more"
    from phevec.modeling.training.stream import row_groups, stream
    from phevec.warehouse.location import Location

    def prepared(rows: pa.Table) -> Histories:
        return sequencer.vocabulary.tokenize(Histories.from_arrow(rows))

    with tempfile.TemporaryDirectory() as folder:
        file = Location.plain(folder) / "histories.parquet"
        pq.write_table(pa.concat_tables([_as_rows(group)] * groups), file.path, row_group_size=len(group))

        def streamed() -> Iterator[Any]:
            for histories in stream(row_groups([file]), prepared, (0,)):
                yield from workload.batches(histories)

        ready = list(streamed())
        ours, theirs = (len(group) * groups / seconds_to_train(workload.objective, one) for one in (streamed(), ready))
    return work, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.0%}", "90% or more"


def _as_rows(people: Histories) -> pa.Table:
    """As the training snapshot holds them."""
    offsets = pa.array(people.offsets, pa.int32())
    birth_dates, dates = (pa.array(days.astype(np.int32), pa.date32()) for days in (people.birth_day, people.day))
    events = {"dates": dates, "codes": people.names.take(people.token)}
    lists = {name: pa.ListArray.from_arrays(offsets, values) for name, values in events.items()}
    return pa.table({"person_id": people.person_id, "birth_date": birth_dates, **people.traits, **lists})


def _against_baseline(
    name: str, ours: float, sequences: Iterable[Tensor], rows_per_batch: int, widths: dict[str, int], size: Size
) -> Cells:
    """The baseline's batches lie ready on the device, and hold as many slots as ours. Ours are built on the way."""
    work = f"{name} a second, against `BertForMaskedLM`, compiled ({size.compiler}), bucketed and in bfloat16"
    if not find_spec("transformers"):
        return work, f"{ours:,.0f}", "skipped: transformers is not installed", "", "3 or more"
    from transformers import BertConfig, BertForMaskedLM

    device, batches = best_device(), _bucketed(list(sequences), rows_per_batch)
    batches = [batch.to(device) for batch in batches]
    model = BertForMaskedLM(BertConfig(num_hidden_layers=size.baseline_layers, **widths)).to(device).train()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    # One graph serves every length, where a graph for each would be compiled as many times.
    compiled = torch.compile(model, dynamic=True, backend=size.compiler)

    def step(tokens: Tensor) -> int:
        is_masked = (torch.rand_like(tokens, dtype=torch.float) < 0.15) & (tokens > 0)
        shown, labels = tokens.masked_fill(is_masked, widths["vocab_size"] - 1), tokens.masked_fill(~is_masked, -100)
        optimiser.zero_grad()
        with torch.autocast(device.type, torch.bfloat16):
            loss = compiled(input_ids=shown, attention_mask=tokens > 0, labels=labels).loss
        loss.backward()
        optimiser.step()
        return len(tokens)

    def one_pass() -> int:
        rows = sum(map(step, batches))
        if device.type == "cuda":
            torch.cuda.synchronize()
        return rows

    one_pass()
    rows, started = 0, time.perf_counter()
    while not rows or time.perf_counter() - started < size.seconds:
        rows += one_pass()
    theirs = rows / (time.perf_counter() - started)
    return work, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}", "3 or more"


def _bucketed(sequences: list[Tensor], rows_per_batch: int) -> list[Tensor]:
    """Twenty batches' worth of the sequences, in order of length."""
    slots = rows_per_batch * np.mean([len(tokens) for tokens in sequences])
    batches: list[list[Tensor]] = [[]]
    for _, tokens in sorted(zip(range(20 * rows_per_batch), cycle(sequences)), key=lambda pair: len(pair[1])):
        if len(batches[-1]) > 1 and (len(batches[-1]) + 1) * len(tokens) > slots:
            batches.append([])
        batches[-1].append(tokens)
    # A batch of one row would be compiled anew.
    padded = (nn.utils.rnn.pad_sequence(batch, batch_first=True) for batch in batches if len(batch) > 1)
    return [F.pad(batch, (0, -batch.shape[1] % _BUCKET)) for batch in padded]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tiny", action="store_true")
    rows = figures(TINY) if parser.parse_args().tiny else gpu(Path())
    print("| Work | phevec | Baseline | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
