import logging
import os
import pickle
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest
import torch
from pyspark import TaskContext

from phevec.errors import SetupError
from phevec.modeling.training import distributed, gpus
from phevec.modeling.training.devices import best_device, largest_batch_factor
from phevec.modeling.training.fitting import _device_for
from phevec.modeling.training.process_group import joined
from tests.modeling.training.cuda import CUDA_13, OLD_DRIVER, Card, host_with

H100, V100 = Card("NVIDIA H100", 9, 0), Card("Tesla V100", 7, 0)


@pytest.mark.parametrize(
    ("failure", "said"),
    [
        (OLD_DRIVER, "it runs CUDA 12.4, and this build needs CUDA 13.0. Update the driver"),
        ("Unexpected error from cudaGetDeviceCount(). Error 803: system has unsupported display driver", "Error 803"),
    ],
)
def test_a_driver_that_does_not_start_is_named_once_in_the_log_and_for_mlflow(monkeypatch, caplog, failure, said):
    host_with(monkeypatch, [H100], failure=failure)
    assert (best_device().type, best_device(1).type, largest_batch_factor()) == ("cpu", "cpu", 1)
    [warning] = caplog.records
    assert (warning.levelname, said in warning.message) == ("WARNING", True)
    device, fault = _device_for("timeline")
    assert (device.startswith("the CPU, with"), said in fault) == (True, True)


def test_a_host_without_a_gpu_or_with_a_hidden_one_gets_no_warning(monkeypatch, caplog):
    host_with(monkeypatch, [])
    assert best_device().type == "cpu"
    host_with(monkeypatch, [H100], failure=OLD_DRIVER)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (best_device().type, caplog.text) == ("cpu", "")


def test_a_card_without_kernels_is_named_and_never_used(monkeypatch, caplog):
    host_with(monkeypatch, [V100, H100])
    with caplog.at_level(logging.INFO):
        assert [str(best_device(number)) for number in (None, 0, 1, 3)] == ["cpu", "cpu", "cuda:1", "cuda:1"]
    assert "no kernels for GPU 0, Tesla V100, whose compute capability is 7.0" in caplog.messages[0]
    assert caplog.messages[1:] == ["Encoding on GPU 1, NVIDIA H100, with 80 GiB"]


def test_the_device_is_told_only_for_a_method_that_uses_it(monkeypatch):
    host_with(monkeypatch, [H100])
    assert _device_for("ehr-bert") == ("GPU 0, NVIDIA H100, with 80 GiB", None)
    assert _device_for("svd") == ("the CPU", None)


@pytest.mark.parametrize(
    ("capability", "built", "driver_compiles_ptx", "runs"),
    [
        pytest.param((8, 9), CUDA_13, False, True, id="an L4 runs the code of 8.6"),
        pytest.param((7, 0), CUDA_13, True, False, id="a V100 does not run that of 7.5"),
        pytest.param((9, 0), ["sm_80", "sm_86"], True, False, id="machine code serves one major version"),
        pytest.param((9, 0), ["sm_80", "compute_80"], True, True, id="PTX serves later ones"),
        pytest.param((9, 0), ["sm_80", "compute_80"], False, False, id="unless the driver is older than the PTX"),
        pytest.param((9, 0), ["sm_90a"], False, True, id="code for this card alone"),
        pytest.param((10, 3), ["sm_100a", "compute_90a"], True, False, id="code for other cards alone"),
        pytest.param((10, 3), ["sm_100f"], False, True, id="code for the family"),
        pytest.param((12, 0), ["compute_100f"], True, False, id="PTX for another family"),
    ],
)
def test_which_code_a_card_runs(monkeypatch, capability, built, driver_compiles_ptx, runs):
    host_with(monkeypatch, [Card("card", *capability)], built)
    monkeypatch.setattr(gpus, "_runs_a_kernel", lambda _: driver_compiles_ptx)
    assert (best_device().type == "cuda") == runs


def test_each_of_torchruns_processes_takes_its_own_gpu_or_fails(monkeypatch):
    backends = []
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda backend, timeout: backends.append(backend))
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    host_with(monkeypatch, [H100, H100])
    with joined():
        assert (str(best_device()), backends) == ("cuda:1", ["cpu:gloo,cuda:nccl"])
    host_with(monkeypatch, [H100, V100])
    with pytest.raises(SetupError, match="Tesla V100"), joined():
        pass


@pytest.mark.parametrize(
    ("executor_sees", "address", "taken"),
    [(None, "2", "2"), ("0,1,2,3", "2", "2"), ("4,5", "1", "5"), ("4,5", "5", "5")],
)
def test_a_rank_takes_the_gpu_that_spark_gave_its_task(monkeypatch, executor_sees, address, taken):
    """The distributor pickles a rank's arguments on the driver, and again in the task."""
    in_task = pickle.loads(pickle.dumps(distributed._TaskGpu()))
    task = SimpleNamespace(resources=lambda: {"gpu": SimpleNamespace(addresses=[address])})
    monkeypatch.setattr(TaskContext, "get", lambda: task)
    monkeypatch.setattr(psutil.Process, "environ", lambda _: {"CUDA_VISIBLE_DEVICES": executor_sees or ""})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", executor_sees or "0")
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setattr(distributed, "logging", Mock())
    monkeypatch.setattr(distributed, "train_in_process_group", lambda *_: os.environ["CUDA_VISIBLE_DEVICES"])
    seen = distributed._train_rank({}, "timeline", None, pickle.loads(pickle.dumps(in_task)))
    assert seen == taken
