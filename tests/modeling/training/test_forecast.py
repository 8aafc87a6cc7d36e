import logging
from collections import Counter
from types import SimpleNamespace

import numpy as np

from phevec import progress
from phevec.modeling.training import forecast
from phevec.modeling.training.forecast import Forecast, StageTime
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.modeling.training.optimiser import Optimiser
from tests.modeling.methods.three_stage.planted import fit, planted_corpus


def test_all_three_stages_are_announced_at_the_first_ones_start_and_the_weights_are_the_same(monkeypatch, caplog):
    corpus = planted_corpus(train=120, validation=0, test=0)
    plain = fit(corpus, steps=20)[0].arrays()
    seconds_per_step = {"CodeVae": 60, "YearObjective": 600, "SiameseObjective": 120}
    steps, step = Counter(), Optimiser.step

    def slow_step(self, *arguments):
        steps[type(self._objective).__name__] += 1
        if not caplog.records:
            steps["before the announcement"] += 1
        return step(self, *arguments)

    clock = SimpleNamespace(monotonic=lambda: sum(steps[name] * cost for name, cost in seconds_per_step.items()))
    monkeypatch.setattr(Optimiser, "step", slow_step)
    monkeypatch.setattr(progress, "time", clock)
    monkeypatch.setattr(forecast, "_FEWEST_STEPS_TO_REHEARSE", 1)
    rehearsed = fit(corpus, journal=MemoryJournal(forecast=Forecast("three-stage", "paper")), steps=20)[0].arrays()
    # Five steps of each stage are timed, which leaves the first 15, and the others all their 20.
    assert steps["before the announcement"] == 15
    assert caplog.messages == [
        "Training three-stage will take about 4.2 hours here. It ends sooner if it stops improving. With --set "
        "methods.three-stage.transformer.steps=4 it takes 1.6 hours. --preset demo is made to take minutes."
    ]
    assert all(np.array_equal(plain[name], rehearsed[name]) for name in plain)


def test_a_stage_that_a_checkpoint_had_finished_takes_no_time(caplog):
    resumed = Forecast("three-stage")
    with resumed.rehearsing():
        resumed.timed("year_transformer", StageTime(18_000, 200_000, "transformer.steps"))
    resumed.ended("year_transformer")
    with caplog.at_level(logging.INFO):
        resumed.timed("siamese", StageTime(300, 5000, "siamese.steps"))
    assert "about 5 minutes here" in caplog.text
    assert "siamese.steps=1000 it takes 60 seconds." in caplog.text


def test_a_stage_that_was_timed_alone_does_not_speak_for_the_whole_method(caplog):
    short = Forecast("three-stage")
    assert not short.decide_to_rehearse(1500)
    with caplog.at_level(logging.INFO):
        short.timed("code_vae", StageTime(480, 600, "vae.steps"))
    assert caplog.messages[0].startswith("The stage code_vae of three-stage will take about 8 minutes here.")
