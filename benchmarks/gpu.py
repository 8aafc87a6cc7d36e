"""An epoch on a GPU, and its vectors against the CPU's. It needs only PyTorch, NumPy and pyarrow."""

import copy
from collections.abc import Iterator
from pathlib import Path

import torch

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
from phevec.histories import PEOPLE_PER_GROUP, Histories
from phevec.modeling.methods.bert.layouts import EHR_BERT
from phevec.modeling.methods.three_stage.years import PersonYears
from phevec.modeling.training.devices import best_device, to_device


def gpu(_: Path) -> Iterator[Cells]:
    if not torch.cuda.is_available():
        yield "GPU", "skipped: there is none", "", "", ""
        return
    yield from epochs(torch.cuda.get_device_name(), 1_000_000, 6_300_000)


def epochs(name: str, person_years: int, histories: int, people: int = PEOPLE_PER_GROUP) -> Iterator[Cells]:
    """With the batches that a GPU gets on data of this size. One row group is read again and again."""
    device = best_device()
    group, workload = random_people(people, YEAR_CODES, years=4), year_workload(32 * 32)
    seconds = _epoch(workload, group, person_years / 4)
    yield f"Year transformer, {person_years:,} person-years on {name}", f"{seconds:.0f} s", "", "", "under 30 s"
    sets, encoder = PersonYears.of(group).sets, workload.objective.get_submodule("encoder")
    yield _agreement("Year vectors", copy.deepcopy(encoder).to(device).vectors(*sets), encoder.vectors(*sets))

    group = random_people(people, BERT_CODES)
    sequencer = sequencer_of(group, EHR_BERT)
    workload = bert_workload(sequencer, people)
    yield (
        f"EHR-BERT, {histories:,} histories on {name}",
        f"{_epoch(workload, group, histories):.0f} s",
        "",
        "",
        "under 300 s",
    )
    sequences = sequencer.sequences(group)
    with torch.no_grad():
        on_device = copy.deepcopy(workload.objective).to(device).vectors(to_device(sequences, device), -1).cpu()
        yield _agreement("EHR-BERT vectors", on_device, workload.objective.vectors(sequences, -1))


def _epoch(workload: Workload, group: Histories, people: float) -> float:
    seconds_to_train(workload.objective, workload.batches(group))
    repeats = -int(-people // len(group))
    return seconds_to_train(workload.objective, (batch for _ in range(repeats) for batch in workload.batches(group)))


def _agreement(name: str, on_device: torch.Tensor, on_cpu: torch.Tensor) -> Cells:
    return f"{name}, largest difference from the CPU's", f"{(on_device - on_cpu).abs().max():.0e}", "", "", "under 1e-3"
