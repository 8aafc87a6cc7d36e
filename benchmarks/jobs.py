"""The jobs on 100,000 synthetic people with ten million events, timed as whole processes, Spark's start included."""

import copy
import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import torch

import phevec
from benchmarks.processes import command, python
from benchmarks.workloads import Cells, seconds_to_train
from phevec.jobs.train import snapshotted
from phevec.modeling.method import Corpus
from phevec.modeling.methods.three_stage.network import YearHeads
from phevec.modeling.methods.three_stage.years import PersonYears, year_batches
from phevec.modeling.model import Model
from phevec.modeling.serving.registry import Registry
from phevec.modeling.training.snapshot import Snapshot
from phevec.warehouse.store import Warehouse

# A job and its baseline take turns, since a machine's speed drifts by a fifth within minutes.
_BUILD_TURNS, _STREAM_TURNS = 3, 5
_BARELY = [f"--set=methods.three-stage.{stage}.steps=2" for stage in ("vae", "transformer", "siamese")] + [
    f"--set=methods.three-stage.{name}_years=1000" for name in ("validation", "test", "siamese.training")
]


def build(folder: Path) -> Iterator[Cells]:
    site, turns = _site(folder), []
    for _ in range(_BUILD_TURNS):
        for old in ("warehouse", "mlflow", "bare"):
            shutil.rmtree(site / old, ignore_errors=True)
        bare_job = python("-m", "benchmarks.bare_job", site / "cdm", site / "bare")
        turns.append((command(site, "build").seconds, bare_job.seconds))
    (ours, bare), ratios = np.mean(turns, axis=0), ", ".join(f"{one / other:.1f}" for one, other in turns)
    work = "`build`, 10M events, against a bare job"
    yield work, f"{ours:.0f} s", f"{bare:.0f} s", f"{ours / bare:.1f} ({ratios})", "5 or less"


def stream(folder: Path) -> Iterator[Cells]:
    site = phevec.load_site(_trained(folder))
    corpus = Snapshot.of(snapshotted(site)).corpus("codes", site.min_cell_size)
    for preset, steps in (("paper", 400), ("demo", 800)):
        settings = site.method_settings("three-stage", preset).transformer
        objective = YearHeads(settings, np.array(corpus.vocabulary.people)).objective
        ready = list(islice(_year_batches(corpus, settings.batch_size), steps))
        seconds_to_train(objective, ready[:50])
        # Each turn opens the stream anew.
        turns = [
            [
                seconds_to_train(copy.deepcopy(objective), islice(batches, steps))
                for batches in (_year_batches(corpus, settings.batch_size), ready)
            ]
            for _ in range(_STREAM_TURNS)
        ]
        ours, theirs = steps / np.mean(turns, axis=0)
        work = f"Steps a second through Petastorm, `{preset}` size, against batches in memory"
        yield work, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.0%}", "90% or more"


def embed(folder: Path) -> Iterator[Cells]:
    site, cores = _trained(folder), os.cpu_count() or 1
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        alone = sum(pool.map(_seconds_to_encode, [site] * cores, range(cores), [cores] * cores)) / cores
    ours = command(site, "embed").seconds
    work = "`embed`, `paper` size, against the encoder alone on every core"
    yield work, f"{ours:.0f} s", f"{alone:.0f} s", f"{alone / ours:.0%}", "70% or more"


def _year_batches(corpus: Corpus, size: int) -> Iterator[Any]:
    random = np.random.default_rng(0)
    for histories in corpus.stream("train", (0,)):
        yield from year_batches(PersonYears.of(histories), len(corpus.vocabulary), size, 0.2, random)


def _seconds_to_encode(folder: Path, core: int, cores: int) -> float:
    """For this core's share of the people, from a quarter of them, who are first read into memory as tokens."""
    torch.set_num_threads(1)
    site = phevec.load_site(folder)
    registry, snapshot = Registry(site.mlflow), Snapshot.of(Warehouse(site.warehouse))
    model: Model = registry.load(registry.resolve(site.method))
    everyone = (batch for split in ("train", "validation", "test") for batch in snapshot.histories(split))
    batches = [model.vocabulary.tokenize(batch) for batch in islice(everyone, core, None, cores)]
    timed, started = batches[::4], time.perf_counter()
    for batch in timed:
        model.encoder.pool_years(batch, model.encoder.encode_years(batch))
    events, timed_events = (sum(len(batch.token) for batch in some) for some in (batches, timed))
    return (time.perf_counter() - started) * events / timed_events


def _site(folder: Path) -> Path:
    site = folder / "jobs"
    if not (site / "site.toml").exists():
        phevec.init(site, cdm=phevec.synth(site / "cdm", persons=100_000), overrides={"method": "three-stage"})
    return site


def _trained(folder: Path) -> Path:
    """With a model of the published size. Its speed does not depend on what it has learned."""
    site = _site(folder)
    if not (site / "warehouse").exists():
        command(site, "build")
    if not (site / "mlflow").exists():
        command(site, "train", *_BARELY)
    return site
