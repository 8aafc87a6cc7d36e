"""Two processes under torchrun, against one. This file is also the program that they run."""

import os
import subprocess
import sys

import numpy as np
import torch
from torch import nn

from phevec.modeling.layers.weights import seeded, to_arrays
from phevec.modeling.training.in_memory import MemoryJournal
from phevec.modeling.training.process_group import joined
from phevec.modeling.training.trainer import Plan, train

BATCHES = np.random.default_rng(0).normal(size=(7, 4, 3)).astype(np.float32)
SHARDS = BATCHES[:5], BATCHES[5:]
PLAN = Plan(learning_rate=0.05, epochs=3, max_gradient_norm=None)


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, rows):
        return (self.layers(rows) - rows.sum(dim=1, keepdim=True)).square().mean()


def fit(batches, plan, steps_per_epoch, **options):
    with seeded(0):
        network = Regression()
    options |= {"steps_per_epoch": steps_per_epoch, "validation": lambda: BATCHES[:1], "device": torch.device("cpu")}
    outcome = train("line", network, plan, batches=lambda _: batches, journal=MemoryJournal(), **options)
    return np.concatenate([[outcome.steps], *(array.ravel() for array in to_arrays(network).values())])


def torchrun(*arguments):
    from tests.servers import free_ports

    place = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_ports(1)[0]}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "torch.distributed.run", *place, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_two_processes_take_the_steps_of_one_with_both_their_batches_even_on_unequal_shards(tmp_path):
    torchrun(__file__, tmp_path)
    first, second = (np.load(tmp_path / f"{rank}.npy") for rank in (0, 1))
    np.testing.assert_array_equal(first, second)
    unequal = [np.concatenate([shard[step] for shard in SHARDS if step < len(shard)]) for step in range(5)]
    in_turns = [BATCHES[start : start + 2].reshape(-1, 3) for start in range(0, 7, 2)]
    for found, together in zip(first, (unequal, in_turns, SHARDS[0]), strict=True):
        np.testing.assert_allclose(found, fit(together, PLAN.enlarged(2), 4), atol=1e-4)


if __name__ == "__main__":
    with joined() as team:
        with_one_idle = () if team.rank else SHARDS[0]
        results = (
            fit(SHARDS[team.rank], PLAN, 7, sharded=True),
            fit(BATCHES, PLAN, 7),
            fit(with_one_idle, PLAN, 7, sharded=True),
        )
        np.save(f"{sys.argv[1]}/{team.rank}.npy", results)
