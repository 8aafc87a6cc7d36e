"""Needs only PyTorch, NumPy and pyarrow: `python -m unittest tests.test_gpu`."""

import subprocess
import sys
import unittest
import warnings
from itertools import islice

import torch

from benchmarks.gpu import TINY, figures
from benchmarks.workloads import YEAR_CODES, random_people, seconds_to_train, year_workload
from phevec.modeling.training.devices import best_device, to_device
from phevec.modeling.training.optimiser import Optimiser
from phevec.modeling.training.plan import Plan

BARE_HOST = """
import sys
from importlib.machinery import PathFinder
ABSENT = "pydantic scipy pandas tqdm psutil pyspark mlflow duckdb safetensors pytest transformers".split()
find_spec = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in ABSENT else find_spec(name, *more)
from tests.test_gpu import TINY, figures
print([cells[1].startswith("skipped") or cells[2].startswith("skipped") for cells in figures(TINY)])
"""


class AnyHost(unittest.TestCase):
    def test_the_benchmark_runs_without_the_other_dependencies(self):
        done = subprocess.run([sys.executable, "-c", BARE_HOST], capture_output=True, text=True, check=False)
        assert done.stdout == f"{[False] * 9 + [True] * 3}\n", done.stderr


@unittest.skipUnless(torch.cuda.is_available(), "needs a CUDA device")
class Gpu(unittest.TestCase):
    def setUp(self):
        self.workload = year_workload()
        self.batch = next(self.workload.batches(random_people(16, YEAR_CODES, years=2)))

    def test_training_is_in_mixed_precision_and_lowers_the_loss(self):
        objective, seen = self.workload.objective.eval(), set()
        before = objective(self.batch).item()
        hook = objective.this_year_head.query.register_forward_hook(lambda *call: seen.add(call[-1].dtype))
        seconds_to_train(objective, [self.batch] * 60, rate=1e-3)
        hook.remove()
        assert seen in ({torch.bfloat16}, {torch.float16})
        assert objective(self.batch).item() < before - 0.5

    def test_a_step_never_waits_for_the_device(self):
        device = best_device()
        optimiser = Optimiser(self.workload.objective.to(device), Plan(learning_rate=1e-3, steps=2), device)
        optimiser.step(to_device(self.batch, device), 1e-3)
        self.addCleanup(torch.cuda.set_sync_debug_mode, "default")
        torch.cuda.set_sync_debug_mode("warn")
        with warnings.catch_warnings(record=True, action="always") as raised:
            optimiser.step(self.batch, 1e-3)
        assert not [warning for warning in raised if "synchronizing" in str(warning.message)]

    def test_its_vectors_agree_with_the_cpus(self):
        cosines = [float(row[1]) for row in islice(figures(TINY), 9) if "cosine" in row[0]]
        assert len(cosines) == 3
        assert min(cosines) > 0.999
