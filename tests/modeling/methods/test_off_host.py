"""What a GPU demands of a step, checked without one. PyTorch's meta device has shapes and no values to wait for."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from phevec.modeling.training.devices import to_device
from phevec.modeling.training.optimiser import Optimiser
from tests.modeling.methods.test_contract import train, usual_corpus

META = torch.device("meta")


class Devices(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.ndim]
        self.seen |= {tensor.device for tensor in tensors}
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    ("method", "objectives"), [("three-stage", 3), ("timeline", 1), ("behrt", 1), ("ehr-bert", 1), ("deep-patient", 1)]
)
def test_no_loss_or_gradient_reads_a_value_or_leaves_a_tensor_on_the_host(method, objectives, monkeypatch):
    first_steps, step = {}, Optimiser.step

    def noting(self, batch, *more):
        first_steps.setdefault(type(self._objective), (copy.deepcopy(self._objective).to(META), to_device(batch, META)))
        return step(self, batch, *more)

    monkeypatch.setattr(Optimiser, "step", noting)
    train(method, usual_corpus())
    assert len(first_steps) == objectives
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # The meta device has none.
    for objective, batch in first_steps.values():
        with Devices() as devices:
            objective(batch).backward()
        assert devices.seen == {META}
