"""The jobs on 100,000 synthetic people with ten million events, timed as whole processes, Spark's start included."""

import copy
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import phevec
from benchmarks.processes import command
from benchmarks.workloads import Cells, seconds_to_train
from phevec.jobs.train import snapshotted
from phevec.modeling.method import Corpus
from phevec.modeling.methods.three_stage.network import YearHeads
from phevec.modeling.methods.three_stage.years import PersonYears, year_batches
from phevec.modeling.training.snapshot import Snapshot

# A job and its baseline take turns, since a machine's speed drifts by a fifth within minutes.
_STREAM_TURNS = 5
BARELY_TRAINED = [f"--set=methods.three-stage.{stage}.steps=2" for stage in ("vae", "transformer", "siamese")] + [
    f"--set=methods.three-stage.{name}_years=1000" for name in ("validation", "test", "siamese.training")
]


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


def _year_batches(corpus: Corpus, size: int) -> Iterator[Any]:
    random = np.random.default_rng(0)
    for histories in corpus.stream("train", (0,)):
        yield from year_batches(PersonYears.of(histories), len(corpus.vocabulary), size, 0.2, random)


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
        command(site, "train", *BARELY_TRAINED)
    return site
